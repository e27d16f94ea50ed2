//! The login that discovery uses. It never comes from a flag, which every user of the machine can read.

use crate::message::Login;
use crate::yaml::Document;
use anyhow::{Result, bail};
use serde::Deserialize;
use std::env;
use std::path::Path;

const USERNAME: &str = "SHOTOVER_USERNAME";
const PASSWORD: &str = "SHOTOVER_PASSWORD";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    username: String,
    password: String,
}

/// Reads the login from `file` if one is given, and else from the environment.
pub(crate) fn load(file: Option<&Path>) -> Result<Option<Login>> {
    let Some(path) = file else { return from_environment() };
    let Credentials { username, password } = Document::open(path)?.read_secret("the keys `username` and `password`")?;
    Ok(Some(Login::plain(&username, &password)))
}

fn from_environment() -> Result<Option<Login>> {
    match (env::var(USERNAME), env::var(PASSWORD)) {
        (Ok(username), Ok(password)) => Ok(Some(Login::plain(&username, &password))),
        (Err(env::VarError::NotPresent), Err(env::VarError::NotPresent)) => Ok(None),
        _ => bail!("{USERNAME} and {PASSWORD} must be set together, and be UTF-8"),
    }
}

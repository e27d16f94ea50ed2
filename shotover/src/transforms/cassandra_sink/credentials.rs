//! The login that discovery uses. It never comes from a flag, which every user of the machine can read.

use crate::message::Login;
use anyhow::{Context, Result, anyhow, bail};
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

/// From the file if there is one, else from the environment.
pub(super) fn load(file: Option<&Path>) -> Result<Option<Login>> {
    let Some(path) = file else { return from_environment() };
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's own message could quote the password.
    let Credentials { username, password } = yaml_serde::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|_| anyhow!("{} must be YAML with the keys `username` and `password`", path.display()))?;
    Ok(Some(Login::plain(&username, &password)))
}

fn from_environment() -> Result<Option<Login>> {
    match (env::var(USERNAME), env::var(PASSWORD)) {
        (Ok(username), Ok(password)) => Ok(Some(Login::plain(&username, &password))),
        (Err(env::VarError::NotPresent), Err(env::VarError::NotPresent)) => Ok(None),
        _ => bail!("{USERNAME} and {PASSWORD} must be set together, and be UTF-8"),
    }
}

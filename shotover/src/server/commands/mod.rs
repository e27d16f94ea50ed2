//! The subcommands, which print something and exit.

mod check;
mod explain;
mod init;
mod migrate;

use super::cli::{Cli, Command};
use super::plan::Plan;
use crate::cluster::{ProxyLocation, Scope, Settings, SinkSettings, Survey};
use crate::config::credentials;
use crate::report::say;
use anyhow::{Context, Result, bail};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use tokio::runtime::{Builder, LocalOptions};

pub(super) fn run(command: &Command, cli: &Cli) -> ExitCode {
    let work = async {
        match command {
            Command::Check(arguments) => check::run(cli, arguments).await,
            Command::Init(arguments) => init::run(cli, arguments).await,
            Command::Explain(arguments) => explain::run(cli, arguments).await,
            Command::Migrate(arguments) => migrate::run(cli, arguments).await,
        }
    };
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default());
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(work)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("error: {failure:#}");
            ExitCode::FAILURE
        }
    }
}

/// The sink that the flags describe, for a command that does not listen.
fn settings_from_flags(cli: &Cli) -> Result<Settings> {
    let flags = &cli.direct;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, flags.listen.port));
    let (data_center, rack) = (flags.data_center.clone(), flags.rack.clone());
    let location = ProxyLocation::Discovered { address, data_center, rack, siblings: None };
    let scope = Scope::Cluster { contact_points: flags.contact_points.clone(), location };
    Ok(Settings::new(scope, credentials::load(flags.credentials_file.as_deref())?))
}

/// The settings of the sink that the flags describe, or else of the named source's sink, or else the first source's.
async fn primary_settings(cli: &Cli, source: Option<&str>) -> Result<SinkSettings> {
    if !cli.direct.contact_points.is_empty() {
        return Ok(settings_from_flags(cli)?.into());
    }
    let plan = Plan::load(cli).await?;
    let names: Vec<_> = plan.sources.iter().map(|source| &source.name).collect();
    let found = plan.sources.iter().find(|it| source.is_none_or(|name| it.name == name));
    let found =
        found.with_context(|| format!("there is no source {:?}; there are {names:?}", source.unwrap_or_default()))?;
    let sinks = found.sink_settings()?.into_iter();
    sinks
        .min_by_key(|sink| sink.policy.chain != found.name)
        .with_context(|| format!("source {:?} has no Cassandra sink", found.name))
}

/// Surveys the cluster through the first contact point that answers.
async fn survey(settings: &Settings) -> Result<Survey> {
    let mut failures = String::new();
    for address in settings.contact_points() {
        match settings.survey(address).await {
            Ok(survey) => return Ok(survey),
            Err(connect_error) => failures += &format!("\n  {connect_error}. {}", connect_error.advice()),
        }
    }
    bail!("no contact point can be used:{failures}")
}

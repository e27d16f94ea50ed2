//! Turns flags or files into sources that are ready to serve.

use super::cli::{Cli, Direct};
use crate::cluster::{Home, Scope, Settings};
use crate::config::{self, Config, SourceConfig, Topology};
use crate::net::Address;
use crate::prepared::Cache;
use crate::source::{Blueprint, Listener};
use crate::transforms::cassandra_sink;
use anyhow::{Context, Result, bail, ensure};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_CONNECTION_LIMIT: usize = 20_000;

pub(super) fn load_config(cli: &Cli) -> Result<Config> {
    match (&cli.config_file, cli.direct.contact_points.is_empty()) {
        (Some(path), _) => config::load(path),
        (None, false) => Ok(Config::default()),
        (None, true) => config::load(Path::new("config/config.yaml"))
            .context("give --contact-point HOST, or the two files with -t and -c"),
    }
}

/// Reports the faults of all sources together.
pub(super) async fn build_sources(cli: &Cli, statements: &Arc<Cache>) -> Result<Vec<(Listener, Blueprint)>> {
    if !cli.direct.contact_points.is_empty() {
        let source = SourceConfig::listening_on(cli.direct.listen.clone());
        return Ok(vec![build_source(&source, direct_settings(&cli.direct).await?, statements).await?]);
    }
    let path = cli.topology_file.as_deref().unwrap_or(Path::new("config/topology.yaml"));
    let sources = config::load::<Topology>(path)?.into_sources();
    ensure!(!sources.is_empty(), "{} has no sources", path.display());
    let (mut built, mut faults) = (Vec::new(), Vec::new());
    for (index, source) in sources.iter().enumerate() {
        let outcome = async {
            ensure!(sources[..index].iter().all(|other| other.name != source.name), "its name is not unique");
            build_source(source, source.sink_settings()?, statements).await
        };
        match outcome.await {
            Ok(source) => built.push(source),
            Err(fault) => faults.push(format!("source {:?}: {fault:#}", source.name)),
        }
    }
    if !faults.is_empty() {
        bail!("{}: {}", path.display(), faults.join("\n"));
    }
    Ok(built)
}

async fn build_source(source: &SourceConfig, sink: Settings, statements: &Arc<Cache>) -> Result<(Listener, Blueprint)> {
    let tls = source.tls.as_ref().map(|tls| tls.load()).transpose()?;
    let limit = source.connection_limit.map_or(DEFAULT_CONNECTION_LIMIT, NonZeroUsize::get);
    let address = resolve(&source.listen_addr).await?;
    let listener = Listener::bind(&source.name, address, limit, source.hard_connection_limit.unwrap_or(false))?;
    let blueprint = Blueprint {
        limits: source.limits,
        idle_timeout: source.timeout.map(|seconds| Duration::from_secs(seconds.get())),
        tls,
        sink: cassandra_sink::start(sink, statements.clone()),
        statements: statements.clone(),
    };
    Ok((listener, blueprint))
}

async fn direct_settings(flags: &Direct) -> Result<Settings> {
    let Direct { contact_points, listen, advertise, data_center, rack, credentials_file } = flags;
    let address = resolve(advertise.as_ref().unwrap_or(listen)).await?;
    ensure!(!address.ip().is_unspecified(), "drivers cannot dial {address}; give --advertise an address that they can");
    let listening = resolve(listen).await?;
    for contact_point in contact_points {
        let is_itself = resolve(contact_point).await.is_ok_and(|node| node == listening);
        ensure!(!is_itself, "the contact point {contact_point} is where the proxy would listen; give --listen another");
    }
    let home = Home::Discovered { address, data_center: data_center.clone(), rack: rack.clone() };
    Settings::new(Scope::Cluster { contact_points: contact_points.clone(), home }, credentials_file.as_deref())
}

/// IPv4 first, since that is where most clients look for `localhost`.
async fn resolve(address: &Address) -> Result<SocketAddr> {
    let found = address.resolve().await.with_context(|| format!("cannot look up {address}"))?;
    found.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{address} has no IP address"))
}

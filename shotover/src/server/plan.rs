//! Turns flags or files into sources that are ready to serve.

use super::cli::{Cli, Direct};
use crate::cluster::{ProxyLocation, Scope, Settings, SinkSettings};
use crate::config::{Bypass, ChainConfig, Config, Launcher, SourceConfig, TopologyFile, credentials};
use crate::migrate::TeeSinks;
use crate::net::Address;
use crate::net::http::Token;
use crate::source::{SharedSchedule, SourceSettings};

use anyhow::{Context, Result, ensure};
use shotover_cql::protocol::envelope::Version;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use std::time::Duration;

const DEFAULT_CONNECTION_LIMIT: usize = 20_000;

/// Flags and files that have been read and checked. Nothing has been bound or dialled.
pub(crate) struct Plan {
    pub config: Config,
    pub token: Option<Token>,
    pub sources: Vec<SourcePlan>,
    /// Every file that the plan depends on, certificates and credentials included.
    pub files: Vec<PathBuf>,
}

pub(crate) struct SourcePlan {
    pub name: String,
    pub address: SocketAddr,
    pub connection_limit: usize,
    pub is_hard_limit: bool,
    pub keys: SourceConfig,
    chain: Chain,
}

enum Chain {
    FromFile(ChainConfig),
    FromFlags(FlagSink),
}

/// The cluster sink that flags describe.
struct FlagSink {
    contact_points: Vec<Address>,
    advertised: SocketAddr,
    data_center: Option<String>,
    rack: Option<String>,
    siblings: Option<Address>,
    credentials_file: Option<PathBuf>,
}

impl Plan {
    pub(super) async fn load(cli: &Cli) -> Result<Self> {
        let mut config = load_config(cli)?;
        config.observability_interface = cli.admin.or(config.observability_interface);
        let mut plan = if cli.direct.contact_points.is_empty() {
            let path = cli.topology_file.as_deref().unwrap_or(Path::new("config/topology.yaml"));
            let mut plan = Self::of(config, TopologyFile::load(path)?).await?;
            plan.files.push(path.into());
            plan
        } else {
            let keys = SourceConfig::listening_on(cli.direct.listen.clone());
            let source = SourcePlan::new(keys, Chain::FromFlags(FlagSink::check(&cli.direct).await?)).await?;
            Self::new(config, vec![source], Vec::from_iter(cli.direct.credentials_file.clone()))?
        };
        plan.files.extend(config_path(cli).map(PathBuf::from));
        Ok(plan)
    }

    pub async fn of(config: Config, topology: TopologyFile) -> Result<Self> {
        let mut sources = Vec::new();
        for (keys, chain) in topology.sources {
            sources.push(SourcePlan::new(keys, Chain::FromFile(chain)).await?);
        }
        Self::new(config, sources, topology.files)
    }

    fn new(config: Config, sources: Vec<SourcePlan>, mut files: Vec<PathBuf>) -> Result<Self> {
        let token_file = config.observability.token_file.as_deref();
        files.extend(token_file.map(PathBuf::from));
        let token = token_file.map(Token::read).transpose().context("observability.token_file")?;
        Ok(Self { config, token, sources, files })
    }
}

impl SourcePlan {
    async fn new(keys: SourceConfig, chain: Chain) -> Result<Self> {
        Ok(Self {
            name: keys.name.clone(),
            address: resolve(&keys.listen_addr).await.with_context(|| format!("source {:?}", keys.name))?,
            connection_limit: keys.connection_limit.map_or(DEFAULT_CONNECTION_LIMIT, NonZeroUsize::get),
            is_hard_limit: keys.hard_connection_limit.unwrap_or(false),
            keys,
            chain,
        })
    }

    /// Starts a new chain on the current runtime, with the certificates as they are now. The chain runs until the
    /// returned settings and all that was made from them are dropped.
    pub fn build(&self, launcher: &mut Launcher) -> Result<SourceSettings> {
        Ok(SourceSettings {
            limits: self.keys.limits,
            idle_timeout: self.keys.timeout.map(|seconds| Duration::from_secs(seconds.get())),
            max_protocol_version: self.keys.max_protocol_version.map_or(Version::V5, |highest| highest.0),
            tls: self.keys.tls.as_ref().map(|tls| tls.load()).transpose()?,
            proxy_protocol: self.keys.proxy_protocol.clone(),
            sink: match &self.chain {
                Chain::FromFile(chain) => chain.start(launcher)?,
                Chain::FromFlags(sink) => {
                    launcher.launched.entries.push((self.name.clone(), "CassandraSinkCluster"));
                    launcher.sink(sink.settings()?).into_sink()
                }
            },
            statements: launcher.services.statements.clone(),
            meter: launcher.services.meters.source(&self.name),
            schedule: SharedSchedule::default(),
        })
    }

    pub fn bypass(&self) -> Option<Bypass> {
        match &self.chain {
            Chain::FromFile(chain) => chain.bypass(),
            Chain::FromFlags(_) => None,
        }
    }

    pub fn tees(&self) -> Vec<TeeSinks> {
        match &self.chain {
            Chain::FromFile(chain) => chain.tees(),
            Chain::FromFlags(_) => Vec::new(),
        }
    }

    /// The settings of every Cassandra sink of the source, those of sub-chains included.
    pub fn sink_settings(&self) -> Result<Vec<SinkSettings>> {
        match &self.chain {
            Chain::FromFile(chain) => chain.sink_settings(),
            Chain::FromFlags(sink) => Ok(vec![sink.settings()?]),
        }
    }
}

fn config_path(cli: &Cli) -> Option<&Path> {
    cli.config_file.as_deref().or(cli.direct.contact_points.is_empty().then_some(Path::new("config/config.yaml")))
}

fn load_config(cli: &Cli) -> Result<Config> {
    match config_path(cli) {
        None => Ok(Config::default()),
        Some(path) if cli.config_file.is_some() || path.exists() => Config::load(path),
        Some(path) => Config::load(path).context("give --contact-point HOST, or the two files with -t and -c"),
    }
}

impl FlagSink {
    async fn check(flags: &Direct) -> Result<Self> {
        let Direct { contact_points, listen, advertise, data_center, rack, siblings, credentials_file } = flags;
        let advertised = resolve(advertise.as_ref().unwrap_or(listen)).await?;
        ensure!(
            !advertised.ip().is_unspecified(),
            "drivers cannot dial {advertised}; give --advertise an address that they can"
        );
        let listening = resolve(listen).await?;
        for contact_point in contact_points {
            let is_itself = resolve(contact_point).await.is_ok_and(|node| node == listening);
            ensure!(
                !is_itself,
                "the contact point {contact_point} is where the proxy would listen; give --listen another"
            );
        }
        let sink = Self {
            contact_points: contact_points.clone(),
            advertised,
            data_center: data_center.clone(),
            rack: rack.clone(),
            siblings: siblings
                .as_ref()
                .map(|name| Address::parse(name, listen.port))
                .transpose()
                .context("--siblings")?,
            credentials_file: credentials_file.clone(),
        };
        sink.settings().map(|_| sink)
    }

    fn settings(&self) -> Result<SinkSettings> {
        let (data_center, rack, siblings) = (self.data_center.clone(), self.rack.clone(), self.siblings.clone());
        let location = ProxyLocation::Discovered { address: self.advertised, data_center, rack, siblings };
        let scope = Scope::Cluster { contact_points: self.contact_points.clone(), location };
        Ok(Settings::new(scope, credentials::load(self.credentials_file.as_deref())?).into())
    }
}

/// Looks `address` up, preferring IPv4, since that is where most clients look for `localhost`.
async fn resolve(address: &Address) -> Result<SocketAddr> {
    let found = address.resolve().await.with_context(|| format!("cannot look up {address}"))?;
    found.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{address} has no IP address"))
}

//! `topology.yaml`: the sources and their chains.

use crate::cluster::Settings;
use crate::net::Address;
use crate::net::tls::SourceTls;
use crate::source::Limits;
use crate::transforms::cassandra_sink::{ClusterSinkConfig, SingleSinkConfig};
use anyhow::{Result, bail};
use serde::Deserialize;
use std::num::{NonZeroU64, NonZeroUsize};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Topology {
    sources: Vec<SourceKind>,
}

#[derive(Debug, Deserialize)]
enum SourceKind {
    Cassandra(SourceConfig),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceConfig {
    pub name: String,
    pub listen_addr: Address,
    chain: Vec<TransformConfig>,
    pub connection_limit: Option<NonZeroUsize>,
    pub hard_connection_limit: Option<bool>,
    /// Seconds without traffic after which a client is closed.
    pub timeout: Option<NonZeroU64>,
    transport: Option<Transport>,
    pub tls: Option<SourceTls>,
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Debug, Clone, Deserialize)]
enum Transport {
    Tcp,
    WebSocket,
}

#[derive(Debug, Clone, Deserialize)]
enum TransformConfig {
    CassandraSinkCluster(ClusterSinkConfig),
    CassandraSinkSingle(SingleSinkConfig),
}

impl Topology {
    pub fn into_sources(self) -> Vec<SourceConfig> {
        self.sources.into_iter().map(|SourceKind::Cassandra(source)| source).collect()
    }
}

impl SourceConfig {
    /// With every default, and a chain that comes from elsewhere.
    pub fn listening_on(listen_addr: Address) -> Self {
        Self {
            name: "cassandra".into(),
            listen_addr,
            chain: Vec::new(),
            connection_limit: None,
            hard_connection_limit: None,
            timeout: None,
            transport: None,
            tls: None,
            limits: Limits::default(),
        }
    }

    pub fn sink_settings(&self) -> Result<Settings> {
        if let Some(Transport::WebSocket) = self.transport {
            bail!("transport WebSocket is not supported");
        }
        match self.chain.as_slice() {
            [TransformConfig::CassandraSinkCluster(sink)] => sink.settings(),
            [TransformConfig::CassandraSinkSingle(sink)] => sink.settings(),
            _ => bail!("a chain needs exactly one terminating transform, placed last"),
        }
    }
}

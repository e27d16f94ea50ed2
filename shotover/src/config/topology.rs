//! `topology.yaml`: the sources and their chains.

use super::builder::{Builder, Bypass, TeeEntry};
use super::compatibility::{self, Transport};
use super::launch::Launcher;
use super::registry;
use crate::cluster::SinkSettings;
use crate::message::SinkFactory;
use crate::migrate::TeeSinks;
use crate::net::Address;
use crate::net::proxy_protocol::ProxyProtocol;
use crate::net::tls::SourceTls;
use crate::source::Limits;
use crate::yaml::{self, Document, Mistake, YamlNode};
use anyhow::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;
use shotover_cql::protocol::envelope::Version;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tracing::{info, warn};

/// A topology file in which no mistake was found.
pub(crate) struct TopologyFile {
    pub sources: Vec<(SourceConfig, ChainConfig)>,
    /// The files of certificates, keys and credentials that the topology names.
    pub files: Vec<PathBuf>,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct SourceConfig {
    pub name: String,
    pub listen_addr: Address,
    #[serde(rename = "chain")]
    _chain: IgnoredAny,
    pub connection_limit: Option<NonZeroUsize>,
    pub hard_connection_limit: Option<bool>,
    /// Seconds without traffic after which a client is closed.
    pub timeout: Option<NonZeroU64>,
    pub max_protocol_version: Option<ProtocolVersion>,
    transport: Option<Transport>,
    pub tls: Option<SourceTls>,
    pub proxy_protocol: Option<ProxyProtocol>,
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "u8")]
pub(crate) struct ProtocolVersion(pub Version);

impl TryFrom<u8> for ProtocolVersion {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        Version::from_number(number).map(Self).ok_or("the protocol version must be 3, 4 or 5")
    }
}

/// A source's chain as it is written, from which any number can be started.
#[derive(Clone)]
pub(crate) struct ChainConfig {
    document: Arc<Document>,
    source: YamlNode,
}

impl TopologyFile {
    pub fn load(path: &Path) -> Result<Self> {
        Self::read(Document::open(path)?)
    }

    /// Reports all mistakes together. It reads the files that the topology names, and starts nothing.
    pub fn read(document: Document) -> Result<Self> {
        let (root, document) = (document.parse()?, Arc::new(document));
        if let Some(mistake) = compatibility::older_layout(&root) {
            return Err(document.explain(vec![mistake]));
        }
        #[derive(Deserialize)]
        struct Keys {
            sources: Vec<IgnoredAny>,
        }
        let (mut check, mut sources) = (Builder::checking(registry::find), Vec::new());
        match root.read::<Keys>() {
            Ok(keys) if keys.sources.is_empty() => check.mistakes.push(root.mistake("there are no sources")),
            keys => check.mistakes.extend(keys.err()),
        }
        for item in root.get("sources").and_then(YamlNode::items).unwrap_or_default() {
            match read_source(item, &sources, &mut check) {
                Ok((keys, source)) => sources.push((keys, ChainConfig { document: document.clone(), source })),
                Err(mistake) => check.mistakes.push(mistake),
            }
        }
        if !check.mistakes.is_empty() {
            return Err(document.explain(check.mistakes));
        }
        Ok(Self { sources, files: root.files().into_iter().map(PathBuf::from).collect() })
    }
}

fn read_source(
    item: &YamlNode,
    earlier: &[(SourceConfig, ChainConfig)],
    check: &mut Builder,
) -> Result<(SourceConfig, YamlNode), Mistake> {
    let (heading, source) = item.variant()?;
    match heading.text().unwrap_or_default() {
        "Cassandra" => {}
        kind if compatibility::OTHER_PROTOCOLS.contains(&kind) => {
            return Err(heading.mistake(format_args!("the source {kind} is not supported")));
        }
        other => return Err(heading.mistake(yaml::unknown("source", other, &["Cassandra"]))),
    }
    if source.get("chain").is_some() {
        check.source(&source);
    }
    let keys: SourceConfig = source.read()?;
    let mut refuse = |key, why: String| check.mistakes.push(source.get(key).unwrap_or(&source).mistake(why));
    if let Some(Transport::WebSocket) = keys.transport {
        refuse("transport", "the transport WebSocket is not supported".into());
    }
    if earlier.iter().any(|(other, _)| other.name == keys.name) {
        refuse("name", format!("the source name {:?} is not unique", keys.name));
    }
    if let Some((other, _)) = earlier.iter().find(|(other, _)| other.listen_addr == keys.listen_addr) {
        refuse("listen_addr", format!("source {:?} already listens on {}", other.name, keys.listen_addr));
    }
    if keys.proxy_protocol.as_ref().is_some_and(|it| it.trusted.is_empty()) {
        refuse("proxy_protocol", "`trusted` is empty; list the load balancers' networks".into());
    }
    if let Some(Err(why)) = keys.tls.as_ref().map(SourceTls::load) {
        refuse("tls", format!("{why:#}"));
    }
    Ok((keys, source))
}

impl SourceConfig {
    /// A source on `listen_addr` with every other key at its default.
    pub fn listening_on(listen_addr: Address) -> Self {
        Self {
            name: "cassandra".into(),
            listen_addr,
            _chain: IgnoredAny,
            connection_limit: None,
            hard_connection_limit: None,
            timeout: None,
            max_protocol_version: None,
            transport: None,
            tls: None,
            proxy_protocol: None,
            limits: Limits::default(),
        }
    }
}

impl ChainConfig {
    /// Starts the chain. It stops when the factory and all that was made from it are dropped, or at once on an error.
    pub fn start(&self, launcher: &mut Launcher) -> Result<SinkFactory> {
        let mut builder = Builder::starting(registry::find, launcher);
        let chain = builder.source(&self.source);
        match &builder.bypass {
            Some(Bypass { finding, skips_guard: true }) => warn!("Note that {finding}. {}", Bypass::ADVICE),
            Some(Bypass { finding, skips_guard: false }) => info!("Note that {finding}"),
            None => {}
        }
        if builder.mistakes.is_empty() { Ok(chain.into_sink()) } else { Err(self.document.explain(builder.mistakes)) }
    }

    pub fn bypass(&self) -> Option<Bypass> {
        let mut check = Builder::checking(registry::find);
        check.source(&self.source);
        check.bypass
    }

    /// The Tees that have a Cassandra sink on both sides.
    pub fn tees(&self) -> Vec<TeeSinks> {
        let checked = || {
            let mut check = Builder::checking(registry::find);
            check.source(&self.source);
            check
        };
        // Settings cannot be cloned, and two Tees can share a sink.
        let sink = |index: Option<usize>| checked().unstarted_sinks.into_iter().nth(index?);
        let with_sinks = |TeeEntry { label, configured, sinks: [old, new], .. }| {
            Some(TeeSinks { label, configured, sinks: [sink(old)?, sink(new)?] })
        };
        checked().tees.into_iter().filter_map(with_sinks).collect()
    }

    /// The settings of every Cassandra sink in the chain, in the order of the file.
    pub fn sink_settings(&self) -> Result<Vec<SinkSettings>> {
        let mut check = Builder::checking(registry::find);
        check.source(&self.source);
        if check.mistakes.is_empty() { Ok(check.unstarted_sinks) } else { Err(self.document.explain(check.mistakes)) }
    }
}

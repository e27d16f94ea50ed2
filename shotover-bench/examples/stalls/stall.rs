//! What one client or node does to hold the others up.

use crate::neighbour::Habit;
use anyhow::Result;
use futures_util::future::try_join_all;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use serde_json::json;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use test_helpers::janitor::Janitor;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::rig::{read, served, table_created, three_racks};
use test_helpers::scripted::{DATA_CENTER, Fault, Received, ScriptedCluster};
use test_helpers::wire::{Client, Compression, Connector, Message, Request, Value, Version};
use test_helpers::{tools, wait};
use tokio::runtime::Handle;
use tokio::time::sleep;

/// How long a node takes over a wrong password. Four are checked at once.
const HASHING: Duration = Duration::from_millis(20);
const SIBLING_PROBE_STREAM: i16 = 0x5350;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Stall {
    FullLog,
    TlsHandshakes,
    SchemaEvents,
    BoundList,
    WrongPasswords,
    VariedLogins,
    SiblingProbes,
    CorruptLength,
    Trickle,
}

/// A cluster and a proxy with default settings, whose log nobody reads.
pub struct Stage {
    pub neighbour: Connector,
    address: SocketAddr,
    tls: Option<Arc<ClientConfig>>,
    proxy: Child,
    cluster: ScriptedCluster,
    _janitor: Janitor,
}

impl Stage {
    pub async fn set(stall: Stall, binary: &Path, nodes: &Handle) -> Result<Self> {
        let spec = match stall {
            Stall::SchemaEvents => three_racks().large_schema(5000, 200),
            Stall::WrongPasswords | Stall::VariedLogins => three_racks().role("ann", "secret").role("bob", "secret"),
            _ => three_racks(),
        };
        let (cluster, janitor) = (nodes.spawn(async { spec.start() }).await?, Janitor::new());
        let mut proxy = ProxyBuilder::new(binary).cluster_sink(&cluster.addresses(), DATA_CENTER, "rack1");
        let (address, mut tls) = (proxy.address(), None);
        let mut neighbour = Client::to(address).login("ann", "secret");
        if let Stall::TlsHandshakes | Stall::SiblingProbes = stall {
            let config;
            (proxy, config) = with_rsa_certificate(proxy, janitor.folder())?;
            neighbour = neighbour.tls(tls.insert(config).clone());
        }
        proxy = match stall {
            Stall::FullLog => proxy.transform(json!("DebugPrinter")),
            Stall::SiblingProbes => proxy.source_key("connection_limit", json!(100)),
            _ => proxy,
        };
        let proxy = janitor.spawn(proxy.command(&janitor).stdout(Stdio::piped()));
        if stall == Stall::SchemaEvents {
            let is_last = |it: &Received| it.is_query_containing("system_schema.functions");
            wait::until("the schema to be read", async || cluster.count(is_last) > 0).await;
        }
        Ok(Self { neighbour, address, tls, proxy, cluster, _janitor: janitor })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        drop(self.proxy.kill().and_then(|()| self.proxy.wait()));
    }
}

/// An RSA signature costs ten times what the tests' own certificates do.
fn with_rsa_certificate(proxy: ProxyBuilder, folder: &Path) -> Result<(ProxyBuilder, Arc<ClientConfig>)> {
    let fixed = "req -x509 -newkey rsa:2048 -nodes -subj /CN=proxy -keyout key.pem -out certificate.pem \
                 -addext basicConstraints=CA:FALSE -addext";
    let name = format!("subjectAltName=IP:{}", proxy.address().ip());
    tools::run(Command::new("openssl").current_dir(folder).args(fixed.split_whitespace()).arg(name));
    let (certificate, mut roots) = (folder.join("certificate.pem"), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(&certificate)?)?;
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let keys = json!({"certificate_path": certificate, "private_key_path": folder.join("key.pem")});
    Ok((proxy.source_key("tls", keys), config.into()))
}

impl Stall {
    pub fn label(self) -> &'static str {
        match self {
            Self::FullLog => "40,000 lines for a log that nobody reads",
            Self::TlsHandshakes => "1,000 TLS handshakes at once, with RSA",
            Self::SchemaEvents => "30 schema events, with a million columns",
            Self::BoundList => "A 16 MB list, 256 times in a query of `system.local`",
            Self::WrongPasswords => "400 wrong passwords from clients that leave",
            Self::VariedLogins => "1,100 forms of one role's login",
            Self::SiblingProbes => "200 sockets that probe as siblings",
            Self::CorruptLength => "A reply whose length is corrupt",
            Self::Trickle => "A node that sends a byte every 2 s",
        }
    }

    pub fn neighbour(self) -> Habit {
        match self {
            Self::SchemaEvents | Self::WrongPasswords | Self::VariedLogins | Self::SiblingProbes => Habit::Connects,
            _ => Habit::Reads,
        }
    }

    /// Returns the clients that are to stay connected.
    pub async fn inflict(self, stage: &Stage) -> Result<Vec<Client>> {
        let (connector, cluster) = (Client::to(stage.address), &stage.cluster);
        let open = async |count| {
            let mut clients = Vec::new();
            for _ in 0..count {
                clients.push(connector.open().await?);
            }
            anyhow::Ok(clients)
        };
        let mut clients = Vec::new();
        match self {
            Self::FullLog => {
                let mut client = connector.connect().await?;
                for _ in 0..1000 {
                    client.pipeline((0..20).map(|_| read("key"))).await?;
                }
            }
            Self::TlsHandshakes => {
                // One recorded hello does for all, and makes the proxy sign for each.
                let (config, mut hello) = (stage.tls.clone().expect("the stage has TLS"), Vec::new());
                ClientConnection::new(config, ServerName::from(stage.address.ip()))?.write_tls(&mut hello)?;
                clients = open(1000).await?;
                try_join_all(clients.iter_mut().map(|client| client.send_bytes(&hello))).await?;
            }
            Self::SchemaEvents => {
                for _ in 0..30 {
                    cluster.announce(&table_created("items"));
                    sleep(Duration::from_millis(100)).await;
                }
            }
            Self::BoundList => {
                let text = format!("SELECT key FROM system.local WHERE {}", ["key IN :x"; 256].join(" AND "));
                // Four million empty keys, and then the one that matches.
                let list = [&4_000_001_i32.to_be_bytes()[..], &vec![0; 16_000_000], b"\0\0\0\x05local"].concat();
                connector.connect().await?.call(Request::query(text).named("x", Value::from(list))).await?;
            }
            Self::WrongPasswords => {
                let is_guess = |it: &Received| match &it.request.message {
                    Message::AuthResponse(token) => token.starts_with(b"\0bob"),
                    _ => false,
                };
                cluster.inject(Fault::Delay(HASHING).when(is_guess));
                let mut guessers = open(400).await?;
                for guesser in &mut guessers {
                    guesser.startup(Compression::None).await?;
                }
                for (number, mut guesser) in guessers.into_iter().enumerate() {
                    guesser.send(Request::login("bob", &format!("guess {number}"))).await?;
                }
            }
            Self::VariedLogins => {
                for number in 0..1100 {
                    let client = clients.push_mut(connector.open().await?);
                    client.startup(Compression::None).await?;
                    client.call(Message::AuthResponse(format!("{number}\0bob\0secret").into())).await?.ok()?;
                    client.call(read("key")).await?;
                }
                // The neighbour has its pool already, and another version needs a new one.
                served(&mut stage.neighbour.clone().version(Version::V5).connect().await?).await?;
            }
            Self::SiblingProbes => {
                let probe = Request::options().encode(Version::V4, SIBLING_PROBE_STREAM).to_bytes();
                for _ in 0..200 {
                    clients.push_mut(connector.open().await?).send_bytes(&probe).await?;
                }
            }
            Self::CorruptLength => {
                cluster.inject(Fault::Overstate(100 << 20).on_key("corrupt").times(1));
                connector.connect().await?.call(read("corrupt")).await?;
            }
            Self::Trickle => cluster.inject(Fault::Trickle(Duration::from_secs(2)).when(|_| true).on_node(0)),
        }
        Ok(clients)
    }
}

//! What stands between the load and the nodes.

use crate::machine::{self, Cores};
use crate::workload::{BASE, PACED};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::any::Any;
use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use test_helpers::certificates::Authority;
use test_helpers::janitor::Janitor;
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::scripted::DATA_CENTER;
use test_helpers::{http, loopback, wait};
use tokio::net::TcpStream;

const METRICS_PORT: u16 = 9001;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    Ours,
    TwoWorkers,
    /// Ours, with a transform that wants none of the requests
    IdleTransform,
    /// Ours, with three transforms that each look at every request
    ThreeLooks,
    /// Ours, with three transforms that each take every request and await its response
    ThreeCalls,
    /// Ours, writing an audit line for each request to /dev/null
    Audited,
    /// Ours, with its metrics and status page polled and its files reloaded, each twice a second
    Watched,
    Peer,
    Haproxy,
    Direct,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Kind::Ours => "this proxy",
            Kind::TwoWorkers => "this proxy, 2 workers",
            Kind::IdleTransform => "with an idle transform",
            Kind::ThreeLooks => "with three that look",
            Kind::ThreeCalls => "with three that call",
            Kind::Audited => "with an audit log",
            Kind::Watched => "polled and reloaded",
            Kind::Peer => "peer",
            Kind::Haproxy => "HAProxy",
            Kind::Direct => "no proxy",
        }
    }

    pub fn is_ours(self) -> bool {
        !matches!(self, Kind::Peer | Kind::Haproxy | Kind::Direct)
    }

    pub fn transforms(self) -> Vec<Value> {
        match self {
            Kind::IdleTransform => vec![json!({"QueryTypeFilter": {"DenyList": ["SchemaChange"]}})],
            Kind::ThreeCalls => vec![json!({"RequestThrottling": {"max_requests_per_second": u32::MAX}}); 3],
            Kind::ThreeLooks => ["a", "b", "c"].map(|name| json!({"QueryCounter": {"name": name}})).into(),
            Kind::Audited => vec![json!({"AuditLog": {"path": "/dev/null"}})],
            _ => Vec::new(),
        }
    }
}

#[derive(clap::Args)]
pub struct Lineup {
    /// Who takes part [default: those that the targets need, each where it is needed]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Kind>,

    /// Our binary [default: a release build, made now]
    #[arg(long)]
    proxy: Option<PathBuf>,

    /// Another proxy that takes Shotover's flags and files
    #[arg(long)]
    peer: Option<PathBuf>,

    /// HAProxy's binary [default: from PATH or /usr/sbin]
    #[arg(long)]
    haproxy: Option<PathBuf>,
}

impl Lineup {
    pub fn is_default(&self) -> bool {
        self.contenders.is_empty()
    }

    pub fn runs(&self, kind: Kind, workload: &str) -> bool {
        !self.is_default()
            || match kind {
                Kind::ThreeCalls => workload == BASE.name,
                Kind::Watched => workload == PACED.name,
                Kind::Direct => !["v5", "lz4", "v5-lz4", "tls", "unprepared", "write", "batch"].contains(&workload),
                _ => true,
            }
    }

    pub fn contenders(&self) -> Result<Vec<Contender>> {
        let mut kinds = self.contenders.clone();
        if kinds.is_empty() {
            kinds = vec![Kind::Ours, Kind::ThreeCalls, Kind::Watched, Kind::Haproxy, Kind::Direct];
            kinds.extend(self.peer.as_ref().map(|_| Kind::Peer));
        }
        let contender = |kind| {
            let binary = match kind {
                Kind::Peer => self.peer.clone().context("the peer needs --peer PATH")?,
                Kind::Haproxy => self.haproxy.clone().map_or_else(find_haproxy, Ok)?,
                Kind::Direct => return Ok(Contender { kind, binary: PathBuf::new() }),
                _ => self.proxy.clone().map_or_else(build_ours, Ok)?,
            };
            let binary = binary.canonicalize().with_context(|| binary.display().to_string())?;
            Ok(Contender { kind, binary })
        };
        kinds.into_iter().map(contender).collect()
    }
}

/// Makes a release build of the proxy, and returns its path.
pub fn build_ours() -> Result<PathBuf> {
    let build = Command::new(env!("CARGO"))
        .args(["build", "--release", "--package", "shotover-proxy"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(Stdio::inherit())
        .output()
        .context("running cargo")?;
    ensure!(build.status.success(), "building the proxy failed");
    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<Value>();
    let mut binaries = messages.flatten().filter_map(|it| Some(it["executable"].as_str()?.into()));
    binaries.next().context("cargo built no proxy")
}

fn find_haproxy() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders
        .map(|folder| folder.join("haproxy"))
        .find(|binary| binary.is_file())
        .context("HAProxy is not installed: install the package haproxy, or leave it out with --contenders")
}

pub struct Contender {
    pub kind: Kind,
    binary: PathBuf,
}

/// The process ends when this is dropped.
pub struct Running {
    pub address: SocketAddr,
    pub pid: Option<u32>,
    process: Process,
}

enum Process {
    None,
    Ours(Box<Proxy>),
    Other { _kept: Box<dyn Any> },
}

impl Running {
    /// Does what an operator's tools do, only far more often.
    pub async fn watch(&self) -> Result<Infallible> {
        let Process::Ours(proxy) = &self.process else { bail!("only this proxy can be watched") };
        let mut turns = tokio::time::interval(Duration::from_secs(1) / 6);
        loop {
            for path in ["/metrics", "/status.json"] {
                turns.tick().await;
                let (status, _) = http::get(SocketAddr::new(self.address.ip(), METRICS_PORT), path).await?;
                ensure!(status == 200, "{path} answered {status}");
            }
            turns.tick().await;
            proxy.try_reload().await.map_err(anyhow::Error::msg)?;
        }
    }

    /// Lets ours exit by itself, which an instrumented build must do to write its profile.
    pub async fn stop(self) {
        if let Process::Ours(proxy) = self.process {
            proxy.shutdown().await;
        }
    }
}

impl Contender {
    /// Each round starts with a different contender, so that none always follows the same one.
    pub fn in_turn(contenders: &[Contender], round: usize) -> impl Iterator<Item = &Contender> {
        contenders.iter().cycle().skip(round).take(contenders.len())
    }

    /// Starts it on the proxy's core, in front of the nodes of one rack.
    pub async fn start(&self, nodes: &[SocketAddr], rack: &str, tls: Option<&Authority>) -> Result<Running> {
        machine::pin(if self.kind == Kind::TwoWorkers { Cores::TwoForProxy } else { Cores::Proxy })?;
        let running = match self.kind {
            Kind::Haproxy => start_haproxy(&self.binary, nodes, tls).await,
            Kind::Direct => Ok(Running { address: nodes[0], pid: None, process: Process::None }),
            _ => Ok(start_shotover(self, nodes, rack, tls).await),
        };
        machine::pin(Cores::Load)?;
        running
    }
}

async fn start_shotover(
    Contender { kind, binary }: &Contender,
    nodes: &[SocketAddr],
    rack: &str,
    tls: Option<&Authority>,
) -> Running {
    let mut builder = kind
        .transforms()
        .into_iter()
        .fold(ProxyBuilder::new(binary), ProxyBuilder::transform)
        .cluster_sink(nodes, DATA_CENTER, rack)
        .workers(if *kind == Kind::TwoWorkers { 2 } else { 1 })
        .source_key("connection_limit", json!(20_000))
        .allow("");
    let metrics = SocketAddr::new(builder.address().ip(), METRICS_PORT);
    builder = builder.config_key("observability_interface", json!(metrics));
    if let Some(authority) = tls {
        let identity = authority.issue(&[builder.address().ip()]);
        let source = json!({
            "certificate_path": identity.certificate_path,
            "private_key_path": identity.private_key_path,
        });
        let sink = json!({
            "certificate_authority_path": authority.certificate_path(),
            "verify_hostname": true,
        });
        builder = builder.source_key("tls", source).sink_key("tls", sink);
    }
    let proxy = builder.start().await;
    let (address, pid, proxy) = (proxy.address(), Some(proxy.pid()), Box::new(proxy));
    Running {
        address,
        pid,
        process: if kind.is_ours() { Process::Ours(proxy) } else { Process::Other { _kept: proxy } },
    }
}

struct Haproxy {
    child: Child,
    _janitor: Janitor,
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        let _already_gone = self.child.kill().and_then(|()| self.child.wait());
    }
}

async fn start_haproxy(binary: &Path, nodes: &[SocketAddr], tls: Option<&Authority>) -> Result<Running> {
    let (janitor, address) = (Janitor::new(), loopback::cql_address());
    let (mut client_side, mut node_side) = (String::new(), String::new());
    if let Some(authority) = tls {
        let bundle = janitor.folder().join("identity.pem");
        fs::write(&bundle, authority.issue(&[address.ip()]).bundle())?;
        client_side = format!("ssl crt {bundle:?}");
        node_side = format!("ssl verify required ca-file {:?}", authority.certificate_path());
    }
    let mut config = format!(
        "global
            nbthread 1
            maxconn 1000
        listen cql
            mode tcp
            timeout connect 10s
            timeout client 1h
            timeout server 1h
            bind {address} {client_side}\n"
    );
    for (index, node) in nodes.iter().enumerate() {
        config += &format!("server node{index} {node} {node_side}\n");
    }
    let path = janitor.folder().join("haproxy.cfg");
    fs::write(&path, config)?;

    let mut command = Command::new(binary);
    let child = janitor.try_spawn(command.args(["-db", "-f"]).arg(path).stdin(Stdio::null()))?;
    let mut haproxy = Haproxy { child, _janitor: janitor };
    let mut deadline = wait::Deadline::after(wait::TIMEOUT);
    while TcpStream::connect(address).await.is_err() {
        let is_alive = haproxy.child.try_wait()?.is_none();
        ensure!(is_alive && deadline.pause().await, "HAProxy did not start");
    }
    Ok(Running { address, pid: Some(haproxy.child.id()), process: Process::Other { _kept: Box::new(haproxy) } })
}

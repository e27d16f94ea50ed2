//! Describes how to start the proxy: by flags alone, or by topology and config files.

use super::{Exit, Proxy, RunningCommand};
use crate::janitor::Janitor;
use crate::loopback;
use serde::Serialize;
use serde_json::{Value, json};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use uuid::Uuid;

const CONNECT_TIMEOUT_MS: u32 = 10_000;
pub(super) const TOPOLOGY_FILE: &str = "topology.yaml";
pub(super) const UPGRADE_SOCKET: &str = "upgrade.sock";

/// One entry of `shotover_nodes`.
#[derive(Clone, Debug, Serialize)]
pub struct ShotoverNode {
    pub address: SocketAddr,
    pub data_center: String,
    pub rack: String,
    pub host_id: Uuid,
}

impl ShotoverNode {
    /// Reserves an address and makes up a host id.
    pub fn new(data_center: &str, rack: &str) -> Self {
        Self {
            address: loopback::cql_address(),
            data_center: data_center.to_owned(),
            rack: rack.to_owned(),
            host_id: crate::random_uuid(),
        }
    }
}

/// Choose [`contact_point`](Self::contact_point) or a sink first, then refine it.
#[derive(Clone)]
pub struct ProxyBuilder {
    binary: PathBuf,
    address: SocketAddr,
    /// The sink's type name, if the proxy starts from files.
    sink_kind: Option<&'static str>,
    sink: Value,
    source: Value,
    config: Value,
    transforms: Vec<Value>,
    workers: usize,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    /// Arguments for the shell's `ulimit`.
    limits: Vec<String>,
    /// The working directory and the hosts file.
    pod: Option<(PathBuf, PathBuf)>,
    pub(super) upgradable: bool,
    pub(super) allowed: Vec<String>,
}

impl ProxyBuilder {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            address: loopback::cql_address(),
            sink_kind: None,
            sink: json!({"connect_timeout_ms": CONNECT_TIMEOUT_MS}),
            source: json!({"name": "cassandra"}),
            config: json!({"main_log_level": "info"}),
            transforms: Vec::new(),
            workers: 1,
            args: Vec::new(),
            env: Vec::new(),
            limits: Vec::new(),
            pod: None,
            upgradable: false,
            allowed: Vec::new(),
        }
    }

    /// Where the proxy will listen.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Listens here instead of on a reserved address. After choosing the cluster sink, this
    /// leaves the advertised address as it is.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.address = address;
        self
    }

    /// Starts from flags, with no file. Repeatable.
    pub fn contact_point(self, node: SocketAddr) -> Self {
        self.args(["--contact-point", &node.to_string()])
    }

    /// Starts from files, as the only proxy of the cluster unless [`among`](Self::among) follows.
    pub fn cluster_sink(mut self, contact_points: &[SocketAddr], data_center: &str, rack: &str) -> Self {
        self.sink_kind = Some("CassandraSinkCluster");
        let alone = ShotoverNode { address: self.address, ..ShotoverNode::new(data_center, rack) };
        self.sink_key("first_contact_points", json!(contact_points)).among(&[alone], 0)
    }

    /// Makes this proxy `proxies[index]`, with its address, data center and rack.
    pub fn among(mut self, proxies: &[ShotoverNode], index: usize) -> Self {
        self.address = proxies[index].address;
        self.sink_key("shotover_nodes", json!(proxies))
            .sink_key("local_shotover_host_id", json!(proxies[index].host_id))
    }

    /// Makes the cluster sink find its siblings through DNS, and not in `shotover_nodes`.
    pub fn siblings(mut self, name: &str) -> Self {
        let own = self.sink["shotover_nodes"][0].clone();
        self.sink.as_object_mut().unwrap().retain(|key, _| !key.contains("shotover"));
        ["data_center", "rack"]
            .into_iter()
            .fold(self, |it, key| it.sink_key(key, own[key].clone()))
            .sink_key("siblings", json!(name))
    }

    /// Makes the cluster sink send each request once, to its own rack, however slow a busy machine makes the nodes.
    pub fn unhurried(self) -> Self {
        let keys = [("leave_slow_rack", json!(false)), ("hedge_reads", json!(false)), ("quiet_after_ms", json!(5000))];
        keys.into_iter().fold(self, |proxy, (key, value)| proxy.sink_key(key, value))
    }

    pub fn single_sink(mut self, node: SocketAddr) -> Self {
        self.sink_kind = Some("CassandraSinkSingle");
        self.sink_key("remote_address", json!(node))
    }

    pub fn sink_key(mut self, key: &str, value: Value) -> Self {
        self.sink[key] = value;
        self
    }

    pub fn source_key(mut self, key: &str, value: Value) -> Self {
        self.source[key] = value;
        self
    }

    pub fn config_key(mut self, key: &str, value: Value) -> Self {
        self.config[key] = value;
        self
    }

    /// Adds a transform to the chain, ahead of the sink.
    pub fn transform(mut self, transform: Value) -> Self {
        self.transforms.push(transform);
        self
    }

    /// One unless set, so that tests do not depend on the machine's cores.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Sets both the soft and the hard limit on open files.
    pub fn descriptor_limit(mut self, limit: u64) -> Self {
        self.limits.push(format!("-n {limit}"));
        self
    }

    /// Makes allocations fail once the process has this many bytes of heap and stacks.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.limits.push(format!("-d {}", bytes >> 10));
        self
    }

    /// Runs it in `folder` with no arguments but those given, and with `hosts` in place of /etc/hosts.
    pub fn as_pod(mut self, folder: &Path, hosts: &Path) -> Self {
        self.pod = Some((folder.into(), hosts.into()));
        self
    }

    /// Gives it a `--hotreload-socket`, which [`Proxy::upgrade`] needs.
    pub fn upgradable(mut self) -> Self {
        self.upgradable = true;
        self
    }

    /// Tolerates warnings and errors that contain `text`.
    pub fn allow(mut self, text: &str) -> Self {
        self.allowed.push(text.to_owned());
        self
    }

    /// Starts the proxy and waits for its ready line.
    pub async fn start(self) -> Proxy {
        let proxy = Proxy::spawn(self);
        proxy.wait_until_ready().await;
        proxy
    }

    /// Runs a proxy that is expected to exit by itself. Its log is the caller's to judge.
    pub async fn run_to_exit(self) -> Exit {
        let mut proxy = Proxy::spawn(self.allow(""));
        let code = proxy.wait_for_exit().await.code();
        let lines: Vec<String> = proxy.log().into_iter().map(|line| line.message).collect();
        Exit { code, output: lines.join("\n") }
    }

    pub fn command(&self, janitor: &Janitor) -> Command {
        if let Some((folder, hosts)) = &self.pod {
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--mount", "sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#]);
            command.args([hosts, &self.binary]).args(&self.args).current_dir(folder);
            // Without this, glibc may give only the first of a name's lines.
            command.env("RESOLV_MULTI", "on").env_remove("RUST_LOG").envs(self.env.iter().cloned());
            return command;
        }
        let mut command = Command::new(&self.binary);
        if !self.limits.is_empty() {
            let limits = String::from_iter(self.limits.iter().map(|limit| format!("ulimit {limit} && ")));
            command = Command::new("sh");
            command.args(["-c", &format!(r#"{limits}exec "$0" "$@""#)]).arg(&self.binary);
        }
        command.args(["--log-format", "json", "--core-threads", &self.workers.to_string()]);
        match self.sink_kind {
            Some(_) => {
                let [topology, config] = self.write_files(janitor.folder());
                command.arg("-t").arg(topology).arg("-c").arg(config);
            }
            None if self.args.iter().any(|arg| arg == "--contact-point") => {
                command.args(["--listen", &self.address.to_string()]);
            }
            None => {}
        }
        if self.upgradable {
            command.arg("--hotreload-socket").arg(janitor.folder().join(UPGRADE_SOCKET));
        }
        for inherited in ["RUST_LOG", "SHOTOVER_USERNAME", "SHOTOVER_PASSWORD"] {
            command.env_remove(inherited);
        }
        command.args(&self.args).envs(self.env.iter().cloned());
        command
    }

    /// Starts a subcommand on this proxy's files. `line` has spaces between its words.
    pub fn spawn_command(&self, line: &str) -> RunningCommand {
        let janitor = Janitor::new();
        RunningCommand::spawn(self.command(&janitor).args(line.split(' ')), janitor)
    }

    /// Returns the paths of the topology and the config.
    pub(super) fn write_files(&self, folder: &Path) -> [PathBuf; 2] {
        [write_yaml(folder, TOPOLOGY_FILE, &self.topology()), write_yaml(folder, "config.yaml", &self.config)]
    }

    pub fn worker_count(&self) -> usize {
        self.workers
    }

    /// The content of the config file.
    pub fn config(&self) -> &Value {
        &self.config
    }

    /// The content of the topology file.
    pub fn topology(&self) -> Value {
        let sink_kind = self.sink_kind.expect("a proxy that starts from flags has no files");
        let mut chain = self.transforms.clone();
        chain.push(json!({sink_kind: self.sink}));
        let mut source = self.source.clone();
        source["listen_addr"] = json!(self.address);
        source["chain"] = json!(chain);
        json!({"sources": [{"Cassandra": source}]})
    }
}

fn write_yaml(folder: &Path, name: &str, content: &Value) -> PathBuf {
    // Renamed into place, so that a proxy that watches it never reads half a file.
    let (path, draft) = (folder.join(name), folder.join("draft"));
    fs::write(&draft, yaml_serde::to_string(content).unwrap()).unwrap();
    fs::rename(draft, &path).unwrap();
    path
}

//! Real Cassandra clusters.
//!
//! A cluster belongs to no tokio runtime, so the tests of a binary can share one through a
//! `static` [`OnceCell`](tokio::sync::OnceCell). Its nodes and their data go when it is dropped or
//! the process ends.

mod config;
mod containers;
pub mod grammar;
mod host;
mod image;
mod install;
mod jvms;
mod log;
mod session;
mod spec;
mod trigger;

pub use spec::{ClusterSpec, Tls, Version};

use crate::certificates::Authority;
use crate::janitor::Janitor;
use crate::loopback::{self, CQL_PORT};
use crate::relay::{Relay, Tap};
use crate::tools::announce;
use crate::wait::Deadline;
use config::NodeHome;
use host::{Action, Host};
use log::NodeLog;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The name and the password of the first role of a cluster with logins.
pub const SUPERUSER: &str = "cassandra";

/// What the certificate of the harness's own sessions names.
pub const SUPERUSER_IDENTITY: &str = "spiffe://test/superuser";

/// Several clusters may be starting at once, on two cores.
const START_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Node {
    pub index: usize,
    /// What the node advertises to clients: its relay, if it has one.
    pub address: SocketAddr,
    pub direct_address: SocketAddr,
    pub data_center: String,
    pub rack: String,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Up,
    Down,
    Frozen,
    Decommissioned,
}

#[derive(Clone)]
struct Member {
    node: Node,
    home: NodeHome,
    relay: Option<Relay>,
    state: State,
}

pub struct Cluster {
    spec: ClusterSpec,
    members: Mutex<Vec<Member>>,
    authority: Option<Authority>,
    host: Arc<dyn Host>,
    janitor: Arc<Janitor>,
}

impl Cluster {
    async fn start(spec: ClusterSpec) -> Self {
        let janitor = Arc::new(Janitor::new());
        let (version, for_host) = (spec.version, janitor.clone());
        let host = blocking(move || host::choose(version, for_host)).await;
        let authority = spec.tls.map(|_| Authority::new("test cluster"));
        let cluster = Self { spec, members: Mutex::default(), authority, host, janitor };

        let started = Instant::now();
        let name = format!("a {}-node Cassandra {}", cluster.spec.places.len(), version.release());
        announce(&format!("Starting {name} {}", cluster.host.description()));
        cluster.add(&cluster.spec.places).await;
        announce(&format!("Started {name} in {} s", started.elapsed().as_secs()));
        cluster
    }

    pub fn version(&self) -> Version {
        self.spec.version
    }

    /// The nodes of the ring, running or not.
    pub fn nodes(&self) -> Vec<Node> {
        let members = self.members().into_iter();
        members.filter(|member| member.state != State::Decommissioned).map(|member| member.node).collect()
    }

    pub fn node(&self, index: usize) -> Node {
        self.member(index).node
    }

    /// The advertised addresses of [`nodes`](Self::nodes).
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes().iter().map(|node| node.address).collect()
    }

    /// Signed the nodes' certificates, and is what they trust for mutual TLS.
    pub fn authority(&self) -> &Authority {
        self.authority.as_ref().expect("this cluster has no TLS")
    }

    pub fn relay(&self, index: usize) -> Relay {
        self.member(index).relay.expect("this cluster has no relays")
    }

    /// Records the requests that reach today's nodes through their relays, while it is held.
    pub fn tap(&self) -> Tap {
        Tap::new(self.nodes().iter().map(|node| (node.index, self.relay(node.index))))
    }

    /// Shuts a node down in good order.
    pub async fn stop(&self, index: usize) {
        self.end(index, Action::Terminate).await;
    }

    /// SIGKILL.
    pub async fn kill(&self, index: usize) {
        self.end(index, Action::Kill).await;
    }

    /// `nodetool drain`: the node stops serving, and its process runs on until it is restarted.
    pub async fn drain(&self, index: usize) {
        self.nodetool(index, &["drain"]).await;
        self.set_state(index, State::Down);
    }

    /// Starts a node again with its data, stopping it first if it runs.
    pub async fn restart(&self, index: usize) {
        self.stop(index).await;
        let home = self.member(index).home;
        std::fs::remove_file(home.log_path()).unwrap();
        self.on_host(move |host| host.restart(index, &home)).await;
        self.set_state(index, State::Up);
        self.wait_until_settled().await;
    }

    /// The same, with a key of its `cassandra.yaml` changed.
    pub async fn restart_with(&self, index: usize, key: &str, value: serde_json::Value) {
        self.member(index).home.set(key, value);
        self.restart(index).await;
    }

    /// Undoes every fault, so that a shared cluster is whole even after a test that failed midway.
    pub async fn recover(&self) {
        for Member { node, relay, state, .. } in self.members() {
            relay.iter().for_each(Relay::heal);
            relay.iter().filter(|_| state == State::Up).for_each(Relay::open);
            match state {
                State::Down => self.restart(node.index).await,
                State::Frozen => self.thaw(node.index).await,
                State::Up | State::Decommissioned => {}
            }
        }
    }

    /// Halts a node's process, leaving its sockets open.
    pub async fn freeze(&self, index: usize) {
        self.on_host(move |host| host.act(index, Action::Freeze)).await;
        self.set_state(index, State::Frozen);
    }

    pub async fn thaw(&self, index: usize) {
        self.on_host(move |host| host.act(index, Action::Thaw)).await;
        self.set_state(index, State::Up);
        self.wait_until_settled().await;
    }

    /// Bootstraps a new node, which streams its share of the data.
    pub async fn join(&self, data_center: &str, rack: &str) -> Node {
        self.add(&[(data_center.to_owned(), rack.to_owned())]).await.remove(0)
    }

    /// Has a node hand over its data and leave the ring, then ends its process.
    pub async fn decommission(&self, index: usize) {
        self.nodetool(index, &["decommission", "--force"]).await;
        self.kill(index).await;
        self.set_state(index, State::Decommissioned);
    }

    /// Returns what the command printed.
    pub async fn nodetool(&self, index: usize, command: &[&str]) -> String {
        let home = self.member(index).home;
        let command: Vec<String> = command.iter().map(|&word| word.to_owned()).collect();
        self.on_host(move |host| host.nodetool(index, &home, &command.iter().map(String::as_str).collect::<Vec<_>>()))
            .await
    }

    /// Waits until every running node has noticed that this one is gone.
    pub async fn wait_until_seen_down(&self, index: usize) {
        let address = self.node(index).direct_address.ip();
        crate::wait::until("gossip to mark the node down", async || {
            self.running().iter().all(|member| !NodeLog::read(&member.home.log_path()).sees_up(address))
        })
        .await;
    }

    async fn add(&self, places: &[(String, String)]) -> Vec<Node> {
        let first_index = self.members().len();
        let nodes: Vec<Node> = (first_index..).zip(places).map(|(index, place)| self.place(index, place)).collect();
        let founders = if first_index == 0 { nodes.clone() } else { self.nodes() };
        let seeds: Vec<String> = founders.iter().map(|node| node.direct_address.ip().to_string()).collect();

        let mut homes = Vec::new();
        for node in nodes.iter().cloned() {
            let folder = self.janitor.folder().join(format!("node{}", node.index));
            let home = NodeHome::create(folder, &self.spec, &node, &seeds, self.authority.as_ref());
            let relay = self.spec.relays.then(|| Relay::closed(node.address, node.direct_address));
            homes.push(home.clone());
            self.members.lock().unwrap().push(Member { node, home, relay, state: State::Up });
        }
        self.on_host(move |host| host.create(&homes)).await;
        self.wait_until_settled().await;
        nodes
    }

    fn place(&self, index: usize, (data_center, rack): &(String, String)) -> Node {
        let direct_address = (self.host.assign_address(index), CQL_PORT).into();
        let address = if self.spec.relays { loopback::cql_address() } else { direct_address };
        Node { index, address, direct_address, data_center: data_center.clone(), rack: rack.clone() }
    }

    async fn end(&self, index: usize, action: Action) {
        self.set_state(index, State::Down);
        self.on_host(move |host| host.act(index, action)).await;
        let mut deadline = Deadline::after(START_TIMEOUT);
        while self.on_host(move |host| host.is_running(index)).await {
            assert!(deadline.pause().await, "node {index} survived {action:?}");
        }
        if let Some(relay) = self.member(index).relay {
            relay.close().await;
        }
    }

    /// Waits until the running nodes serve CQL, see each other as up and agree on the schema.
    async fn wait_until_settled(&self) {
        let running = self.running();
        let mut deadline = Deadline::after(START_TIMEOUT);
        for Member { node, home, relay, .. } in &running {
            self.wait_for_log(node.index, home, &mut deadline, NodeLog::serves_cql).await;
            relay.iter().for_each(Relay::open);
        }
        for Member { node, home, .. } in &running {
            let peers = running.iter().filter(|peer| peer.node.index != node.index);
            let sees_all = |log: &NodeLog| peers.clone().all(|peer| log.sees_up(peer.node.direct_address.ip()));
            self.wait_for_log(node.index, home, &mut deadline, sees_all).await;
        }
        self.wait_until_all_know_the_ring().await;
    }

    async fn wait_for_log(
        &self,
        index: usize,
        home: &NodeHome,
        deadline: &mut Deadline,
        is_ready: impl Fn(&NodeLog) -> bool,
    ) {
        let mut last_seen_running = Instant::now();
        while !is_ready(&NodeLog::read(&home.log_path())) {
            let mut has_exited = false;
            // Asking Docker costs a process, so this is not asked on every turn.
            if last_seen_running.elapsed() > Duration::from_secs(2) {
                has_exited = !self.on_host(move |host| host.is_running(index)).await;
                last_seen_running = Instant::now();
            }
            if has_exited || !deadline.pause().await {
                let output = self.host.output(index, home);
                let lines: Vec<&str> = output.lines().collect();
                let tail = lines[lines.len().saturating_sub(40)..].join("\n");
                panic!("node {index} did not become ready:\n{tail}");
            }
        }
    }

    fn members(&self) -> Vec<Member> {
        self.members.lock().unwrap().clone()
    }

    fn member(&self, index: usize) -> Member {
        self.members().swap_remove(index)
    }

    fn running(&self) -> Vec<Member> {
        self.members().into_iter().filter(|member| member.state == State::Up).collect()
    }

    fn set_state(&self, index: usize, state: State) {
        self.members.lock().unwrap()[index].state = state;
    }

    async fn on_host<T: Send + 'static>(&self, work: impl FnOnce(&dyn Host) -> T + Send + 'static) -> T {
        let host = self.host.clone();
        blocking(move || work(&*host)).await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
}

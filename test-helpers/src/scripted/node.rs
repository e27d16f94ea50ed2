//! One scripted node: its identity, its listener, and the faults that affect all of it.

use super::cluster::Shared;
use super::connection::{self, Output};
use super::statement::Statement;
use super::{DATA_CENTER, Gate};
use crate::loopback;
use crate::network::{self, Network};
use crate::wire::{Event, Socket, Version};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use uuid::Uuid;

const TOKENS_PER_NODE: usize = 16;

pub struct ScriptedNode {
    pub index: usize,
    pub address: SocketAddr,
    pub data_center: String,
    pub rack: String,
    pub host_id: Uuid,
    /// The same for a given index in every run.
    pub tokens: Vec<i64>,
    /// Closed while the node is frozen.
    running: Gate,
    state: Mutex<State>,
}

/// How a node differs from the others. The default is in no way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quirks {
    /// The protocol versions that it refuses.
    pub lacks_versions: &'static [Version],
    /// It lets anybody in, although the cluster has roles.
    pub asks_for_no_login: bool,
    /// It names `DseAuthenticator`, and wants the mechanism before the password.
    pub logs_in_like_dse: bool,
    /// It closes new connections, and serves the old ones.
    pub is_at_connection_limit: bool,
    /// It gives statements other ids than the others do.
    pub has_own_ids: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub quirks: Quirks,
    pub statements: HashMap<Vec<u8>, Statement>,
    /// The output of each connection accepted. It is closed once the connection is.
    connections: Vec<mpsc::UnboundedSender<Output>>,
    accepted: usize,
    /// No node lists it among its peers.
    pub has_left: bool,
    listener: Option<JoinHandle<()>>,
}

impl ScriptedNode {
    pub(super) fn new(index: usize, place: &str) -> ScriptedNode {
        let (rack, data_center) = place.split_once('@').unwrap_or((place, DATA_CENTER));
        let running = Gate::default();
        running.open();
        let mut random = fastrand::Rng::with_seed(index as u64);
        ScriptedNode {
            index,
            address: loopback::cql_address(),
            data_center: data_center.to_owned(),
            rack: rack.to_owned(),
            host_id: crate::random_uuid(),
            tokens: (0..TOKENS_PER_NODE).map(|_| random.i64(..)).collect(),
            running,
            state: Mutex::default(),
        }
    }

    /// Like SIGSTOP: connections open and stay open, but nothing is run or answered.
    pub fn freeze(&self) {
        self.running.close();
    }

    /// Carries on with whatever arrived meanwhile.
    pub fn thaw(&self) {
        self.running.open();
    }

    /// Open connections keep the version and the role that they have.
    pub fn set_quirks(&self, quirks: Quirks) {
        self.state().quirks = quirks;
    }

    pub fn forget_statements(&self) {
        self.state().statements.clear();
    }

    pub fn has_prepared(&self, text: &str) -> bool {
        self.state().statements.values().any(|statement| statement.text == text)
    }

    /// Closes every connection, and goes on accepting new ones.
    pub fn hang_up(&self) {
        self.broadcast(|| Output::Close);
    }

    pub fn announce(&self, event: &Event) {
        self.announce_padded(event, 0);
    }

    pub fn announce_padded(&self, event: &Event, padding: usize) {
        self.broadcast(|| Output::Event(event.clone(), padding));
    }

    pub fn open_connections(&self) -> usize {
        self.state().connections.iter().filter(|output| !output.is_closed()).count()
    }

    pub fn accepted_connections(&self) -> usize {
        self.state().accepted
    }

    fn broadcast(&self, output: impl Fn() -> Output) {
        self.state().connections.retain(|connection| connection.send(output()).is_ok());
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub(super) async fn until_thawed(&self) {
        self.running.until_open().await;
    }

    pub(super) fn listen(&self, cluster: Arc<Shared>) {
        let listener = Listener::bind(self.address).unwrap_or_else(|error| panic!("binding {}: {error}", self.address));
        self.state().listener = Some(tokio::spawn(accept(listener, cluster, self.index)));
    }

    /// The connections end with the listener's task, which owns theirs.
    pub(super) fn stop_listening(&self) -> Option<JoinHandle<()>> {
        self.state().listener.take().inspect(JoinHandle::abort)
    }
}

enum Listener {
    Real(TcpListener),
    Simulated(network::Listener),
}

impl Listener {
    fn bind(address: SocketAddr) -> std::io::Result<Listener> {
        if let Some(network) = Network::current() {
            return network.listen(address).map(Listener::Simulated);
        }
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        socket.listen(4096).map(Listener::Real)
    }

    async fn accept(&self) -> std::io::Result<Box<dyn Socket>> {
        Ok(match self {
            Listener::Real(listener) => Box::new(listener.accept().await?.0),
            Listener::Simulated(listener) => Box::new(listener.accept().await?.0),
        })
    }
}

async fn accept(listener: Listener, cluster: Arc<Shared>, node: usize) {
    let mut connections = JoinSet::new();
    loop {
        let Ok(socket) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let outputs = mpsc::unbounded_channel();
        let mut state = cluster.nodes[node].state();
        state.accepted += 1;
        if state.quirks.is_at_connection_limit {
            continue;
        }
        state.connections.retain(|output| !output.is_closed());
        state.connections.push(outputs.0.clone());
        connections.spawn(connection::serve(socket, cluster.clone(), node, state.accepted, outputs));
    }
}

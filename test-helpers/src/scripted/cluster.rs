//! Describing, starting and questioning a scripted cluster.

use super::{Fault, Received, Row, Rule, ScriptedNode};
use crate::certificates::Authority;
use crate::wire::{Encoder, Envelope, Event};
use rustls::ServerConfig;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

pub const DATA_CENTER: &str = "dc1";
/// The keyspace that every cluster starts with, replicated to all its nodes.
pub const KEYSPACE: &str = "shop";

type Shortcut = dyn Fn(&Envelope<&[u8]>, &mut Encoder) -> bool + Send + Sync;

pub struct ScriptedSpec {
    nodes: Vec<ScriptedNode>,
    pub(super) keyspaces: BTreeMap<String, usize>,
    pub(super) columns_per_table: usize,
    pub(super) tls: Option<Arc<ServerConfig>>,
    pub(super) edit_peers: fn(&ScriptedNode, &mut Vec<Row>),
    pub(super) shortcut: Option<Box<Shortcut>>,
    passwords: BTreeMap<String, String>,
}

impl ScriptedSpec {
    /// Adds a keyspace, or changes its replication factor.
    pub fn keyspace(mut self, name: &str, replication_factor: usize) -> ScriptedSpec {
        self.keyspaces.insert(name.to_owned(), replication_factor);
        self
    }

    /// Adds `keyspaces` keyspaces, and lists this many columns for the table of each.
    pub fn large_schema(mut self, keyspaces: usize, columns_per_table: usize) -> ScriptedSpec {
        self.keyspaces.extend((0..keyspaces).map(|number| (format!("tenant{number}"), 1)));
        ScriptedSpec { columns_per_table, ..self }
    }

    /// With any role, the nodes ask for a login.
    pub fn role(mut self, name: &str, password: &str) -> ScriptedSpec {
        self.passwords.insert(name.to_owned(), password.to_owned());
        self
    }

    pub fn tls(self, authority: &Authority) -> ScriptedSpec {
        let addresses: Vec<_> = self.nodes.iter().map(|node| node.address.ip()).collect();
        ScriptedSpec { tls: Some(authority.server_config(&authority.issue(&addresses))), ..self }
    }

    /// Lets `edit` dirty the rows that a node is about to serve from either peers table.
    pub fn edit_peers(self, edit: fn(&ScriptedNode, &mut Vec<Row>)) -> ScriptedSpec {
        ScriptedSpec { edit_peers: edit, ..self }
    }

    /// For load: `answer` sees each request first. When it returns true it has pushed the reply,
    /// and the request is not decoded, recorded or faulted.
    pub fn shortcut(
        self,
        answer: impl Fn(&Envelope<&[u8]>, &mut Encoder) -> bool + Send + Sync + 'static,
    ) -> ScriptedSpec {
        ScriptedSpec { shortcut: Some(Box::new(answer)), ..self }
    }

    /// The nodes are listening when this returns.
    pub fn start(mut self) -> ScriptedCluster {
        let nodes = std::mem::take(&mut self.nodes);
        let script = Script { passwords: self.passwords.clone(), ..Script::default() };
        let shared = Shared { nodes, spec: self, script: Mutex::new(script) };
        let cluster = ScriptedCluster(Arc::new(shared));
        (0..cluster.nodes().len()).for_each(|index| cluster.start(index));
        cluster
    }
}

pub(super) struct Shared {
    pub spec: ScriptedSpec,
    pub nodes: Vec<ScriptedNode>,
    script: Mutex<Script>,
}

#[derive(Default)]
pub(super) struct Script {
    pub passwords: BTreeMap<String, String>,
    pub received: Vec<Received>,
    pub undecodable: Vec<String>,
    rules: Vec<Rule>,
}

impl Shared {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl Script {
    pub fn fault_for(&mut self, received: &Received) -> Option<Fault> {
        self.rules.iter_mut().find_map(|rule| rule.apply(received))
    }
}

/// Dropping it fails the test if any node was sent bytes that it could not decode.
pub struct ScriptedCluster(Arc<Shared>);

impl ScriptedCluster {
    /// A node for each entry, so a rack named twice has two. `rack1@dc2` is a rack of another data center.
    pub fn racks(racks: &[&str]) -> ScriptedSpec {
        ScriptedSpec {
            nodes: racks.iter().enumerate().map(|(i, rack)| ScriptedNode::new(i, rack)).collect(),
            keyspaces: BTreeMap::from([(KEYSPACE.to_owned(), racks.len())]),
            columns_per_table: 2,
            tls: None,
            edit_peers: |_, _| {},
            shortcut: None,
            passwords: BTreeMap::new(),
        }
    }

    pub fn nodes(&self) -> &[ScriptedNode] {
        &self.0.nodes
    }

    pub fn node(&self, index: usize) -> &ScriptedNode {
        &self.0.nodes[index]
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes().iter().map(|node| node.address).collect()
    }

    /// Closes a node's connections and refuses new ones. It forgets its prepared statements.
    pub async fn stop(&self, index: usize) {
        if let Some(listener) = self.node(index).stop_listening() {
            let _cancelled = listener.await;
        }
        self.node(index).forget_statements();
    }

    /// Brings back a node that was stopped.
    pub fn start(&self, index: usize) {
        self.node(index).listen(self.0.clone());
    }

    /// Takes a node out of the others' peers tables, and has them say so. It runs on until it is stopped.
    pub fn decommission(&self, index: usize) {
        self.node(index).state().has_left = true;
        self.announce(&Event::Topology { change: "REMOVED_NODE".into(), node: self.node(index).address });
    }

    /// Undoes `decommission`.
    pub fn rejoin(&self, index: usize) {
        self.node(index).state().has_left = false;
        self.announce(&Event::Topology { change: "NEW_NODE".into(), node: self.node(index).address });
    }

    /// The first rule that applies to a request decides its fate.
    pub fn inject(&self, rule: impl Into<Rule>) {
        self.0.script().rules.push(rule.into());
    }

    /// Removes every rule.
    pub fn heal(&self) {
        self.0.script().rules.clear();
    }

    /// Open connections keep their role, as on Cassandra.
    pub fn set_password(&self, role: &str, password: &str) {
        self.0.script().passwords.insert(role.to_owned(), password.to_owned());
    }

    /// Every node sends the event to its registered connections.
    pub fn announce(&self, event: &Event) {
        self.nodes().iter().for_each(|node| node.announce(event));
    }

    /// The requests so far that satisfy `filter`, in order of arrival.
    pub fn received(&self, filter: impl Fn(&Received) -> bool) -> Vec<Received> {
        self.0.script().received.iter().filter(|received| filter(received)).cloned().collect()
    }

    pub fn count(&self, filter: impl Fn(&Received) -> bool) -> usize {
        self.0.script().received.iter().filter(|received| filter(received)).count()
    }

    /// Empties the record, which otherwise grows with every request.
    pub fn take_received(&self) -> Vec<Received> {
        std::mem::take(&mut self.0.script().received)
    }

    /// An index for each time that a node was asked about `key`.
    pub fn nodes_that_received(&self, key: impl AsRef<[u8]>) -> Vec<usize> {
        self.received(|it| it.has_key(&key)).iter().map(|it| it.node).collect()
    }

    /// An index for each time that a node ran a statement on `key`.
    pub fn nodes_that_ran(&self, key: impl AsRef<[u8]>) -> Vec<usize> {
        self.received(|it| it.ran && it.has_key(&key)).iter().map(|it| it.node).collect()
    }
}

impl Drop for ScriptedCluster {
    fn drop(&mut self) {
        self.nodes().iter().for_each(|node| drop(node.stop_listening()));
        let undecodable = std::mem::take(&mut self.0.script().undecodable);
        assert!(
            undecodable.is_empty() || std::thread::panicking(),
            "malformed requests reached the nodes: {undecodable:#?}"
        );
    }
}

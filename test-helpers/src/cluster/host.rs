//! What runs the nodes: local JVMs or containers.

use super::Version;
use super::config::NodeHome;
use super::jvms::Jvms;
use crate::janitor::Janitor;
use std::net::Ipv4Addr;
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Terminate,
    Kill,
    Freeze,
    Thaw,
}

/// Nodes are known by their index. Every method may block.
pub(super) trait Host: Send + Sync {
    /// Completes "Starting Cassandra ...".
    fn description(&self) -> String;

    /// The address of a node that is yet to be created.
    fn assign_address(&self, index: usize) -> Ipv4Addr;

    /// Starts new nodes, which take the next indices.
    fn create(&self, homes: &[NodeHome]);

    fn restart(&self, index: usize, home: &NodeHome);

    fn act(&self, index: usize, action: Action);

    fn is_running(&self, index: usize) -> bool;

    /// All that the node's JVM printed.
    fn output(&self, index: usize, home: &NodeHome) -> String;

    fn nodetool(&self, index: usize, home: &NodeHome, command: &[&str]) -> String;
}

pub(super) fn choose(version: Version, janitor: Arc<Janitor>) -> Arc<dyn Host> {
    Arc::new(Jvms::new(version, janitor))
}

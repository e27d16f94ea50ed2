//! What runs the nodes: local JVMs or containers.

use super::Version;
use super::config::NodeHome;
use super::containers::{self, Containers};
use super::jvms::Jvms;
use crate::janitor::Janitor;
use std::net::Ipv4Addr;
use std::sync::Arc;

const CHOICE_VARIABLE: &str = "SHOTOVER_TEST_CLUSTER";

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

/// Docker if an engine answers, else local JVMs, unless the environment says which.
pub(super) fn choose(version: Version, janitor: Arc<Janitor>) -> Arc<dyn Host> {
    let use_docker = match std::env::var(CHOICE_VARIABLE).unwrap_or_default().as_str() {
        "" => containers::check_engine().is_ok(),
        "jvm" => false,
        "docker" => match containers::check_engine() {
            Ok(()) => true,
            Err(failure) => panic!("{CHOICE_VARIABLE} asks for Docker, but {failure}"),
        },
        other => panic!("{CHOICE_VARIABLE} must be docker or jvm, not {other:?}"),
    };
    if use_docker { Arc::new(Containers::new(version, janitor)) } else { Arc::new(Jvms::new(version, janitor)) }
}

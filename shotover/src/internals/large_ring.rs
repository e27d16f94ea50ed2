//! A made-up cluster of any size, for measuring the ring.

use std::collections::BTreeMap;

use super::fixtures::{self, DATA_CENTER, PARTITIONER};
use shotover_ring::routing::{NodeRow, Replication, Ring};

/// What the system tables of a made-up cluster say.
pub struct Description {
    node_rows: Vec<NodeRow>,
    keyspaces: BTreeMap<String, Replication>,
}

impl Description {
    /// Describes three racks of one data center. The keyspaces cycle through ten kinds of replication.
    pub fn new(nodes: usize, tokens_per_node: usize, keyspaces: usize) -> Self {
        Self { node_rows: fixtures::node_rows(nodes, tokens_per_node), keyspaces: fixtures::keyspaces(keyspaces) }
    }

    /// Builds the ring. The result looks up a number of keys, each in one of a number of keyspaces
    /// in turn, and says how many had replicas.
    pub fn build_ring(&self) -> impl Fn(usize, usize) -> usize {
        let ring = Ring::build(PARTITIONER, &self.node_rows, DATA_CENTER, &self.keyspaces);
        move |keys, keyspaces| {
            let has_replicas = |(key, keyspace): &(usize, &String)| {
                ring.token(&key.to_be_bytes()).is_some_and(|token| !ring.replicas(keyspace, token).is_empty())
            };
            (0..keys).zip(self.keyspaces.keys().take(keyspaces).cycle()).filter(has_replicas).count()
        }
    }

    /// Builds the tables that drivers see, which hold every token too.
    pub fn build_system_tables(&self) -> impl Sized + use<> {
        fixtures::facade(&self.node_rows)
    }
}

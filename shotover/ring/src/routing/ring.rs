//! The token ring, with every keyspace's replicas worked out in advance.

#![expect(clippy::disallowed_types, reason = "its map is only looked up, so the order cannot show")]

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::murmur3;
use super::placement::{NodePlace, Placement, Rule};
use super::ranges::Ranges;
use super::replication::Replication;

/// A node, as the system tables describe it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeRow {
    pub data_center: String,
    pub rack: String,
    pub tokens: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub i64);

impl Token {
    /// The token of a serialized partition key under the Murmur3 partitioner.
    #[inline]
    pub fn murmur3(key: &[u8]) -> Self {
        Self(murmur3::token(key))
    }
}

/// Stands for a keyspace's replicas, in the ring that gave it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PlacementId(usize);

/// Which nodes a statement is for, whatever its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    AnyNode,
    ControlNode,
    /// `None` if its keyspace's replicas are unknown.
    Replicas(Option<PlacementId>),
}

/// Maps tokens to replicas. A change in the cluster makes a new ring. The default knows no replicas.
#[derive(Debug, Default)]
pub struct Ring {
    is_murmur3: bool,
    ranges: Ranges,
    keyspaces: HashMap<String, PlacementId>,
    /// Keyspaces that are placed alike in the local data center share a table.
    placements: Vec<Placement>,
}

impl Ring {
    pub fn build(
        partitioner: &str,
        node_rows: &[NodeRow],
        local_data_center: &str,
        keyspaces: &BTreeMap<String, Replication>,
    ) -> Ring {
        let class = partitioner.strip_prefix("org.apache.cassandra.dht.").unwrap_or(partitioner);
        if class != "Murmur3Partitioner" || node_rows.len() > usize::from(u16::MAX) {
            return Ring::default();
        }
        let (tokens, owners) = sorted_tokens(node_rows);
        let places = places(node_rows, &owners, local_data_center);
        let (mut placements, mut ids) = (Vec::new(), BTreeMap::new());
        let keyspaces = keyspaces.iter().filter_map(|(name, replication)| {
            let rule = Rule::of(replication, local_data_center)?;
            let id = ids.entry(rule).or_insert_with(|| {
                placements.push(Placement::build(rule, &owners, &places));
                PlacementId(placements.len() - 1)
            });
            Some((name.clone(), *id))
        });
        Ring { is_murmur3: true, ranges: Ranges::ending_at(tokens), keyspaces: keyspaces.collect(), placements }
    }

    /// The token of a serialized partition key. `None` under a partitioner other than Murmur3.
    pub fn token(&self, key: &[u8]) -> Option<Token> {
        self.is_murmur3.then(|| Token::murmur3(key))
    }

    /// The full replicas in the local data center, in ring order, as indices into the `node_rows` that the ring was
    /// built from. Empty when they are unknown.
    pub fn replicas(&self, keyspace: &str, token: Token) -> &[u16] {
        self.placement(keyspace).map_or(&[], |placement| self.replicas_in(placement, token))
    }

    #[inline]
    pub fn placement(&self, keyspace: &str) -> Option<PlacementId> {
        self.keyspaces.get(keyspace).copied()
    }

    #[inline]
    pub fn replicas_in(&self, PlacementId(index): PlacementId, token: Token) -> &[u16] {
        self.placements.get(index).and_then(|it| it.replicas(self.ranges.holding(token.0))).unwrap_or_default()
    }
}

/// Every token and its owner. While a node is being replaced, two may claim one token.
fn sorted_tokens(node_rows: &[NodeRow]) -> (Vec<i64>, Vec<u16>) {
    let mut ring: Vec<(i64, u16)> = Vec::new();
    for (node_row, index) in node_rows.iter().zip(0..=u16::MAX) {
        ring.extend(node_row.tokens.iter().filter_map(|token| Some((token.parse().ok()?, index))));
    }
    ring.sort_unstable();
    ring.dedup_by_key(|(token, _)| *token);
    ring.into_iter().unzip()
}

fn places(node_rows: &[NodeRow], owners: &[u16], local_data_center: &str) -> Vec<NodePlace> {
    let mut owns_token = vec![false; node_rows.len()];
    for owner in owners {
        owns_token[usize::from(*owner)] = true;
    }
    let mut racks = BTreeMap::new();
    let places = node_rows.iter().enumerate().map(|(index, node_row)| NodePlace {
        is_local: owns_token[index] && node_row.data_center == local_data_center,
        rack: *racks.entry((&node_row.data_center, &node_row.rack)).or_insert(index),
    });
    places.collect()
}

//! Tokens and replicas according to Cassandra itself.

use super::direct;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use test_helpers::cluster::Cluster;

/// The replicas of each range of a keyspace, by the range's last token.
pub struct Ring(BTreeMap<i64, BTreeSet<usize>>);

impl Ring {
    pub async fn of(cluster: &Cluster, keyspace: &str) -> Ring {
        let description = cluster.nodetool(0, &["describering", keyspace]).await;
        let nodes = cluster.nodes();
        let index_of = |ip: &str| nodes.iter().find(|node| node.direct_address.ip().to_string() == ip).unwrap().index;
        let ranges = description.lines().filter_map(|line| {
            let end = line.split_once("end_token:")?.1.split_once(',')?.0;
            let endpoints = line.split_once(" endpoints:[")?.1.split_once(']')?.0;
            Some((end.parse().unwrap(), endpoints.split(", ").map(index_of).collect()))
        });
        let ring = Ring(ranges.collect());
        assert!(!ring.0.is_empty(), "no ranges in: {description}");
        ring
    }

    pub fn replicas(&self, token: i64) -> &BTreeSet<usize> {
        self.range_of(token).1
    }

    /// The only replica, at replication factor 1.
    pub fn owner(&self, token: i64) -> usize {
        assert_eq!(self.replicas(token).len(), 1);
        *self.replicas(token).first().unwrap()
    }

    /// Of these keys with their tokens, one for each range that has any.
    pub fn one_key_per_range(&self, keys: &[(i32, i64)]) -> Vec<(i32, i64)> {
        let by_range: BTreeMap<_, _> = keys.iter().map(|&key| (self.range_of(key.1).0, key)).collect();
        by_range.into_values().collect()
    }

    /// Every range as `(start, end)`, without its start. The one that wraps is cut in two, as drivers cut it.
    pub fn ranges(&self) -> Vec<(i64, i64)> {
        let ends = self.0.keys().copied();
        [i64::MIN].into_iter().chain(ends.clone()).zip(ends.chain([i64::MIN])).collect()
    }

    fn range_of(&self, token: i64) -> (&i64, &BTreeSet<usize>) {
        self.0.range(token..).chain(&self.0).next().unwrap()
    }
}

/// The seeded keys in order, with the server's `token()`, which is the same in any keyspace.
pub async fn keys_with_tokens(cluster: &Cluster) -> Result<Vec<(i32, i64)>> {
    let rows = direct(cluster, 0).await?.call("SELECT k, token(k) AS t FROM rf1.kv").await?.rows()?;
    let mut keys: Vec<(i32, i64)> = rows.column("k")?.into_iter().zip(rows.column("t")?).collect();
    keys.retain(|(key, _)| super::SEEDED_KEYS.contains(key));
    keys.sort();
    assert_eq!(keys.len(), super::SEEDED_KEYS.len());
    Ok(keys)
}

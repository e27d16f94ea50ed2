//! A keyspace's replication settings.

use std::collections::BTreeMap;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Replication {
    Simple(Factor),
    /// A factor for each data center, by name.
    NetworkTopology(BTreeMap<String, Factor>),
    /// The keyspace is local to each node, or has a class or factor that we cannot read. It is not routed by token.
    Unknown,
}

/// `3/1` is three replicas, of which the last is transient: it holds data only until a repair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Factor {
    pub(super) all: usize,
    pub(super) full: usize,
}

impl Factor {
    fn parse(text: &str) -> Option<Factor> {
        let (all, transient) = text.split_once('/').unwrap_or((text, "0"));
        let all: usize = all.trim().parse().ok()?;
        Some(Factor { all, full: all.checked_sub(transient.trim().parse().ok()?)? })
    }
}

impl Replication {
    /// Parses the `replication` column of `system_schema.keyspaces`.
    pub fn parse(options: &BTreeMap<String, String>) -> Replication {
        let class = options.get("class").map_or("", String::as_str);
        match class.strip_prefix("org.apache.cassandra.locator.").unwrap_or(class) {
            "SimpleStrategy" => options
                .get("replication_factor")
                .and_then(|factor| Factor::parse(factor))
                .map_or(Self::Unknown, Self::Simple),
            "NetworkTopologyStrategy" => Self::NetworkTopology(
                options.iter().filter_map(|(name, factor)| Some((name.clone(), Factor::parse(factor)?))).collect(),
            ),
            _ => Self::Unknown,
        }
    }
}

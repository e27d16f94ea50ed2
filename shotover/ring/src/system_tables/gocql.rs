//! Keeps gocql 1.x from panicking over a keyspace that has replicas where there is no proxy.
//!
//! gocql panics if a keyspace has replicas in as many data centers as gocql sees, yet none in one of those. That needs
//! a data center that it cannot see. For such a keyspace alone, its query is told only of those that it sees.

use shotover_cql::protocol::table::Table;
use shotover_cql::protocol::wire::Writer;
use std::collections::{BTreeMap, BTreeSet};

/// gocql's query for a keyspace, down to its tabs, so that no other client's query is taken for it.
const KEYSPACE_QUERY: &str =
    "\n\t\tSELECT durable_writes, replication\n\t\tFROM system_schema.keyspaces\n\t\tWHERE keyspace_name = ?";

#[inline]
pub fn is_keyspace_query(text: &str) -> bool {
    text == KEYSPACE_QUERY
}

/// The node's answer to gocql's keyspace query, cut down to the `seen` data centers. `None` if it is safe as it is.
pub fn safe_answer(mut keyspace: Table, seen: &BTreeSet<String>) -> Option<Table> {
    let mut options = keyspace.records().next()?.text_map("replication")?;
    if !would_panic(&options, seen) {
        return None;
    }
    options.retain(|key, _| key == "class" || seen.contains(key));
    let mut map = Writer::default();
    map.int(options.len() as i32);
    for (key, value) in &options {
        map.long_string(key).long_string(value);
    }
    let column = keyspace.columns.iter().position(|column| column.name == "replication")?;
    keyspace.rows[0][column] = Some(map.finish());
    Some(keyspace)
}

fn would_panic(options: &BTreeMap<String, String>, seen: &BTreeSet<String>) -> bool {
    // gocql skips a factor such as `3/1`, which it cannot read.
    let replicated: Vec<_> =
        options.iter().filter(|(_, factor)| factor.parse::<u64>().is_ok_and(|it| it > 0)).collect();
    options.get("class").is_some_and(|class| class.contains("NetworkTopologyStrategy"))
        && replicated.len() == seen.len()
        && replicated.iter().any(|(data_center, _)| !seen.contains(*data_center))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_keyspace_that_would_panic_is_changed() {
        for (factors, seen, expected) in [
            (&[("dc2", "1")][..], &["dc1"][..], true),
            (&[("dc1", "0"), ("dc2", "3")], &["dc1"], true),
            (&[("dc1", "3"), ("dc3", "3")], &["dc1", "dc2"], true),
            (&[("dc1", "3"), ("dc2", "3")], &["dc1"], false),
            (&[("dc2", "3"), ("dc3", "3")], &["dc1"], false),
            (&[("dc1", "3")], &["dc1", "dc2"], false),
        ] {
            let options = [("class", "org.apache.cassandra.locator.NetworkTopologyStrategy")].iter().chain(factors);
            let options = options.map(|&(key, value)| (key.into(), value.into())).collect();
            assert_eq!(would_panic(&options, &seen.iter().map(|&it| it.into()).collect()), expected, "{factors:?}");
        }
    }
}

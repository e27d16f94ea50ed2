use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::ring::Token;
use super::{NodeRow, Replication, Ring};
use shotover_cql::test_support::{Positional, key, seeded};

const MURMUR3: &str = "org.apache.cassandra.dht.Murmur3Partitioner";

fn records(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(" | ").collect())
}

fn node_row(data_center: &str, rack: &str, tokens: &str) -> NodeRow {
    let tokens = tokens.split_whitespace().map(String::from).collect();
    NodeRow { data_center: data_center.into(), rack: rack.into(), tokens }
}

/// A ring with the one keyspace `ks`, which has the same factor wherever one can be given.
fn ring(node_rows: &[NodeRow], data_center: &str, class: &str, factor: &str) -> Ring {
    let mut options = BTreeMap::from(["replication_factor", "east", "west"].map(|key| (key.into(), factor.into())));
    options.insert("class".into(), format!("org.apache.cassandra.locator.{class}"));
    Ring::build(MURMUR3, node_rows, data_center, &[("ks".into(), Replication::parse(&options))].into())
}

#[test]
fn literals_hash_to_the_tokens_that_cassandra_gives() {
    let ring = Ring::build(MURMUR3, &[], "east", &BTreeMap::new());
    let mut checked = 0;
    for record in records(include_str!("cassandra-tokens.txt")) {
        let columns: Vec<_> = ["a", "b"].into_iter().zip(record[0].split(' ')).collect();
        let key = key(&format!("INSERT INTO t (a, b) VALUES ({})", record[1]), &columns, &Positional(&[]));
        assert_eq!(key.and_then(|key| ring.token(&key)), Some(Token(record[2].parse().unwrap())), "{record:?}");
        checked += 1;
    }
    assert!(checked > 100);
}

#[test]
fn replicas_match_cassandras_on_uneven_racks() {
    let (nodes, keyspaces): (Vec<_>, Vec<_>) =
        records(include_str!("cassandra-replicas.txt")).partition(|record| record[0] == "node");
    let node_rows: Vec<_> = nodes.iter().map(|node| node_row(node[1], node[2], node[3])).collect();
    assert_eq!(keyspaces.len(), 9);
    for keyspace in keyspaces {
        for data_center in ["east", "west"] {
            let ring = ring(&node_rows, data_center, keyspace[1], keyspace[2]);
            for (end, digits) in (10..).step_by(10).zip(keyspace[3].split(' ')) {
                let nodes = digits.bytes().map(|digit| u16::from(digit - b'0'));
                let expected: Vec<_> =
                    nodes.filter(|n| node_rows[usize::from(*n)].data_center == data_center).collect();
                for token in [end - 9, end] {
                    let found = ring.replicas("ks", Token(token));
                    assert_eq!(found, expected, "{} {} in {data_center} at {token}", keyspace[1], keyspace[2]);
                }
            }
        }
    }
}

#[test]
fn what_cannot_be_placed_has_no_replicas() {
    let node_rows = [node_row("east", "a", "-5 junk"), node_row("east", "b", "5"), node_row("east", "c", "")];
    let replicas = |dc, class, factor| ring(&node_rows, dc, class, factor).replicas("ks", Token(6)).to_vec();
    assert_eq!(replicas("east", "NetworkTopologyStrategy", "99999999999"), [0, 1]);
    assert_eq!(replicas("east", "NetworkTopologyStrategy", "2/1"), [0]);
    for factor in ["0", "1/2", "many", "-1"] {
        assert!(replicas("east", "NetworkTopologyStrategy", factor).is_empty());
        assert!(replicas("east", "SimpleStrategy", factor).is_empty());
    }
    assert!(replicas("east", "LocalStrategy", "1").is_empty());
    assert!(replicas("north", "NetworkTopologyStrategy", "1").is_empty());
    assert!(ring(&node_rows, "east", "SimpleStrategy", "1").replicas("other", Token(0)).is_empty());
    assert!(ring(&[], "east", "SimpleStrategy", "1").replicas("ks", Token(0)).is_empty());
    assert_eq!(Ring::build("RandomPartitioner", &node_rows, "east", &BTreeMap::new()).token(b"a"), None);
}

/// Placement the slow way: a whole walk of the ring for one token.
fn walk(node_rows: &[NodeRow], token: i64, by_rack: bool, factor: usize) -> Vec<u16> {
    let tokens_of = |node: u16| node_rows[usize::from(node)].tokens.iter().map(move |t| (t.parse().unwrap(), node));
    let mut ring: Vec<(i64, u16)> = (0..node_rows.len() as u16).flat_map(tokens_of).collect();
    let place = |node: u16| &node_rows[usize::from(node)];
    ring.retain(|(_, node)| !by_rack || place(*node).data_center == "east");
    ring.sort_by_key(|(end, _)| (*end < token, *end));
    let racks: BTreeSet<_> = ring.iter().map(|(_, node)| &place(*node).rack).collect();
    let mut chosen = Vec::new();
    for (_, node) in ring {
        let used: BTreeSet<_> = chosen.iter().map(|node| &place(*node).rack).collect();
        let may_repeat = chosen.len() - used.len() < factor.saturating_sub(racks.len());
        if chosen.len() < factor
            && !chosen.contains(&node)
            && (!by_rack || may_repeat || !used.contains(&place(node).rack))
        {
            chosen.push(node);
        }
    }
    chosen
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_table_agrees_with_a_whole_walk(
        places in prop::collection::vec((prop::bool::weighted(0.7), 0..4_u8), 1..12),
        owners in prop::collection::btree_map(-40..40_i64, any::<prop::sample::Index>(), 1..40),
        by_rack in any::<bool>(),
        full in 0..7_usize,
        transient in 0..2_usize,
    ) {
        let place = |(east, rack): &(bool, u8)| node_row(if *east { "east" } else { "west" }, &rack.to_string(), "");
        let mut node_rows: Vec<_> = places.iter().map(place).collect();
        for (token, owner) in owners {
            owner.get_mut(&mut node_rows).tokens.push(token.to_string());
        }
        let class = if by_rack { "NetworkTopologyStrategy" } else { "SimpleStrategy" };
        let ring = ring(&node_rows, "east", class, &format!("{}/{transient}", full + transient));
        for token in (-41..41).chain([i64::MIN, i64::MAX]) {
            let mut expected = walk(&node_rows, token, by_rack, full + transient);
            expected.truncate(full);
            expected.retain(|node| places[usize::from(*node)].0);
            prop_assert_eq!(ring.replicas("ks", Token(token)), expected);
        }
    }
}

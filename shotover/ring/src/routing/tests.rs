use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::ring::Token;
use super::{Member, Replication, Ring};
use shotover_cql::test_support::{Positional, key, seeded};

const MURMUR3: &str = "org.apache.cassandra.dht.Murmur3Partitioner";

fn records(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(" | ").collect())
}

fn member(data_center: &str, rack: &str, tokens: &str) -> Member {
    let tokens = tokens.split_whitespace().map(String::from).collect();
    Member { data_center: data_center.into(), rack: rack.into(), tokens }
}

/// A ring with the one keyspace `ks`, which has the same factor wherever one can be given.
fn ring(members: &[Member], data_center: &str, class: &str, factor: &str) -> Ring {
    let mut options = BTreeMap::from(["replication_factor", "east", "west"].map(|key| (key.into(), factor.into())));
    options.insert("class".into(), format!("org.apache.cassandra.locator.{class}"));
    Ring::build(MURMUR3, members, data_center, &[("ks".into(), Replication::parse(&options))].into())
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
    let members: Vec<_> = nodes.iter().map(|node| member(node[1], node[2], node[3])).collect();
    assert_eq!(keyspaces.len(), 9);
    for keyspace in keyspaces {
        for data_center in ["east", "west"] {
            let ring = ring(&members, data_center, keyspace[1], keyspace[2]);
            for (end, digits) in (10..).step_by(10).zip(keyspace[3].split(' ')) {
                let nodes = digits.bytes().map(|digit| u16::from(digit - b'0'));
                let expected: Vec<_> = nodes.filter(|n| members[usize::from(*n)].data_center == data_center).collect();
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
    let members = [member("east", "a", "-5 junk"), member("east", "b", "5"), member("east", "c", "")];
    let replicas = |dc, class, factor| ring(&members, dc, class, factor).replicas("ks", Token(6)).to_vec();
    assert_eq!(replicas("east", "NetworkTopologyStrategy", "99999999999"), [0, 1]);
    assert_eq!(replicas("east", "NetworkTopologyStrategy", "2/1"), [0]);
    for factor in ["0", "1/2", "many", "-1"] {
        assert!(replicas("east", "NetworkTopologyStrategy", factor).is_empty());
        assert!(replicas("east", "SimpleStrategy", factor).is_empty());
    }
    assert!(replicas("east", "LocalStrategy", "1").is_empty());
    assert!(replicas("north", "NetworkTopologyStrategy", "1").is_empty());
    assert!(ring(&members, "east", "SimpleStrategy", "1").replicas("other", Token(0)).is_empty());
    assert!(ring(&[], "east", "SimpleStrategy", "1").replicas("ks", Token(0)).is_empty());
    assert_eq!(Ring::build("RandomPartitioner", &members, "east", &BTreeMap::new()).token(b"a"), None);
}

/// Placement the slow way: a whole walk of the ring for one token.
fn walk(members: &[Member], token: i64, by_rack: bool, factor: usize) -> Vec<u16> {
    let tokens_of = |node: u16| members[usize::from(node)].tokens.iter().map(move |t| (t.parse().unwrap(), node));
    let mut ring: Vec<(i64, u16)> = (0..members.len() as u16).flat_map(tokens_of).collect();
    let site = |node: u16| &members[usize::from(node)];
    ring.retain(|(_, node)| !by_rack || site(*node).data_center == "east");
    ring.sort_by_key(|(end, _)| (*end < token, *end));
    let racks: BTreeSet<_> = ring.iter().map(|(_, node)| &site(*node).rack).collect();
    let mut chosen = Vec::new();
    for (_, node) in ring {
        let used: BTreeSet<_> = chosen.iter().map(|node| &site(*node).rack).collect();
        let may_repeat = chosen.len() - used.len() < factor.saturating_sub(racks.len());
        if chosen.len() < factor
            && !chosen.contains(&node)
            && (!by_rack || may_repeat || !used.contains(&site(node).rack))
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
        sites in prop::collection::vec((prop::bool::weighted(0.7), 0..4_u8), 1..12),
        owners in prop::collection::btree_map(-40..40_i64, any::<prop::sample::Index>(), 1..40),
        by_rack in any::<bool>(),
        full in 0..7_usize,
        transient in 0..2_usize,
    ) {
        let site = |(east, rack): &(bool, u8)| member(if *east { "east" } else { "west" }, &rack.to_string(), "");
        let mut members: Vec<_> = sites.iter().map(site).collect();
        for (token, owner) in owners {
            owner.get_mut(&mut members).tokens.push(token.to_string());
        }
        let class = if by_rack { "NetworkTopologyStrategy" } else { "SimpleStrategy" };
        let ring = ring(&members, "east", class, &format!("{}/{transient}", full + transient));
        for token in (-41..41).chain([i64::MIN, i64::MAX]) {
            let mut expected = walk(&members, token, by_rack, full + transient);
            expected.truncate(full);
            expected.retain(|node| sites[usize::from(*node)].0);
            prop_assert_eq!(ring.replicas("ks", Token(token)), expected);
        }
    }
}

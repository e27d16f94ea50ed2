use std::collections::BTreeSet;

use proptest::prelude::*;
use uuid::Uuid;

use super::*;
use crate::routing::NodeRow;
use shotover_cql::protocol::table::{Column, Table};
use shotover_cql::test_support::{Named, Positional, seeded, token_soup};
use shotover_cql::text::Bound;

const NODE_ADDRESS: [u8; 4] = [192, 0, 2, 77];

/// A node's table, with its address in every cell that could hold one.
fn node_table(columns: &str) -> Table {
    let (columns, row) = columns
        .split(' ')
        .map(|name| {
            let (data_type, value): (&[u8], &[u8]) = match name {
                "key" => (wire::TEXT, b"local"),
                "cluster_name" => (wire::TEXT, b"a \"test\""),
                "rack" | "release_version" => (wire::TEXT, b"real"),
                "schema_version" | "host_id" => (wire::UUID, &[0x11; 16]),
                "peer_port" | "native_port" => (wire::INT, &[0; 4]),
                "tokens" => (&[0, 0x22, 0, 0x0d], &[0; 4]),
                _ => (wire::INET, &NODE_ADDRESS),
            };
            (Column { name: name.into(), data_type: data_type.into() }, Some(value.to_vec()))
        })
        .unzip();
    Table { columns, rows: vec![row], ..Table::default() }
}

fn node_row(rack: &str, tokens: &[i64]) -> NodeRow {
    NodeRow { data_center: "dc".into(), rack: rack.into(), tokens: tokens.iter().map(i64::to_string).collect() }
}

fn proxy(number: u8, rack: &str) -> Proxy {
    let (address, host_id) = (([127, 0, 0, number], 9043).into(), Uuid::from_u128(number.into()));
    Proxy { address, data_center: "dc".into(), rack: rack.into(), host_id }
}

fn facade(has_peers_v2: bool) -> Facade {
    let local = node_table(
        "key broadcast_address cluster_name host_id listen_address novel rack release_version rpc_address schema_version tokens",
    );
    let peers = node_table("peer novel preferred_ip rack rpc_address schema_version tokens");
    let peers_v2 = node_table("peer peer_port native_address native_port preferred_ip");
    let node_rows = [node_row("a", &[9, 10]), node_row("b", &[20]), node_row("c", &[30])];
    let proxies = [proxy(3, "c"), proxy(1, "a"), proxy(2, "b")];
    Facade::build(&local, &peers, has_peers_v2.then_some(&peers_v2), &node_rows, "4.1.0", &proxies, 1)
}

fn answer(text: &str, values: &impl Bound) -> Answer {
    let table = SystemTable::named("system", &shotover_cql::text::Outline::of(text).table(text).unwrap()).unwrap();
    facade(true).select(table, text, values)
}

fn rows_with(text: &str, values: &impl Bound) -> String {
    let Answer::Rows(table) = answer(text, values) else { panic!("{text}: {:?}", answer(text, values)) };
    table.rows.iter().map(|row| json::row(&table.columns, row)).collect()
}

fn rows(text: &str) -> String {
    rows_with(text, &Positional(&[]))
}

#[test]
fn rows_describe_proxies_and_unknown_columns_are_null() {
    let schema = r#""schema_version": "11111111-1111-1111-1111-111111111111""#;
    assert_eq!(
        rows("SELECT * FROM system.local WHERE key='local'"),
        format!(
            r#"{{"key": "local", "broadcast_address": "127.0.0.1", "cluster_name": "a \"test\"", {}, {}, {schema}, "tokens": ["10", "9"]}}"#,
            r#""host_id": "00000000-0000-0000-0000-000000000001", "listen_address": "127.0.0.1", "novel": null"#,
            r#""rack": "a", "release_version": "4.1.0", "rpc_address": "127.0.0.1""#,
        )
    );
    assert_eq!(
        rows("select * from peers limit 1;"),
        format!(
            r#"{{"peer": "127.0.0.2", "novel": null, "preferred_ip": null, "rack": "b", "rpc_address": "127.0.0.2", {schema}, "tokens": ["20"]}}"#
        )
    );
    assert_eq!(
        rows("SELECT native_address, native_port FROM system.peers_v2"),
        r#"{"native_address": "127.0.0.2", "native_port": 9043}{"native_address": "127.0.0.3", "native_port": 9043}"#
    );
}

#[test]
fn selectors_are_named_as_a_node_names_them() {
    assert_eq!(rows("SELECT RACK, rack, rack AS r FROM local"), r#"{"rack": "a", "rack": "a", "r": "a"}"#);
    assert_eq!(
        rows("SELECT count(*), COUNT(1), count(novel), rack, toJson(rack) FROM peers LIMIT 1"),
        r#"{"count": 2, "count": 2, "system.count(novel)": 0, "rack": "b", "system.tojson(rack)": "\"b\""}"#
    );
    assert_eq!(rows("SELECT count(*), peer FROM peers WHERE peer IN ()"), r#"{"count": 0, "peer": null}"#);
    assert_eq!(rows("SELECT DISTINCT key FROM local"), r#"{"key": "local"}"#);

    let Answer::Rows(table) = answer("SELECT JSON rack AS \"R\", count(*) FROM local", &Positional(&[])) else {
        panic!()
    };
    assert_eq!(table.columns, [Column { name: "[json]".into(), data_type: wire::TEXT.into() }]);
    assert_eq!(table.rows, [[Some(br#"{"\"R\"": "a", "count": 1}"#.to_vec())]]);
}

#[test]
fn where_takes_literal_positional_and_named_values() {
    let (third, address, port) = (r#"{"peer": "127.0.0.3"}"#, &[127, 0, 0, 3][..], &9043_i32.to_be_bytes()[..]);
    assert_eq!(rows("SELECT peer FROM peers WHERE peer = '127.0.0.3'"), third);
    assert_eq!(rows("SELECT peer FROM peers WHERE rack IN ('c', 'd') ALLOW FILTERING"), third);
    assert_eq!(rows("SELECT peer FROM peers WHERE peer = '192.0.2.77'"), "");
    assert_eq!(rows("SELECT key FROM local WHERE key = 'other'"), "");
    let text = "SELECT peer FROM peers_v2 WHERE peer = :address and peer_port = :port";
    assert_eq!(rows_with(text, &Named(&[("port", port), ("address", address)])), third);
    assert_eq!(rows_with(text, &Positional(&[address, port])), third);
    let list = [&[0, 0, 0, 1, 0, 0, 0, 4], address].concat();
    assert_eq!(rows_with("SELECT peer FROM peers WHERE peer IN ? LIMIT ?", &Positional(&[&list, port])), third);
}

#[test]
fn refuses_what_is_wrong_or_might_show_a_node() {
    for (text, reason) in [
        ("SELECT dse_version FROM local", "Undefined column name dse_version in table system.local"),
        ("SELECT json FROM local", "Undefined column name json in"),
        ("SELECT * FROM peers WHERE \"Foo\" = 1", "Undefined column name \"Foo\" in table system.peers"),
        ("SELECT * FROM peers WHERE rack = 'b'", "use ALLOW FILTERING"),
        ("SELECT * FROM peers_v2 WHERE peer_port = 1", "use ALLOW FILTERING"),
        ("SELECT * FROM peers WHERE peer = ?", "Invalid null value"),
        ("SELECT * FROM peers LIMIT 0", "LIMIT must be strictly positive"),
        ("SELECT DISTINCT rack FROM peers", "(not rack)"),
        ("SELECT now() FROM peers", "cannot evaluate"),
        ("SELECT blobAsText(inetAsBlob(\"rpc_address\")) FROM local", "cannot evaluate"),
        ("SELECT cast(NOVEL AS text) FROM local", "cannot evaluate"),
        ("SELECT JSON * FROM local PER PARTITION LIMIT 1", "cannot evaluate"),
        ("SELECT now() FROM local WHERE rpc_address > '1.1.1.1' ALLOW FILTERING", "cannot evaluate"),
    ] {
        let answer = answer(text, &Positional(&[]));
        assert!(matches!(&answer, Answer::Refused(message) if message.contains(reason)), "{text}: {answer:?}");
    }
}

#[test]
fn asks_a_node_for_what_is_not_rewritten() {
    for text in ["SELECT now() FROM local", "SELECT count(*), writetime(cluster_name) FROM local WHERE key = 'local'"] {
        assert_eq!(answer(text, &Positional(&[])), Answer::AskNode, "{text}");
    }
}

#[test]
fn peers_v2_is_missing_where_the_control_node_lacks_it() {
    let answer = facade(false).select(SystemTable::PeersV2, "SELECT * FROM peers_v2", &Positional(&[]));
    assert_eq!(answer, Answer::Refused("unconfigured table peers_v2".into()));
}

#[test]
fn recognises_the_schema_agreement_poll() {
    assert!(polls_schema_version("select \"schema_version\" from system.local where key='local';"));
    assert!(!polls_schema_version("SELECT schema_version, rack FROM system.local"));
    assert!(polls_schema_version("SELECT schema_version, host_id FROM system.local WHERE key='local'"));
    assert!(!polls_schema_version("SELECT host_id FROM system.local"));
    assert!(!polls_schema_version("SELECT * FROM system.local"));
}

#[test]
fn a_rack_without_a_proxy_goes_to_the_next_on_the_ring() {
    let node_rows = [node_row("a", &[10, 40]), node_row("b", &[30]), node_row("c", &[20, 35, 50])];
    assert_eq!(
        tokens::deal(&node_rows, &[proxy(1, "a"), proxy(2, "b")]),
        [vec!["50", "40", "35", "10"], vec!["30", "20"]]
    );
}

#[test]
fn proxies_of_one_rack_split_its_only_range() {
    let node_rows = [node_row("a", &[10]), node_row("b", &[30])];
    assert_eq!(tokens::deal(&node_rows, &[proxy(1, "a"), proxy(2, "b"), proxy(3, "b")]), [["10"], ["20"], ["30"]]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn siblings_agree_on_distinct_tokens_that_cover_the_ring(
        owners in prop::collection::btree_map(prop_oneof![-5..5_i64, any::<i64>()], 0..3_u8, 0..12),
        racks in prop::collection::vec(0..4_u8, 1..6),
    ) {
        let mut node_rows: Vec<_> = owners.iter().map(|(token, rack)| node_row(&rack.to_string(), &[*token])).collect();
        let mut proxies: Vec<_> = racks.iter().zip(1..).map(|(rack, number)| proxy(number, &rack.to_string())).collect();
        let dealt = tokens::deal(&node_rows, &proxies);
        prop_assert!(dealt.iter().all(|tokens| !tokens.is_empty()));
        let distinct: BTreeSet<i64> = dealt.iter().flatten().map(|token| token.parse().unwrap()).collect();
        prop_assert_eq!(distinct.len(), dealt.iter().flatten().count());
        for (token, rack) in &owners {
            let owner = dealt.iter().position(|tokens| tokens.contains(&token.to_string())).unwrap();
            prop_assert!(racks[owner] == *rack || !racks.contains(rack));
        }
        node_rows.reverse();
        proxies.reverse();
        prop_assert!(tokens::deal(&node_rows, &proxies).iter().rev().eq(&dealt));
    }

    #[test]
    fn no_text_sends_a_peers_query_to_a_node(selectors in token_soup(), rest in token_soup()) {
        for text in [format!("SELECT {selectors} FROM peers"), format!("SELECT * FROM peers {rest}")] {
            prop_assert_ne!(facade(true).select(SystemTable::Peers, &text, &Positional(&[b"1"])), Answer::AskNode);
        }
    }
}

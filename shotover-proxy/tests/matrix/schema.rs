//! The tables that the tests share, and a way to change the schema past the proxy.

use std::collections::BTreeSet;

use test_helpers::cluster::Version;
use test_helpers::wait;
use test_helpers::wire::Client;

/// A column of `matrix.typed`: its name, its type, and the literal in the row `original`.
pub type Sample = (&'static str, &'static str, &'static str);

pub const NATIVE: &[Sample] = &[
    ("an_ascii", "ascii", "'plain'"),
    ("a_bigint", "bigint", "-9007199254740993"),
    ("a_blob", "blob", "0x00ff80fe"),
    ("a_boolean", "boolean", "true"),
    ("a_double", "double", "6.02214076e23"),
    ("a_float", "float", "-1.5"),
    ("an_inet", "inet", "'2001:db8::7'"),
    ("an_int", "int", "-2147483648"),
    ("a_text", "text", "'naïve 日本語 🦀'"),
    ("a_timestamp", "timestamp", "'2024-02-29 12:34:56.500Z'"),
    ("a_timeuuid", "timeuuid", "d2177dd0-eaa2-11de-a572-001b779c76e3"),
    ("a_uuid", "uuid", "7c9e6679-7425-40de-944b-e07fc1f90ae7"),
];
pub const SINCE_V4: &[Sample] = &[
    ("a_date", "date", "'2024-02-29'"),
    ("a_smallint", "smallint", "-32768"),
    ("a_time", "time", "'23:59:58.123456000'"),
    ("a_tinyint", "tinyint", "-128"),
];
pub const BIG_NUMBERS: &[Sample] =
    &[("a_decimal", "decimal", "-12345678901234567890.125"), ("a_varint", "varint", "-123456789012345678901234567890")];
pub const DURATION: &[Sample] = &[("a_duration", "duration", "1y2mo3d4h5m6s7ms")];
pub const COLLECTIONS: &[Sample] = &[
    ("a_list", "list<int>", "[3, 1, 3]"),
    ("a_set", "set<text>", "{'a', 'b'}"),
    ("a_map", "map<text, int>", "{'one': 1, 'two': 2}"),
    ("nested", "map<text, frozen<list<int>>>", "{'odd': [1, 3], 'even': [2]}"),
];
pub const TUPLES: &[Sample] = &[("a_tuple", "tuple<int, text, boolean>", "(7, 'seven', true)")];
pub const USER_TYPES: &[Sample] = &[
    ("home", "frozen<address>", "{street: 'High', number: 12}"),
    ("former_homes", "list<frozen<address>>", "[{street: 'Low', number: 1}, {street: 'Mill', number: 2}]"),
];
pub const VECTORS: &[Sample] = &[("a_vector", "vector<float, 3>", "[0.5, -1.0, 2.25]")];

/// With one replica, a request that reaches a node that lacks a table or a statement cannot hide.
pub async fn create(node: &mut Client, version: Version) {
    let vectors = if version >= Version::V5_0 { VECTORS } else { &[] };
    let samples = [NATIVE, SINCE_V4, BIG_NUMBERS, DURATION, COLLECTIONS, TUPLES, USER_TYPES, vectors].concat();
    let columns = join(&samples, |(name, kind, _)| format!("{name} {kind}"));
    for cql in [
        "CREATE KEYSPACE matrix WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}",
        "CREATE TYPE matrix.address (street text, number int)",
        "CREATE TABLE matrix.items (owner text, id int, value text, PRIMARY KEY (owner, id))",
        "CREATE TABLE matrix.counters (owner text PRIMARY KEY, count counter)",
        "CREATE TABLE matrix.growing (id int PRIMARY KEY)",
        &format!("CREATE TABLE matrix.typed (owner text PRIMARY KEY, {columns})"),
        "CREATE KEYSPACE no_quorum WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 7}",
        "CREATE TABLE no_quorum.items (id int PRIMARY KEY)",
    ] {
        run(node, cql).await;
    }
    await_agreement(node).await;

    let values = join(&samples, |(name, _, literal)| format!("{name} = {literal}"));
    run(node, &format!("UPDATE matrix.typed SET {values} WHERE owner = 'original'")).await;
    run(node, "UPDATE matrix.counters SET count = count + 5000000000 WHERE owner = 'original'").await;
}

pub fn join(samples: &[Sample], item: impl Fn(&Sample) -> String) -> String {
    samples.iter().map(item).collect::<Vec<_>>().join(", ")
}

/// Returns once every node has the change.
pub async fn change(node: &mut Client, cql: &str) {
    run(node, cql).await;
    await_agreement(node).await;
}

pub async fn run(client: &mut Client, cql: &str) {
    if let Err(error) = client.call(cql).await.and_then(|reply| reply.ok()) {
        panic!("{cql}: {error:#}");
    }
}

async fn await_agreement(node: &mut Client) {
    wait::until("schema agreement", async || {
        let mut versions = BTreeSet::new();
        for table in ["local", "peers"] {
            let reply = node.call(format!("SELECT schema_version FROM system.{table}")).await.unwrap();
            versions.extend(reply.rows().unwrap().column::<Vec<u8>>("schema_version").unwrap());
        }
        versions.len() == 1
    })
    .await;
}

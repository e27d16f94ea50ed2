//! Data of every shape: copied with its times, compared, spoiled and repaired.

use crate::rig::{Rig, all_rows, connect, ends_with, fill, keyspace, run, run_all};
use test_helpers::cluster::ClusterSpec;

const SCHEMA: [&str; 7] = [
    "CREATE TYPE d.point (x int, y int)",
    "CREATE TYPE d.area (corner frozen<point>, \"Name\" text)",
    "CREATE TABLE d.every (a text, b int, c timeuuid, s int STATIC, ss set<int> STATIC, \"Odd name\" blob, n decimal, \
     span duration, pair tuple<int, text>, fixed frozen<map<int, text>>, tags set<text>, notes map<text, int>, \
     items list<text>, area area, PRIMARY KEY ((a, b), c))",
    "CREATE TABLE d.wide (k int, x int, y text, s int STATIC, v int, PRIMARY KEY (k, x, y)) WITH CLUSTERING ORDER BY (x DESC, y ASC)",
    "CREATE TABLE d.keys (k int, c int, PRIMARY KEY (k, c))",
    "CREATE TABLE d.expiring (k int PRIMARY KEY, v int, w int) WITH default_time_to_live = 90000",
    "CREATE TABLE d.counts (k int, c int, total counter STATIC, n counter, m counter, PRIMARY KEY (k, c))",
];
const C: &str = "d2177dd0-eaa2-11de-a572-001b779c76e3";

async fn create_and_fill(rig: &Rig) {
    run_all(&rig.old, [keyspace(&rig.old, "d").as_str()].into_iter().chain(SCHEMA)).await;
    let every = (0..40).flat_map(|b| {
        let (key, time) = (format!("a = 'a' AND b = {b} AND c = {C}"), 1000 + b);
        [
            format!(
                "INSERT INTO d.every (a, b, c, s, ss, \"Odd name\", n, span, pair, fixed, tags, notes, items, area) VALUES \
                 ('a', {b}, {C}, 1, {{1, 2}}, 0x, 1.50, 1h, (1, null), {{}}, {{'', 'x'}}, {{'k': 1}}, ['b', 'a', 'b'], \
                 {{corner: {{x: 1}}}}) USING TIMESTAMP {time}"
            ),
            format!("UPDATE d.every USING TIMESTAMP 5000 AND TTL 50000 SET n = 2, notes['later'] = 2, area.\"Name\" = 'n' WHERE {key}"),
            format!("UPDATE d.every USING TIMESTAMP 6000 SET items = items + ['c'] WHERE {key}"),
            format!("INSERT INTO d.every (a, b, s) VALUES ('only static', {b}, 2)"),
            format!("INSERT INTO d.keys (k, c) VALUES ({}, {b})", b % 3),
            format!("INSERT INTO d.expiring (k, v) VALUES ({b}, 1) USING TTL {}", 1000 * b),
            format!("UPDATE d.counts SET n = n - {b}, total = total + 1 WHERE k = {} AND c = {b}", b % 2),
        ]
    });
    // One value of `x` has more rows than any page.
    let wide = (0..6000).map(|n| {
        format!("INSERT INTO d.wide (k, x, y, s, v) VALUES ({}, {}, 'y{n}', 1, {n})", n / 5500, (n / 7).min(400))
    });
    // Each collection is too large for one statement of a copy.
    let large = (0..20).map(|part| {
        let elements = Vec::from_iter((0..500).map(|n| format!("'{part} {n}'"))).join(", ");
        format!("UPDATE d.every SET tags = tags + {{{elements}}}, items = items + [{elements}] WHERE a = 'a' AND b = 39 AND c = {C}")
    });
    fill(&rig.old, every.chain(wide).chain(large)).await;
}

async fn assert_equal(rig: &Rig) {
    for (table, rows) in [("every", 80), ("wide", 6000), ("keys", 40), ("expiring", 40), ("counts", 40)] {
        assert_eq!(rig.assert_same(&format!("SELECT * FROM d.{table}")).await, rows, "{table}");
    }
}

/// To the nearest thousand seconds, so that the time which a test takes cannot show.
async fn assert_same_ttls(rig: &Rig, query: &str) {
    let rounded = async |cluster| {
        let ttls = all_rows(cluster, query).await.concat();
        Vec::from_iter(ttls.iter().map(|ttl| ttl.get::<Option<i32>>().unwrap().map(|ttl| (ttl + 500) / 1000)))
    };
    assert_eq!(rounded(&rig.old).await, rounded(&rig.new).await, "{query}");
}

#[tokio::test]
async fn it_is_copied_with_its_times_and_every_difference_is_found_and_repaired() {
    let rig = Rig::shared(1).await;
    create_and_fill(&rig).await;
    let _proxy = rig.proxy(0).start().await;
    rig.fails("migrate copy", "lacks keyspace d").await;
    rig.succeeds("migrate check --apply", "Nothing to fix").await;
    rig.fails("migrate verify --table wide", "6002 missing").await;
    let output = rig.succeeds("migrate copy --keyspace d", "d.wide: copied 6000 rows").await;
    assert!(output.contains("cannot tell the write times and TTLs of area, items, notes, ss, tags in d.every"));
    rig.succeeds("migrate copy --restart --table every --table d.counts", "d.counts: copied 40 rows").await;
    assert_equal(&rig).await;
    rig.assert_same("SELECT writetime(s), writetime(\"Odd name\"), writetime(n), writetime(fixed) FROM d.every").await;
    rig.assert_same("SELECT writetime(s), writetime(v) FROM d.wide").await;
    assert_same_ttls(&rig, "SELECT ttl(n), ttl(span) FROM d.every").await;
    assert_same_ttls(&rig, "SELECT ttl(v) FROM d.expiring").await;
    rig.succeeds("migrate verify", "The clusters are equal").await;

    let every = |change: &str, b| format!("UPDATE d.every SET {change} WHERE a = 'a' AND b = {b} AND c = {C}");
    let changes = [
        "n = 3",
        "span = null",
        "tags = tags + {'stray'}",
        "tags = null",
        "notes['k'] = 9",
        "area.corner = null",
        "items = items + ['d']",
        "items = ['c']",
    ];
    let spoiling = [
        "DELETE FROM d.every WHERE a = 'a' AND b = 20",
        "INSERT INTO d.every (a, b, ss) VALUES ('stray', 0, {1})",
        "DELETE FROM d.wide WHERE k = 0 AND x > 100 AND x < 300",
        "UPDATE d.wide SET v = -1 WHERE k = 0 AND x = 400 AND y = 'y5000'",
        "UPDATE d.wide SET s = 2 WHERE k = 0",
        "DELETE FROM d.keys WHERE k = 0 AND c = 0",
        "INSERT INTO d.keys (k, c) VALUES (9, 9)",
        "UPDATE d.expiring USING TTL 0 SET v = 1 WHERE k = 5",
        "UPDATE d.expiring SET w = 1 WHERE k = 6",
        "UPDATE d.counts SET n = n + 1, m = m + 0, total = total - 5 WHERE k = 1 AND c = 1",
    ];
    run_all(
        &rig.new,
        changes.into_iter().zip(0..).map(|(change, b)| every(change, b)).chain(spoiling.map(String::from)),
    )
    .await;
    fill(&rig.new, (0..2500).map(|n| format!("INSERT INTO d.wide (k, x, y, v) VALUES (1, {}, 'stray', 0)", 1000 + n)))
        .await;
    let output = rig.fails("migrate verify", "differ in d.counts, d.every, d.expiring, d.keys, d.wide").await;
    let token = all_rows(&rig.new, "SELECT token(k) FROM d.keys WHERE k = 9").await[0][0].get::<i64>().unwrap();
    for finding in ["2 missing", "8 different", "1393 missing", "2500 extra", &format!("1 extra (tokens {token})")] {
        assert!(output.contains(finding), "{finding}");
    }
    rig.succeeds("migrate status", "unequal").await;
    rig.fails("migrate switch new", "no verify of d.counts has passed").await;
    rig.succeeds("migrate verify --repair", "The clusters are equal").await;
    assert_equal(&rig).await;
    assert_same_ttls(&rig, "SELECT ttl(v) FROM d.expiring").await;
    rig.succeeds("migrate verify", "The clusters are equal").await;

    run_all(&rig.new, ["DROP TABLE d.keys"]).await;
    rig.succeeds("migrate check --apply", "Nothing to fix").await;
    rig.fails("migrate switch new", "no verify of d.keys has passed").await;
    rig.succeeds("migrate copy", "d.keys: copied 40 rows").await;
}

#[tokio::test]
async fn lists_and_counters_are_copied_once_however_unevenly_their_rows_lie() {
    let rig = Rig::shared(1).await;
    let tables = [
        "CREATE TABLE d.lists (k int, c int, items list<int>, PRIMARY KEY (k, c))",
        "CREATE TABLE d.sums (k int, c int, n counter, PRIMARY KEY (k, c))",
    ];
    for cluster in [&rig.old, &rig.new] {
        run_all(cluster, [keyspace(cluster, "d").as_str()].into_iter().chain(tables)).await;
    }
    // Four partitions of 300 rows lie among 1,200 of one row.
    let writes = (0..2400).flat_map(|c| {
        let key = format!("k = {} AND c = {c}", if c < 1200 { c / 300 } else { c });
        [
            format!("UPDATE d.lists SET items = items + [{c}, 0] WHERE {key}"),
            format!("UPDATE d.sums SET n = n + {c} WHERE {key}"),
        ]
    });
    fill(&rig.old, writes).await;
    let _proxy = rig.proxy(0).start().await;
    let output = rig.succeeds("migrate copy", "The copy is complete").await;
    for table in ["d.lists", "d.sums"] {
        assert!(output.contains(&format!("{table}: copied 2400 rows")), "{output}");
        assert_eq!(rig.assert_same(&format!("SELECT * FROM {table}")).await, 2400);
    }
}

#[tokio::test]
async fn from_5_0_each_element_keeps_its_own_times_and_vectors_are_copied() {
    let spec = ClusterSpec::racks(&["rack1"]).login().setting("dynamic_data_masking_enabled", true.into());
    let rig = Rig::own(spec.clone(), spec, 1).await;
    create_and_fill(&rig).await;
    let vectors = [
        "CREATE TABLE d.near (k vector<int, 2> PRIMARY KEY, v vector<float, 2>)",
        "INSERT INTO d.near (k, v) VALUES ([1, 2], [0.5, 3])",
    ];
    run_all(&rig.old, vectors).await;
    run_all(
        &rig.old,
        [
            "CREATE INDEX ON d.near (v) USING 'sai'",
            "ALTER TABLE d.wide ALTER v MASKED WITH mask_replace(0)",
            "ALTER TABLE d.every ALTER a MASKED WITH mask_inner(1, null)",
        ],
    )
    .await;
    let _proxy = rig.proxy(0).start().await;
    rig.succeeds("migrate check --apply", "MASKED WITH system.mask_inner(1, null)").await;
    let output = rig.succeeds("migrate copy", "The copy is complete").await;
    assert!(!output.contains("in d.every"));
    assert_equal(&rig).await;
    assert_eq!(rig.assert_same("SELECT k, v, writetime(v) FROM d.near").await, 1);
    rig.assert_same(
        "SELECT writetime(ss), writetime(tags), writetime(notes), writetime(items), writetime(area) FROM d.every",
    )
    .await;
    assert_same_ttls(&rig, "SELECT ttl(notes['k']), ttl(notes['later']), ttl(area.\"Name\") FROM d.every").await;
    rig.succeeds("migrate verify", "The clusters are equal").await;

    run_all(
        &rig.old,
        ["CREATE ROLE copier WITH PASSWORD = 'copier' AND LOGIN = true", "GRANT SELECT ON ALL KEYSPACES TO copier"],
    )
    .await;
    rig.succeeds("migrate check --apply", "Nothing to fix").await;
    let masked = rig.proxy(0).env("SHOTOVER_USERNAME", "copier").env("SHOTOVER_PASSWORD", "copier");
    ends_with(masked.spawn_command("migrate copy --restart --table wide"), 1, "column v of d.wide is masked").await;
}

#[tokio::test]
async fn a_write_time_that_nothing_can_lower_is_no_difference_whichever_side_leads() {
    let rig = Rig::shared(1).await;
    for cluster in [&rig.old, &rig.new] {
        run_all(cluster, [&keyspace(cluster, "d"), "CREATE TABLE d.claims (k int PRIMARY KEY, v int)"]).await;
    }
    let write = |k, v, time| [format!("INSERT INTO d.claims (k, v) VALUES ({k}, {v}) USING TIMESTAMP {time}")];
    let proxy = rig.proxy(0).start().await;
    // Until a migration begins, the follower's copy of a conditional write can be the later one.
    let mut client = connect(proxy.address()).await;
    for k in 0..200 {
        run(&mut client, format!("INSERT INTO d.claims (k, v) VALUES ({k}, 0) IF NOT EXISTS")).await;
    }
    run_all(&rig.old, [write(-1, 0, 10), write(-2, 0, 20)].concat()).await;
    run_all(&rig.new, [write(-1, 0, 20), write(-2, 0, 10)].concat()).await;
    rig.fails("migrate verify", "different").await;
    rig.succeeds("migrate verify --repair", "The clusters are equal").await;
    rig.assert_same("SELECT writetime(v) FROM d.claims WHERE k = -2").await;

    for (side, follower, time) in [("new", &rig.old, 30), ("old", &rig.new, 40)] {
        rig.succeeds(&format!("migrate switch {side}"), "cluster leads").await;
        rig.succeeds("migrate verify", "The clusters are equal").await;
        run_all(follower, write(-2, 1, time)).await;
        rig.fails("migrate verify", "1 different").await;
        rig.succeeds("migrate verify --repair", "The clusters are equal").await;
    }
}

//! The rule for resending writes, against what a real node does with them.
//!
//! Each write is run once on one partition and twice on its twin. `SEED=n` gives other writes.

mod writes;

use crate::support::*;
use anyhow::{Context, Result};
use shotover::internals::idempotence::verdicts;
use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;
use test_helpers::cluster::Cluster;
use test_helpers::wire::{Client, Prepared, Reply, Request, Version, code};
use writes::{HAZARDS, Write};

const WRITES: i32 = 800;

/// The columns of every table but that of counters, with their types and the values that they start with.
const COLUMNS: [(&str, &str, &str); 14] = [
    ("note", "text STATIC", "'old'"),
    ("v", "text", "'old'"),
    ("i", "int", "1"),
    ("x", "double", "1.5"),
    ("t", "timestamp", "1"),
    ("d", "duration", "1s"),
    ("b", "blob", "0x01"),
    ("id", "timeuuid", "minTimeuuid(1)"),
    ("s", "set<int>", "{1, 2}"),
    ("m", "map<int, timestamp>", "{1: 1, 2: 2}"),
    ("u", "twin_type", "{a: 1, z: 1}"),
    ("f", "frozen<list<int>>", "[1]"),
    ("p", "tuple<int, timestamp>", "(1, 1)"),
    ("e", "vector<float, 2>", "[1.0, 2.0]"),
];
const LIST: (&str, &str, &str) = ("l", "list<int>", "[1, 2, 1]");

/// A table, with statements that take a partition's key.
struct Table {
    name: &'static str,
    /// Also takes a clustering key.
    fill: Prepared,
    /// Another client's write, which a second run must not undo.
    overwrite: Prepared,
    /// Every cell with its write time.
    read: Prepared,
}

async fn create_tables(cluster: &Cluster, client: &mut Client) -> Result<Vec<Table>> {
    let with_list = [&COLUMNS[..], &[LIST]].concat();
    let plain = [("twin_plain", &COLUMNS[..]), ("twin_audited", &COLUMNS), ("twin_lists", &with_list)];
    let list = |columns: &[(&str, &str, &str)], item: fn(&(&str, &str, &str)) -> String| {
        Vec::from_iter(columns.iter().map(item)).join(", ")
    };
    let create =
        |name: &str, columns: &str| format!("CREATE TABLE rf1.{name} (k int, c int, {columns}, PRIMARY KEY (k, c))");
    let mut schema = vec!["CREATE TYPE rf1.twin_type (a int, z timestamp)".into(), create("twin_counts", "n counter")];
    schema
        .extend(plain.map(|(name, columns)| create(name, &list(columns, |(name, kind, _)| format!("{name} {kind}")))));
    schema.push(format!("CREATE TRIGGER scribble ON rf1.twin_audited USING '{}'", cluster.install_trigger()));
    schema.push(
        "CREATE FUNCTION rf1.booleanAsBlob(a text) CALLED ON NULL INPUT RETURNS blob LANGUAGE java \
         AS 'return ByteBuffer.allocate(8).putDouble(0, Math.random());'"
            .into(),
    );
    define(cluster, schema).await?;

    let mut tables = vec![Table {
        name: "twin_counts",
        fill: client.prepare("UPDATE twin_counts SET n = n + 10 WHERE k = ? AND c = ?").await?,
        overwrite: client.prepare("UPDATE twin_counts SET n = n + 10 WHERE k = ? AND c = 2").await?,
        read: client.prepare("SELECT c, n FROM twin_counts WHERE k = ?").await?,
    }];
    for (name, columns) in plain {
        let (names, values) = (list(columns, |it| it.0.into()), list(columns, |it| it.2.into()));
        let times = list(columns, |(name, ..)| format!("writetime({name})"));
        // A TTL counts from each run, so only its size is compared.
        let read = format!("SELECT c, {names}, {times}, ttl(v) / 1000, ttl(t) / 1000 FROM {name} WHERE k = ?");
        let fill = format!("INSERT INTO {name} (k, c, {names}) VALUES (?, ?, {values}) USING TIMESTAMP 1000");
        let overwrite = format!("UPDATE {name} SET v = 'later', s = s + {{1}} WHERE k = ? AND c = 2");
        let [fill, overwrite, read] =
            [client.prepare(&fill).await?, client.prepare(&overwrite).await?, client.prepare(&read).await?];
        tables.push(Table { name, fill, overwrite, read });
    }
    Ok(tables)
}

async fn send_all(client: &mut Client, requests: &[Request]) -> Result<Vec<Reply>> {
    let mut replies = Vec::new();
    for some in requests.chunks(64) {
        replies.extend(client.pipeline(some.to_vec()).await?);
    }
    Ok(replies)
}

#[tokio::test]
async fn a_write_that_is_called_idempotent_leaves_the_same_cells_when_it_runs_twice() -> Result<()> {
    let seed = std::env::var("SEED").map_or(Ok(0), |seed| seed.parse())?;
    let cluster = exclusive().await;
    let mut client = Client::to(cluster.node(0).direct_address).version(Version::V4).keyspace("rf1").connect().await?;
    let tables = create_tables(&cluster, &mut client).await?;

    // A write is for the partition `key`, and its twin for `-key`.
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut writes, mut once, mut twice, mut texts) = (Vec::new(), Vec::new(), Vec::new(), BTreeMap::new());
    for key in 1..=WRITES {
        let seed = random.u64(..);
        let (write, twin) = (Write::new(seed, key), Write::new(seed, -key));
        once.push(write.request(&mut client, &mut texts).await.with_context(|| format!("{write:?}"))?);
        twice.push(twin.request(&mut client, &mut texts).await?);
        writes.push(write);
    }
    let partitions: Vec<(i32, &Table)> = (1..)
        .zip(&writes)
        .flat_map(|(key, write)| tables.iter().filter(|table| write.mentions(table.name)).map(move |it| (key, it)))
        .flat_map(|(key, table)| [(key, table), (-key, table)])
        .collect();

    let fills = partitions.iter().flat_map(|(key, table)| [1, 2].map(|row| table.fill.execute().values([*key, row])));
    run_all(&mut client, fills).await?;
    for requests in [&once, &twice] {
        for (write, reply) in writes.iter().zip(send_all(&mut client, requests).await?) {
            reply.ok().with_context(|| format!("{write:?}"))?;
        }
    }
    let now = UNIX_EPOCH.elapsed()?.as_micros() as i64;
    run_all(&mut client, partitions.iter().map(|(key, table)| table.overwrite.execute().value(*key).timestamp(now)))
        .await?;
    for (write, reply) in writes.iter().zip(send_all(&mut client, &twice).await?) {
        // The first run may have removed the element that a list's index stood for.
        assert!(
            reply.error_code().is_none_or(|code| code == code::INVALID && write.hazards.contains("list")),
            "{reply:?}"
        );
    }
    let reads = Vec::from_iter(partitions.iter().map(|(key, table)| table.read.execute().value(*key)));
    let mut cells = BTreeMap::<i32, BTreeSet<String>>::new();
    for ((key, table), reply) in partitions.iter().zip(send_all(&mut client, &reads).await?) {
        let (rows, cells) = (reply.rows()?, cells.entry(*key).or_default());
        for (index, row) in rows.rows.iter().enumerate() {
            let named = rows.column_names().into_iter().zip(row);
            cells.extend(named.map(|(column, cell)| format!("{} row {index}: {column} = {cell:?}", table.name)));
        }
    }

    let envelopes = Vec::from_iter(twice.iter().map(|request| request.encode(Version::V4, 1).to_bytes()));
    let verdicts = verdicts(cluster.node(0).address, "rf1", &texts, &envelopes).await?;
    let (mut idempotent, mut different, mut proven_hazards) = (0, 0, BTreeSet::new());
    for ((key, write), is_idempotent) in (1..).zip(&writes).zip(verdicts) {
        let differences = Vec::from_iter(cells[&key].symmetric_difference(&cells[&-key]));
        assert!(!is_idempotent || differences.is_empty(), "SEED={seed}: {write:?}\n{differences:#?}");
        assert!(is_idempotent || !write.hazards.is_empty(), "SEED={seed}: a harmless write is refused: {write:?}");
        idempotent += i32::from(is_idempotent);
        different += i32::from(!differences.is_empty());
        if !differences.is_empty() && write.hazards.len() == 1 {
            proven_hazards.extend(write.hazards.first().copied());
        }
    }
    println!("Of {WRITES} writes, {idempotent} are called idempotent, and {different} differ when run twice");
    assert!(idempotent > WRITES / 3);
    assert_eq!(proven_hazards, HAZARDS.into(), "each hazard must make a difference on its own, or nothing tests it");
    Ok(())
}

//! The proxy's tokens against the server's `token()`, judged by where generated keys are sent.

use crate::support::*;
use anyhow::Result;
use fastrand::Rng;
use test_helpers::wire::{Client, Request};
use uuid::Uuid;

const KEYS_PER_TYPE: usize = 24;

type Generator = fn(&mut Rng) -> String;

/// Types whose literals must be routed too.
const COMMON_TYPES: &[(&str, Generator)] = &[
    ("ascii", |rng| quoted(&repeated(rng, Rng::alphanumeric))),
    ("text", text),
    ("tinyint", |rng| rng.i8(..).to_string()),
    ("smallint", |rng| rng.i16(..).to_string()),
    ("int", int),
    ("bigint", |rng| rng.i64(..).to_string()),
    ("varint", |rng| (rng.i64(..) >> rng.u8(..64)).to_string()),
    ("uuid", |rng| Uuid::from_u128(rng.u128(..)).to_string()),
    ("timeuuid", |rng| format!("{:08x}-1dd2-11b2-8080-{:012x}", rng.u32(..), rng.u64(..1 << 48))),
    ("blob", |rng| format!("0x{:032X}", rng.u128(..))),
    ("boolean", |rng| rng.bool().to_string()),
    ("timestamp", timestamp),
    ("date", |rng| quoted(&date(rng))),
    ("inet", inet),
];

const OTHER_TYPES: &[(&str, Generator)] = &[
    ("float", |rng| format!("{:.3}", rng.f32() * 1e3)),
    ("double", |rng| format!("{:.9}", rng.f64() - 0.5)),
    ("decimal", |rng| format!("{}.{}", rng.i64(..), rng.u16(..))),
    ("time", |rng| quoted(&time(rng))),
    ("frozen<list<int>>", |rng| format!("[{}, {}]", int(rng), int(rng))),
    ("frozen<set<text>>", |rng| format!("{{{}, {}}}", text(rng), text(rng))),
    ("frozen<map<int, text>>", |rng| format!("{{{}: {}}}", int(rng), text(rng))),
    ("tuple<int, text>", |rng| format!("({}, {})", int(rng), text(rng))),
    ("frozen<point>", |rng| format!("{{x: {}, y: {}}}", int(rng), int(rng))),
    ("vector<int, 2>", |rng| format!("[{}, {}]", int(rng), int(rng))),
];

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn repeated(rng: &mut Rng, next: impl Fn(&mut Rng) -> char) -> String {
    (0..rng.usize(1..20)).map(|_| next(rng)).collect()
}

fn text(rng: &mut Rng) -> String {
    quoted(&repeated(rng, |rng| rng.choice(['a', 'Z', ' ', '\'', '"', '?', '\\', 'é', '漢', '🦀']).unwrap()))
}

fn int(rng: &mut Rng) -> String {
    rng.i32(..).to_string()
}

fn date(rng: &mut Rng) -> String {
    format!("{}-{:02}-{:02}", rng.u16(1900..2200), rng.u8(1..=12), rng.u8(1..=28))
}

fn time(rng: &mut Rng) -> String {
    format!("{:02}:{:02}:{:02}.{:03}", rng.u8(..24), rng.u8(..60), rng.u8(..60), rng.u16(..1000))
}

/// Always with a zone: without one, only the node knows what is meant.
fn timestamp(rng: &mut Rng) -> String {
    match rng.u8(..3) {
        0 => rng.i64(-1 << 42..1 << 42).to_string(),
        1 => quoted(&format!("{}T{}Z", date(rng), time(rng))),
        _ => quoted(&format!("{} {}+0530", date(rng), time(rng))),
    }
}

fn inet(rng: &mut Rng) -> String {
    quoted(&if rng.bool() { format!("192.0.2.{}", rng.u8(..)) } else { format!("2001:db8::{:x}", rng.u16(..)) })
}

#[tokio::test]
async fn keys_of_every_type_reach_their_replica() -> Result<()> {
    let cluster = exclusive().await;
    let types = || COMMON_TYPES.iter().chain(OTHER_TYPES).enumerate();
    let tables = types().map(|(n, (kind, _))| format!("CREATE TABLE rf1.type{n} (k {kind} PRIMARY KEY, literal text)"));
    define(&cluster, ["CREATE TYPE rf1.point (x int, y int)".to_owned()].into_iter().chain(tables)).await?;
    let ring = Ring::of(&cluster, "rf1").await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let (mut client, mut node) = (Client::connect(proxy.address()).await?, direct(&cluster, 0).await?);

    let mut rng = Rng::with_seed(1);
    for (n, (kind, generate)) in types() {
        // The server turns each literal into bytes and a token.
        let inserts = (0..KEYS_PER_TYPE).map(|_| generate(&mut rng)).map(|literal| {
            Request::query(format!("INSERT INTO rf1.type{n} (k, literal) VALUES ({literal}, ?)")).value(literal)
        });
        run_all(&mut node, inserts).await?;
        let rows = node.call(format!("SELECT k, literal, token(k) AS t FROM rf1.type{n}")).await?.rows()?;
        let (keys, literals) = (rows.column::<Vec<u8>>("k")?, rows.column::<String>("literal")?);
        let owners: Vec<usize> = rows.column("t")?.into_iter().map(|token| ring.owner(token)).collect();
        assert!(owners.len() >= 2);

        let text = format!("SELECT k FROM rf1.type{n} WHERE k = ?");
        for request in [client.prepare(&text).await?.execute(), Request::query(&text)] {
            let bound = keys.iter().map(|key| request.clone().value(key.clone()));
            assert_eq!(route(&cluster, &mut client, bound).await?, owners, "bound {kind}: {literals:?}");
        }
        for ((key, literal), owner) in keys.into_iter().zip(literals).zip(owners) {
            let (receiver, reply) = route_one(&cluster, &mut client, text.replace('?', &literal)).await?;
            assert_eq!(reply.rows()?.column::<Vec<u8>>("k")?, [key]);
            let may_guess = n >= COMMON_TYPES.len() && RACK1.contains(&receiver);
            assert!(receiver == owner || may_guess, "{kind} {literal} went to node {receiver}, not {owner}");
        }
    }
    Ok(())
}

/// Cassandra's Murmur3 departs from the standard where a byte after the last whole block is high.
#[tokio::test]
async fn keys_of_every_length_with_high_bytes_reach_their_replica() -> Result<()> {
    let cluster = exclusive().await;
    let tables = [
        "CREATE TABLE rf1.one_blob (a blob PRIMARY KEY, b blob)",
        "CREATE TABLE rf1.two_blobs (a blob, b blob, PRIMARY KEY ((a, b)))",
    ];
    define(&cluster, tables).await?;
    let ring = Ring::of(&cluster, "rf1").await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let (mut client, mut node) = (Client::connect(proxy.address()).await?, direct(&cluster, 0).await?);

    let mut rng = Rng::with_seed(2);
    let lengths = (1..=48).flat_map(|length| [(length, 0x80); 4].into_iter().chain([(length, 0); 2]));
    let keys: Vec<Vec<u8>> = lengths.map(|(length, least)| (0..length).map(|_| rng.u8(least..)).collect()).collect();
    for (table, key_columns) in [("one_blob", "a"), ("two_blobs", "a, b")] {
        let insert = client.prepare(&format!("INSERT INTO rf1.{table} (a, b) VALUES (?, ?)")).await?;
        // An empty component is a real one.
        let inserts = keys.iter().map(|key| insert.execute().value(&key[..]).value(&key[..key.len() % 3]));
        let receivers = route(&cluster, &mut client, inserts).await?;

        let rows = node.call(format!("SELECT a, token({key_columns}) AS t FROM rf1.{table}")).await?.rows()?;
        let (stored, tokens) = (rows.column::<Vec<u8>>("a")?, rows.column::<i64>("t")?);
        for (key, receiver) in keys.iter().zip(receivers) {
            let token = tokens[stored.iter().position(|stored| stored == key).unwrap()];
            assert_eq!(receiver, ring.owner(token), "{table} key {key:02x?}");
        }
    }
    Ok(())
}

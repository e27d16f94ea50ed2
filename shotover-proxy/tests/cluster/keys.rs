//! The partition key is found in every form of request. At replication factor 1 only one node is right.

use crate::support::*;
use anyhow::Result;
use std::collections::BTreeMap;
use test_helpers::cluster::Cluster;
use test_helpers::wire::{BatchKind, Client, Request, Value, Version, code};

/// A blind guess is right for one key in five, so it does not get this many.
const KEYS: i32 = 12;

struct Checker<'a> {
    cluster: &'a Cluster,
    client: Client,
    /// The replica of each key.
    owners: Vec<usize>,
    misrouted: Vec<String>,
}

impl Checker<'_> {
    async fn request(&mut self, request: impl Fn(i32) -> Request) -> Result<()> {
        if route(self.cluster, &mut self.client, (0..KEYS).map(&request)).await? != self.owners {
            self.misrouted.push(format!("{:?} {:?}", self.client.version(), request(0)));
        }
        Ok(())
    }

    /// Checks `text` both prepared and plain.
    async fn bound(&mut self, text: &str, bind: impl Fn(Request, i32) -> Request) -> Result<()> {
        let prepared = self.client.prepare(text).await?;
        let before = self.misrouted.len();
        self.request(|key| bind(prepared.execute(), key)).await?;
        self.misrouted[before..].iter_mut().for_each(|failure| *failure = format!("{text}: {failure}"));
        self.request(|key| bind(Request::query(text), key)).await
    }

    /// Checks `template` with the key written in place of `#`.
    async fn literal(&mut self, template: &str) -> Result<()> {
        self.request(|key| template.replace('#', &key.to_string()).into()).await
    }
}

async fn check(table: &str, key_columns: &str, forms: impl AsyncFn(&mut Checker) -> Result<()>) -> Result<()> {
    let cluster = exclusive().await;
    let name = table.split(' ').next().unwrap();
    define(&cluster, [format!("CREATE TABLE rf1.{table}")]).await?;
    let mut node = direct(&cluster, 0).await?;
    let rows = (0..KEYS).map(|key| format!(r#"INSERT INTO rf1.{name} (id, "Region", c) VALUES ({key}, 'it''s', 0)"#));
    run_all(&mut node, rows).await?;
    let rows = node.call(format!("SELECT id, token({key_columns}) AS t FROM rf1.{name}")).await?.rows()?;
    let tokens: BTreeMap<i32, i64> = rows.column("id")?.into_iter().zip(rows.column("t")?).collect();
    let ring = Ring::of(&cluster, "rf1").await;

    let proxy = proxy_in(&cluster, "rack1").start().await;
    let mut misrouted = Vec::new();
    for version in Version::ALL {
        let client = Client::to(proxy.address()).version(version).keyspace("rf1").connect().await?;
        let owners = tokens.values().map(|&token| ring.owner(token)).collect();
        let mut checker = Checker { cluster: &cluster, client, owners, misrouted: Vec::new() };
        forms(&mut checker).await?;
        misrouted.append(&mut checker.misrouted);
    }
    assert!(misrouted.is_empty(), "not sent to the replica:\n{}", misrouted.join("\n"));
    Ok(())
}

#[tokio::test]
async fn a_single_key_is_found_in_every_form() -> Result<()> {
    let table = r#"single (id int, c int, "Region" text, v text, PRIMARY KEY (id, c))"#;
    check(table, "id", async |forms| {
        forms.bound("SELECT v FROM rf1.single WHERE id = ?", Request::value).await?;
        forms.bound("SELECT v FROM single WHERE c = ? AND id = ?", |it, key| it.value(7).value(key)).await?;
        forms.bound("INSERT INTO single (v, c, id) VALUES (?, 1, ?)", |it, key| it.value("x").value(key)).await?;
        forms.bound("DELETE FROM single WHERE id = ? AND c > ?", |it, key| it.value(key).value(5)).await?;
        let update = "UPDATE single USING TTL ? SET v = ? WHERE id = ? AND c = 1";
        forms.bound(update, |it, key| it.value(600).value(Value::Null).value(key)).await?;
        let named = "UPDATE single SET v = :text WHERE id = :key AND c = :c";
        forms.bound(named, |it, key| it.named("key", key).named("c", 2).named("text", "x")).await?;
        forms.bound(named, |it, key| it.value("x").value(key).value(2)).await?;

        forms.literal("SELECT v FROM rf1.single WHERE id = #").await?;
        forms.literal("select * from RF1.Single where C>=0 and ID=# limit 1;").await?;
        forms.literal(r#"SELECT "Region" FROM "rf1"."single" WHERE "id" = #"#).await?;
        forms.literal("/* id = 99 */ SELECT v -- id = 98\nFROM single // id = 97\nWHERE id = /**/ #").await?;
        forms.literal("INSERT INTO single (v, c, id) VALUES ('a, b) -- ?', 1, #) USING TTL 600").await?;
        forms.literal("UPDATE single SET v = $$ WHERE id = 99 $$ WHERE c = 1 AND id = #").await?;
        forms.literal("DELETE v FROM single WHERE id = # AND c = 1").await?;
        forms.literal("BEGIN BATCH INSERT INTO single (id, c) VALUES (#, 3); APPLY BATCH").await?;

        let insert = forms.client.prepare("INSERT INTO single (c, id) VALUES (4, ?)").await?;
        let batch = || Request::batch(BatchKind::Unlogged);
        forms.request(|key| batch().statement(&insert).value(key).statement(&insert).value(key + 1)).await?;
        forms.request(|key| batch().statement("INSERT INTO single (c, id) VALUES (?, ?)").values([4, key])).await?;
        forms.request(|key| batch().statement(&*format!("DELETE FROM single WHERE id = {key} AND c = 4"))).await?;
        let keyless = "INSERT INTO single (id, c) VALUES (blobAsInt(0x00000063), 4)";
        forms.request(|key| batch().statement(keyless).statement(&insert).value(key)).await?;

        forms.client.call("USE rf5").await?.ok()?;
        forms.request(|key| insert.execute().value(key)).await?;
        if forms.client.version() == Version::V5 {
            forms.request(|key| Request::query("SELECT v FROM single WHERE id = ?").value(key).keyspace("rf1")).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_composite_key_is_found_in_every_form() -> Result<()> {
    let table = r#"composite (id int, "Region" text, c int, v text, PRIMARY KEY (("Region", id), c))"#;
    check(table, r#""Region", id"#, async |forms| {
        let in_order = r#"SELECT v FROM composite WHERE "Region" = ? AND id = ?"#;
        forms.bound(in_order, |it, key| it.value("it's").value(key)).await?;
        let reversed = r#"INSERT INTO composite (id, c, "Region") VALUES (?, ?, ?)"#;
        forms.bound(reversed, |it, key| it.value(key).value(1).value("it's")).await?;
        let named = r#"DELETE FROM composite WHERE c = 1 AND id = :id AND "Region" = :region"#;
        forms.bound(named, |it, key| it.named("region", "it's").named("id", key)).await?;
        let partly_literal = r#"UPDATE composite SET v = ? WHERE "Region" = 'it''s' AND id = ? AND c = 1"#;
        forms.bound(partly_literal, |it, key| it.value("x").value(key)).await?;

        forms.literal(r#"SELECT v FROM composite WHERE id = # AND "Region" = 'it''s'"#).await?;
        forms.literal(r#"INSERT INTO rf1.composite ("Region", id, c) VALUES ($$it's$$, #, 2)"#).await?;

        let insert = forms.client.prepare(reversed).await?;
        let batch = || Request::batch(BatchKind::Logged).statement(&insert);
        forms.request(|key| batch().value(key).value(3).value("it's")).await
    })
    .await
}

#[tokio::test]
async fn a_request_with_no_clear_key_gets_the_nodes_own_answer_from_the_rack() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy_in(&cluster, "rack2").start().await;
    let (mut client, mut node) = (Client::connect(proxy.address()).await?, direct(&cluster, 0).await?);
    let by_key = || Request::query("SELECT v FROM rf1.kv WHERE k = ?");
    let doubtful = [
        ("SELECT v FROM rf1.kv WHERE k = blobAsInt(0x00000007)".into(), None),
        ("SELECT v FROM rf1.kv WHERE k = 3 + 4".into(), None),
        ("SELECT v FROM rf1.kv WHERE token(k) = token(7)".into(), None),
        (Request::query("SELECT v FROM rf1.kv WHERE k IN ?").value(Value::list([7, 8])), None),
        (by_key(), Some(code::INVALID)),
        (by_key().value(Value::Null), Some(code::INVALID)),
        (by_key().value(Value::Unset), Some(code::INVALID)),
        ("SELECT v FROM rf1.kv WHERE k = 'seven'".into(), Some(code::INVALID)),
        ("SELECT v FROM rf1.kv WHERE k = 99999999999".into(), Some(code::INVALID)),
        ("SELECT v FROM rf1.absent WHERE k = 7".into(), Some(code::INVALID)),
        ("SELECT v FROM kv WHERE k = 7".into(), Some(code::INVALID)),
        ("SELECT v FROM rf1.kv WHERE k = 'unfinished".into(), Some(code::SYNTAX_ERROR)),
    ];
    for (request, error) in doubtful {
        let (receiver, reply) = route_one(&cluster, &mut client, request.clone()).await?;
        assert!(RACK2.contains(&receiver), "{request:?} went to node {receiver}");
        assert_eq!(reply.error_code(), error, "{request:?}");
        assert_eq!(reply.message(), node.call(request).await?.message());
    }
    Ok(())
}

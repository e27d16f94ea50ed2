//! QueryRules.

use crate::port::{self, application, find, in_front_of};
use serde_json::{Value, json};
use test_helpers::scripted::{Fault, READ, ScriptedCluster, WRITE};
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Client, Request, Version, code};

const SCAN: &str = "SELECT key FROM shop.items WHERE value = 0x01 ALLOW FILTERING";
const RANGE: &str = "SELECT key FROM shop.items WHERE token(key) > 0";
const SEVERAL: &str = "SELECT key FROM shop.items WHERE key IN (0x01, 0x02)";
const ELSEWHERE: &str = "SELECT key FROM archive.items WHERE key = 0x01";

pub fn query_rules(rules: Value) -> Value {
    json!({"QueryRules": {"rules": rules}})
}

fn deny(conditions: Value) -> Value {
    json!({"name": "stop", "match": conditions, "action": {"Deny": {"message": "ask the DBA"}}})
}

async fn is_denied(client: &mut Client, request: Request) -> bool {
    let Ok(error) = client.call(request).await.unwrap().error() else { return false };
    assert_eq!((error.code, &*error.message), (code::INVALID, "Denied by the proxy's rule \"stop\": ask the DBA"));
    true
}

#[tokio::test]
async fn each_condition_catches_its_statements_plain_or_prepared_and_no_others() {
    let all = [READ, WRITE, SCAN, RANGE, SEVERAL, ELSEWHERE];
    let cluster = ScriptedCluster::racks(&["rack1"]).keyspace("archive", 1).role("app", "secret").start();
    for (conditions, caught) in [
        (json!({"kind": "Insert"}), &[WRITE][..]),
        (json!({"keyspace": "archive"}), &[ELSEWHERE]),
        (json!({"keyspace": "shop", "table": "items", "kind": "Select"}), &[READ, SCAN, RANGE, SEVERAL]),
        (json!({"table": "orders"}), &[]),
        (json!({"allow_filtering": true}), &[SCAN]),
        (json!({"no_partition_key": true}), &[SCAN, RANGE]),
        (json!({"role": "app"}), &all),
        (json!({"role": "other"}), &[]),
        (json!({"client_network": "127.0.0.0/8"}), &all),
        (json!({"client_network": "10.0.0.0/8"}), &[]),
    ] {
        let proxy = in_front_of(&cluster).transform(query_rules(json!([deny(conditions.clone())]))).start().await;
        let mut client = application(&proxy, "app", Some(("app", "secret"))).await;
        for text in all {
            let values = vec!["key"; text.matches('?').count()];
            let prepared = client.prepare(text).await.unwrap();
            cluster.take_received();
            for request in [Request::query(text), prepared.execute()] {
                let was_denied = is_denied(&mut client, request.values(values.clone())).await;
                assert_eq!(was_denied, caught.contains(&text), "{conditions} on {text}");
            }
            assert_eq!(cluster.count(|it| it.touches_items()), if caught.contains(&text) { 0 } else { 2 });
        }
        for metadata in ["SELECT * FROM system.local", "SELECT * FROM system_schema.columns", "USE shop"] {
            assert!(!is_denied(&mut client, metadata.into()).await, "{conditions} on {metadata}");
        }
    }
}

#[tokio::test]
async fn no_way_of_reaching_a_keyspace_slips_past_a_deny() {
    let cluster = ScriptedCluster::racks(&["rack1"]).keyspace("other", 1).start();
    let proxy = in_front_of(&cluster).transform(query_rules(json!([deny(json!({"keyspace": "shop"}))]))).start().await;
    let mut client = Client::to(proxy.address()).version(Version::V5).connect().await.unwrap();
    for text in [
        "GRANT MODIFY ON KEYSPACE @ TO app",
        "REVOKE SELECT ON @.orders FROM app",
        "BEGIN TRANSACTION LET row = (SELECT * FROM @.orders WHERE k = 1); SELECT row.v; COMMIT TRANSACTION",
        "BEGIN BATCH DELETE FROM other.t WHERE d = P0000-00-01T00:00:00DELETE FROM @.orders WHERE k = 1 APPLY BATCH",
        "CREATE TABLE other.copy LIKE @.orders",
        "COMMENT ON TABLE @.orders IS 'x'",
    ] {
        assert!(is_denied(&mut client, text.replace('@', "shop").into()).await, "{text}");
        let allowed = text.replace('@', "other");
        client.call(&*allowed).await.unwrap();
        assert_eq!(cluster.count(|it| it.is_query_containing(&allowed)), 1, "{text}");
    }
    assert!(is_denied(&mut client, "GRANT SELECT ON ALL KEYSPACES TO app".into()).await);
    let unreadable = client.call("PRUNE MATERIALIZED VIEW shop.v").await.unwrap().error().unwrap();
    assert!(unreadable.message.starts_with("Denied") && unreadable.message.contains("cannot read"), "{unreadable}");

    // A node looks this table up in the connection's keyspace, and not in the request's.
    client.call("USE shop").await.unwrap().ok().unwrap();
    assert!(is_denied(&mut client, Request::query("GRANT SELECT ON orders TO app").keyspace("other")).await);
}

#[tokio::test]
async fn a_read_does_not_pass_while_its_tables_key_is_unknown() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let rules = query_rules(json!([deny(json!({"no_partition_key": true}))]));
    let proxy = in_front_of(&cluster).transform(rules).start().await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    cluster.inject(Fault::refuse(code::OVERLOADED, "busy").when(|it| it.is_query_containing("table_name = ?")));
    for text in [SCAN, SCAN, SEVERAL] {
        let refusal = client.call(text).await.unwrap().error().unwrap();
        assert!(refusal.message.contains("cannot find the table's partition key"), "{refusal}");
    }
    assert_eq!(cluster.count(|it| it.touches_items()), 0);

    cluster.heal();
    wait::until_ok("the key to be learnt", async || client.call(SEVERAL).await.unwrap().rows()).await;
    assert!(is_denied(&mut client, SCAN.into()).await);
}

#[tokio::test]
async fn a_fingerprint_from_the_page_stops_the_statement_in_every_form() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let (proxy, port) = port::start(in_front_of(&cluster)).await;
    Client::connect(proxy.address())
        .await
        .unwrap()
        .call("insert into shop.items(key,value) values(0x01,null)")
        .await
        .unwrap();
    let status = port.status_when("the write", |status| !find(&status["statements"], "text", WRITE).is_null()).await;
    let fingerprint = &find(&status["statements"], "text", WRITE)["fingerprint"];

    let rules = query_rules(json!([deny(json!({"fingerprint": fingerprint}))]));
    let proxy = in_front_of(&cluster).transform(rules).start().await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    let write = client.prepare(WRITE).await.unwrap();
    let batch = Request::batch(BatchKind::Unlogged).statement("DELETE FROM shop.items WHERE key = 0x01");
    assert!(is_denied(&mut client, write.execute().values(["a", "b"])).await);
    assert!(is_denied(&mut client, batch.clone().statement(&write).values(["a", "b"])).await);
    assert!(is_denied(&mut client, format!("BEGIN BATCH {WRITE}; {WRITE} APPLY BATCH").into()).await);
    assert!(!is_denied(&mut client, batch).await);
}

#[tokio::test]
async fn a_dry_run_counts_a_limit_sheds_and_an_expired_rule_does_nothing() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let rules = query_rules(json!([
        {"name": "past", "match": {"table": "items"}, "action": {"Deny": {}}, "expires": "2001-01-01T00:00:00Z"},
        {"name": "dry", "match": {"table": "items"}, "action": "Count", "expires": "2999-01-01T00:00:00Z"},
        {"name": "slow", "match": {"kind": "Select"}, "action": {"Limit": {"requests_per_second": 5}}},
    ]));
    let (proxy, port) = port::start(in_front_of(&cluster).transform(rules)).await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    let replies = client.pipeline((0..200).map(|key| Request::query(READ).value(key))).await.unwrap();
    let shed = replies.iter().filter(|reply| reply.error_code() == Some(code::OVERLOADED)).count();
    assert!((150..=195).contains(&shed), "{shed}");
    assert_eq!(cluster.count(|it| it.touches_items()), 200 - shed);

    let metrics = port.metrics().await;
    let matches = ["\"past\"", "\"dry\"", "\"limited\"", "\"allowed\""]
        .map(|it| metrics.sum("shotover_query_rule_matches_total", it));
    assert_eq!(matches, [0, 200, shed, 200 - shed].map(|count| count as f64));
}

#[tokio::test]
async fn a_mistaken_rule_is_refused_with_its_cause() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    for (rules, cause) in [
        (json!([deny(json!({}))]), "would catch every request"),
        (json!([deny(json!({"table": "shop.items"}))]), "give the keyspace"),
        (json!([deny(json!({"fingerprint": "SELECT"}))]), "is not a fingerprint"),
        (json!([deny(json!({"tabel": "items"}))]), "tabel"),
        (json!([deny(json!({"role": "a"})), deny(json!({"role": "b"}))]), "two rules are named"),
    ] {
        let exit = in_front_of(&cluster).transform(query_rules(rules)).run_to_exit().await;
        assert!(exit.code == Some(1) && exit.output.contains(cause), "{exit:?}");
    }
}

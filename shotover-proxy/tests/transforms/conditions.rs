//! Conditional writes through Tee, between real clusters that do not start equal.

use crate::real::{client_with, mirroring, nodes, rows_at, run};
use crate::rig::{Switch, lost_writes, metric, until_mirrored};
use futures_util::future::join_all;
use serde_json::json;
use test_helpers::wire::{BatchKind, Client, Reply, Request};

fn was_applied(reply: Reply) -> bool {
    reply.rows().unwrap().get(0, "[applied]").unwrap()
}

#[tokio::test]
async fn one_side_judges_and_the_other_gets_the_effect_or_nothing() {
    let setup = mirroring(json!({"behavior": "FailOnMismatch"})).await;
    client_with(setup.address(), "judged", &["t (k int, c int, v int, PRIMARY KEY (k, c))"]).await;
    let modes =
        ["Ignore", "FailOnMismatch"].map(|behavior| ["regular-chain", "tee-chain"].map(|side| (behavior, side)));
    for (k, (behavior, side)) in (0..).zip(modes.concat()) {
        let switch = Switch::on_a_free_port();
        let proxy = mirroring(json!({"behavior": behavior, "switch_port": switch.0.port()})).await;
        switch.put(side).await;
        let [old, new] = nodes().await;
        let (leader, follower) = if side == "tee-chain" { (new, old) } else { (old, new) };
        let connect = async || Client::to(proxy.address()).keyspace("judged").connect().await.unwrap();
        let rows =
            async |node, clause| rows_at(node, &format!("SELECT c, v FROM judged.t WHERE k = {k} {clause}")).await;

        // The follower has yet to be given these rows.
        for c in 0..2 {
            let existing = format!("INSERT INTO judged.t (k, c, v) VALUES ({k}, {c}, 1)");
            run(&mut Client::connect(leader).await.unwrap(), existing).await;
        }
        let mut client = connect().await;
        let claim = client.prepare("INSERT INTO t (k, c, v) VALUES (?, ?, ?) IF NOT EXISTS USING TTL ?").await.unwrap();
        let change = client.prepare("UPDATE t SET v = :new WHERE k = :k AND c = :c IF v = :old").await.unwrap();
        let in_text = "BEGIN BATCH UPDATE t SET v = ? WHERE k = ? AND c = 2 IF v = ? \
                       INSERT INTO t (k, c, v) VALUES (?, 3, 0) IF NOT EXISTS APPLY BATCH";
        let batch = Request::batch(BatchKind::Logged).statement(&change).values([6, k, 2, 5]);
        for (request, applies) in [
            (claim.execute().values([k, 0, 9, 0]), false),
            (change.execute().values([2, k, 1, 1]).skip_metadata(), true),
            (change.execute().named("old", 2).named("c", 1).named("k", k).named("new", 3), true),
            (change.execute().values([9, k, 1, 2]), false),
            (claim.execute().values([k, 2, 4, 9999]), true),
            (Request::query(in_text).values([5, k, 4, k]).skip_metadata(), true),
            (batch.statement("DELETE FROM t WHERE k = ? AND c = 3 IF EXISTS").value(k), true),
        ] {
            assert_eq!(was_applied(client.call(request.clone()).await.unwrap()), applies, "{request:?}");
        }

        let contend = async |v| {
            let mut client = connect().await;
            for c in 10..25 {
                client.call(claim.execute().values([k, c, v, 0])).await.unwrap().rows().unwrap();
            }
        };
        join_all((0..3).map(contend)).await;

        until_mirrored(&proxy).await;
        assert!(rows(follower, "AND c = 0").await.is_empty(), "{behavior} with {side}");
        assert_eq!(rows(leader, "AND c > 0").await.len(), 17);
        assert_eq!(rows(follower, "").await, rows(leader, "AND c > 0").await, "{behavior} with {side}");
        assert_eq!(lost_writes(&proxy).await + metric(&proxy, "shotover_tee_mismatches_total", "").await, 0.0);
    }
}

//! What a migration stores: which proxies it waits for, what outlasts a stop, and which formats it opens.

use crate::rig::{Rig, all_rows, connect, ends_with, keyspace, run, run_all};
use serde_json::{Value, json};
use test_helpers::browser::Browser;
use test_helpers::wait;
use test_helpers::wire::{Client, code};

async fn with_a_table(proxies: usize) -> Rig {
    let rig = Rig::shared(proxies).await;
    for cluster in [&rig.old, &rig.new] {
        run_all(cluster, [&keyspace(cluster, "shop"), "CREATE TABLE shop.tallies (k int PRIMARY KEY, n counter)"])
            .await;
    }
    rig
}

#[tokio::test]
async fn a_copy_waits_for_every_proxy_and_one_that_stops_hands_its_repairs_on() {
    let rig = with_a_table(2).await;
    let _first = rig.proxy(0).allow("").start().await;
    let mut second = rig.plain_proxy(1, &rig.old).allow("").start().await;
    let mut copier = rig.spawn("migrate copy");
    copier.until_it_says(&format!("Waiting for the proxies at [{}]", second.address())).await;
    second.reload(|_| rig.proxy_with(1, json!({"max_queued_bytes": 1}))).await;
    ends_with(copier, 0, "The copy is complete").await;
    rig.succeeds("migrate verify", "The clusters are equal").await;

    rig.new.freeze(0).await;
    let mut client = connect(second.address()).await;
    for k in 0..20 {
        run(&mut client, format!("UPDATE shop.tallies SET n = n + 1 WHERE k = {k}")).await;
    }
    second.stop().await;
    let mut browser = Browser::open(&format!("http://{}/", rig.admin(0))).await;
    for text in ["stopped", "recording", "shop.tallies", "20 partitions"] {
        browser.text_with("#migrations", text).await;
    }
    assert!(browser.complaints.is_empty());
    drop(browser);
    rig.new.thaw(0).await;
    rig.succeeds("migrate switch new", "The new cluster leads").await;
    assert_eq!(rig.assert_same("SELECT * FROM shop.tallies").await, 20);
    let status =
        async || serde_json::from_str::<Value>(&rig.page(0, "/status.json").await.1).unwrap()["migrations"][0].take();
    wait::until("the page to show the switch", async || status().await["phase"] == "switched").await;
    let (status, to_repair) = (status().await, json!({"partitions": 0, "whole_table": false}));
    let table = json!({"table": "shop.tallies", "copied": 1.0, "rows": 0, "verified": "equal", "to_repair": to_repair});
    let proxy =
        json!({"address": rig.proxies[0].address, "state": "recording", "leader": "new", "unfinished_writes": 0});
    assert_eq!((&status["tee"], &status["tables"]), (&json!("tee_chain"), &json!([table])));
    assert!(status["proxies"].as_array().unwrap().contains(&proxy), "{status}");

    // With the leader gone, the way back needs only the old cluster.
    rig.new.freeze(0).await;
    rig.succeeds("migrate switch old --force", "The old cluster leads").await;
    second.restart().await;
    for proxy in &rig.proxies {
        assert_eq!(
            connect(proxy.address).await.call("SELECT * FROM shop.tallies").await.unwrap().rows().unwrap().len(),
            20
        );
    }
}

#[tokio::test]
async fn writes_that_the_leader_runs_after_they_timed_out_are_repaired() {
    let rig = with_a_table(1).await;
    run_all(&rig.old, ["CREATE TABLE shop.claims (a int, b text, v int, PRIMARY KEY ((a, b)))"]).await;
    rig.succeeds("migrate check --apply", "Nothing to fix").await;
    let proxy = rig.proxy(0).sink_key("read_timeout", json!(2)).allow("").start().await;
    rig.succeeds("migrate copy", "The copy is complete").await;
    let mut client = connect(proxy.address()).await;
    run(&mut client, "SELECT * FROM shop.claims").await;

    rig.old.freeze(0).await;
    let writes = [
        "INSERT INTO shop.claims (a, b, v) VALUES (1, 'conditional', 1) IF NOT EXISTS",
        "INSERT INTO shop.claims (a, b, v) VALUES (1, 'plain', 1)",
        "UPDATE shop.tallies SET n = n + 1 WHERE k IN (1, 2)",
    ];
    for reply in client.pipeline(writes).await.unwrap() {
        assert_eq!(reply.error_code(), Some(code::WRITE_TIMEOUT));
    }
    rig.old.thaw(0).await;
    wait::until("the leader to run them", async || all_rows(&rig.old, "SELECT * FROM shop.claims").await.len() == 2)
        .await;
    rig.succeeds("migrate verify", "The clusters are equal").await;
    assert_eq!(rig.assert_same("SELECT a, b, v, writetime(v) FROM shop.claims").await, 2);
    assert_eq!(rig.assert_same("SELECT * FROM shop.tallies").await, 2);
    let metrics = rig.page(0, "/metrics").await.1;
    assert!(metrics.contains(r#"lost_writes_total{chain="tee_chain",reason="unconfirmed"} 2"#), "{metrics}");
    assert!(metrics.contains(r#"shotover_tee_dropped_messages_count{chain="Tee"} 0"#), "{metrics}");
}

#[tokio::test]
async fn a_switch_whose_command_died_is_called_off_by_the_proxies() {
    let rig = with_a_table(1).await;
    let proxy = rig.proxy(0).start().await;
    run_all(&rig.old, ["CREATE TABLE shop.claims (k int PRIMARY KEY)"]).await;
    rig.succeeds("migrate check --apply", "Nothing to fix").await;
    rig.succeeds("migrate verify", "The clusters are equal").await;
    let control = async || -> Value {
        let rows = all_rows(&rig.new, "SELECT value FROM shotover_migration.state WHERE kind = 'control'").await;
        serde_json::from_slice(rows[0][0].bytes().unwrap()).unwrap()
    };
    let mut paused = control().await;
    let version = paused["version"].as_i64().unwrap();
    (paused["is_paused"], paused["version"]) = (true.into(), (version + 1).into());
    run_all(
        &rig.new,
        [format!("UPDATE shotover_migration.state SET value = '{paused}' WHERE kind = 'control' AND name = ''")],
    )
    .await;
    wait::until("the proxy to pause", async || {
        let records = all_rows(&rig.new, "SELECT value FROM shotover_migration.state WHERE kind = 'proxy'").await;
        serde_json::from_slice::<Value>(records[0][0].bytes().unwrap()).unwrap()["version"] != version
    })
    .await;
    run(&mut connect(proxy.address()).await, "INSERT INTO shop.claims (k) VALUES (1) IF NOT EXISTS").await;
    assert_eq!(control().await["is_paused"], false);
}

#[tokio::test]
async fn format_1_opens_and_a_newer_one_is_refused() {
    let rig = with_a_table(1).await;
    let statements = include_str!("state-1.cql").split(";\n").filter(|it| !it.trim().is_empty());
    run_all(&rig.new, statements).await;
    run_all(&rig.new, ["UPDATE shop.tallies SET n = n + 7 WHERE k = 1"]).await;
    let output = rig.succeeds("migrate status", "phase    switched").await;
    let lines = Vec::from_iter(output.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    for line in ["127.0.0.1:19042 stopped new 0", "shop.tallies 50% 600 equal 1 partition"] {
        assert!(lines.iter().any(|it| it == line), "{line}");
    }
    let mut proxy = rig.proxy(0).allow("migration's state").start().await;
    let rows = connect(proxy.address()).await.call("SELECT n FROM shop.tallies").await.unwrap().rows().unwrap();
    assert_eq!(rows.column::<i64>("n").unwrap(), [7]);
    wait::until("the repair that was left", async || {
        !all_rows(&rig.old, "SELECT * FROM shop.tallies").await.is_empty()
    })
    .await;
    rig.succeeds("migrate copy", "The copy is complete").await;

    run_all(
        &rig.new,
        ["UPDATE shotover_migration.state SET value = '{\"format\": 2}' WHERE kind = 'control' AND name = ''"],
    )
    .await;
    for command in ["status", "check", "copy", "verify", "switch old --force"] {
        rig.fails(&format!("migrate {command}"), "has format 2, and this release reads format 1").await;
    }
    proxy.restart().await;
    let refusal = Client::connect(proxy.address()).await.err().unwrap();
    assert!(refusal.to_string().contains("has format 2"), "{refusal}");
}

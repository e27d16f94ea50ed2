//! Where statements are prepared, and how a node that lacks one is repaired.

use crate::support::*;
use anyhow::Result;
use serde_json::json;
use std::time::Duration;
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Client, Request, Version, code, opcode};

/// A statement that no node has seen.
fn fresh(text: &str) -> String {
    format!("{text} /* {} */", mark())
}

#[tokio::test]
async fn a_statement_is_prepared_once_on_every_node_of_the_data_center() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let mut client = Client::connect(proxy.address()).await?;
    let (tap, text) = (cluster.tap(), fresh("SELECT v FROM rf1.kv WHERE k = ?"));

    let select = client.prepare(&text).await?;
    let as_a_node_says = direct(&cluster, 0).await?.prepare(&text).await?;
    assert_eq!(select.encode(Version::V4), as_a_node_says.encode(Version::V4));
    for node in DC1 {
        let mut node = direct(&cluster, node).await?;
        wait::until_ok("the node to know it", async || node.call(select.execute().value(1)).await?.ok()).await;
    }

    let nodes = route(&cluster, &mut client, (0..100).map(|key| select.execute().value(key))).await?;
    assert_eq!(Vec::from_iter(shares(&nodes).into_keys()), DC1);
    assert_eq!(DC1.map(|node| tap.prepares(node, &text)), [1; 5]);
    assert_eq!(tap.prepares(DC2[0], &text), 0);
    Ok(())
}

#[tokio::test]
async fn prepare_on_local_rack_leaves_other_racks_until_they_are_needed() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy_in(&cluster, "rack1").sink_key("prepare_on", json!("local_rack")).start().await;
    let mut client = Client::connect(proxy.address()).await?;
    let (tap, text) = (cluster.tap(), fresh("SELECT v FROM rf1.kv WHERE k = ?"));

    let select = client.prepare(&text).await?;
    wait::until("the rack to be asked", async || RACK1.iter().all(|&node| tap.prepares(node, &text) > 0)).await;
    assert_eq!(DC1.map(|node| tap.prepares(node, &text)), [1, 1, 0, 0, 0]);

    for key in 0..100 {
        let rows = client.call(select.execute().value(key)).await?.rows()?;
        assert_eq!(rows.column::<String>("v")?, [key.to_string()]);
    }
    assert_eq!([RACK2[0], RACK2[1], RACK3[0]].map(|node| tap.prepares(node, &text)), [1; 3]);
    Ok(())
}

#[tokio::test]
async fn a_silent_node_does_not_delay_prepare() -> Result<()> {
    let cluster = exclusive().await;
    for silent in [RACK1[1], RACK3[0]] {
        let proxy = proxy_in(&cluster, "rack1").start().await;
        let mut client = Client::connect(proxy.address()).await?;
        client.prepare(&fresh("SELECT v FROM rf1.kv")).await?;

        cluster.relay(silent).silence();
        for _ in 0..4 {
            client.prepare(&fresh("SELECT v FROM rf1.kv")).await?;
        }
        // Had the proxy waited, only giving up on the node would have ended the wait.
        assert!(!proxy.log().iter().any(|line| line.is_complaint()), "PREPARE waited for node {silent}");
        cluster.relay(silent).heal();
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_forgot_a_statement_is_reprepared_once_however_many_requests_wait() -> Result<()> {
    let cluster = exclusive().await;
    define(&cluster, ["CREATE TABLE rf5.forgetful (k int PRIMARY KEY)"]).await?;
    let node = RACK3[0];
    let sinks = [proxy_in(&cluster, "rack3"), proxy().single_sink(cluster.node(node).address)];
    for (round, sink) in sinks.into_iter().enumerate() {
        let proxy = sink.start().await;
        let mut clients = Vec::new();
        for _ in 0..5 {
            clients.push(Client::to(proxy.address()).keyspace("rf5").connect().await?);
        }
        let text = fresh("INSERT INTO forgetful (k) VALUES (?)");
        let insert = clients[0].prepare(&text).await?;
        clients[0].call(insert.execute().value(0)).await?.void()?;

        // Nodes drop a table's statements when its columns change.
        let tap = cluster.tap();
        define(&cluster, [format!("ALTER TABLE rf5.forgetful ADD extra{round} int")]).await?;
        cluster.relay(node).delay(Duration::from_millis(100));
        let burst = async |client: &mut Client| run_all(client, (0..40).map(|key| insert.execute().value(key))).await;
        futures_util::future::try_join_all(clients.iter_mut().map(burst)).await?;
        cluster.relay(node).heal();

        assert_eq!(tap.prepares(node, &text), 1);
        let executes = tap.take().into_iter().filter(|it| it.envelope.header.opcode == opcode::EXECUTE).count();
        assert!(executes > 201, "the node refused too few of 200 requests to show anything: it got {executes}");
    }
    Ok(())
}

#[tokio::test]
async fn a_batch_is_reprepared_with_every_statement_that_the_node_forgot() -> Result<()> {
    let cluster = exclusive().await;
    define(&cluster, ["CREATE TABLE rf5.batched (k int, c int, PRIMARY KEY (k, c))"]).await?;
    let proxy = proxy_in(&cluster, "rack3").start().await;
    let mut client = Client::to(proxy.address()).version(Version::V5).connect().await?;
    let mut batch = Request::batch(BatchKind::Unlogged);
    for column in 0..20 {
        let insert = client.prepare(&format!("INSERT INTO rf5.batched (k, c) VALUES (?, {column})")).await?;
        batch = batch.statement(&insert).value(1);
    }
    define(&cluster, ["ALTER TABLE rf5.batched ADD extra int"]).await?;

    client.call(batch).await?.void()?;
    assert_eq!(client.call("SELECT c FROM rf5.batched WHERE k = 1").await?.rows()?.len(), 20);
    Ok(())
}

#[tokio::test]
async fn an_id_that_the_proxy_has_not_seen_is_refused_until_it_is_prepared_again() -> Result<()> {
    let cluster = shared().await;
    let mut proxy = proxy_in(&cluster, "rack1").start().await;
    let text = fresh("UPDATE rf5.kv SET v = 'again' WHERE k = ?");
    let update = Client::connect(proxy.address()).await?.prepare(&text).await?;
    proxy.restart().await;

    let (tap, mut client) = (cluster.tap(), Client::connect(proxy.address()).await?);
    let requests = [update.execute().value(1), Request::batch(BatchKind::Unlogged).statement(&update).value(1)];
    for reply in client.pipeline(requests.clone()).await? {
        let error = reply.error()?;
        assert_eq!((error.code, &error.details[2..]), (code::UNPREPARED, &update.id[..]));
    }
    assert_eq!(tap.nodes_that_received(&update.id), [0; 0]);

    assert_eq!(client.prepare(&text).await?.id, update.id);
    run_all(&mut client, requests).await
}

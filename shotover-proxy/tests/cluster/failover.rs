//! Nodes that die, at replication factor 3 on three racks of one node.

use crate::support::*;
use anyhow::Result;
use serde_json::json;
use std::iter::repeat_n;
use std::time::Duration;
use test_helpers::cluster::Cluster;
use test_helpers::proxy::Proxy;
use test_helpers::wait;
use test_helpers::wire::{Client, Request, Version, code, consistency};

/// A proxy that may complain about any node, and that knows only its own rack's to begin with.
async fn tolerant_proxy(cluster: &Cluster, rack: &str) -> Proxy {
    let addresses = cluster.addresses().into_iter();
    addresses.fold(proxy_in(cluster, rack), |proxy, node| proxy.allow(&node.to_string())).start().await
}

async fn wait_until_preferred(cluster: &Cluster, proxy: &Proxy, node: usize) -> Result<()> {
    let mut client = Client::connect(proxy.address()).await?;
    let reads = ["SELECT v FROM rf3.kv WHERE k = 1"; 8];
    wait::until("the node to be used again", async || {
        route(cluster, &mut client, reads).await.is_ok_and(|it| it == [node; 8])
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn requests_and_new_clients_succeed_with_the_racks_only_node_dead() -> Result<()> {
    let cluster = expendable().await;
    let proxy = tolerant_proxy(&cluster, "rack1").await;
    let mut old_client = Client::connect(proxy.address()).await?;
    let select = old_client.prepare("SELECT v FROM rf3.kv WHERE k = ?").await?;
    wait_until_preferred(&cluster, &proxy, 0).await?;

    cluster.kill(0).await;
    proxy.wait_for_complaint(&cluster.node(0).address.to_string()).await;
    for (key, version) in (0..).zip(Version::ALL) {
        let mut client = Client::to(proxy.address()).version(version).keyspace("rf3").connect().await?;
        let local = client.call("SELECT rack FROM system.local").await?.rows()?;
        assert_eq!(local.get::<String>(0, "rack")?, "rack1");
        client.call("SELECT * FROM system_schema.keyspaces").await?.rows()?;
        schema_version(&mut client).await?;

        let insert = client.prepare("INSERT INTO kv (k, v) VALUES (?, 'survived')").await?;
        client.call(insert.execute().value(key).consistency(consistency::QUORUM)).await?.void()?;
        let rows = old_client.call(select.execute().value(key).consistency(consistency::QUORUM)).await?.rows()?;
        assert_eq!(rows.column::<String>("v")?, ["survived"]);
    }

    cluster.wait_until_seen_down(0).await;
    let keyless = repeat_n(Request::query("SELECT k FROM rf3.kv LIMIT 1"), 20);
    assert_eq!(shares(&route(&cluster, &mut old_client, keyless).await?), [(1, 10), (2, 10)].into());

    cluster.restart(0).await;
    wait_until_preferred(&cluster, &proxy, 0).await
}

#[tokio::test]
async fn killing_a_node_fails_no_read_and_loses_no_acknowledged_write() -> Result<()> {
    kill_and_restart_under_load(1).await
}

#[tokio::test]
#[ignore = "a slower variation; run by `./dev test --full`"]
async fn nor_does_killing_each_node_in_turn() -> Result<()> {
    kill_and_restart_under_load(3).await
}

async fn kill_and_restart_under_load(victims: usize) -> Result<()> {
    let cluster = expendable().await;
    let mut proxies = Vec::new();
    for node in cluster.nodes() {
        proxies.push(tolerant_proxy(&cluster, &node.rack).await);
    }
    let mut load = Load::start(&Vec::from_iter(proxies.iter().map(Proxy::address))).await?;
    for (node, proxy) in proxies.iter().enumerate().take(victims) {
        // Replies that are late make sure that requests are in flight when the node dies.
        cluster.relay(node).delay(Duration::from_millis(200));
        load.progress().await;
        cluster.kill(node).await;
        cluster.relay(node).heal();
        load.progress().await;
        cluster.restart(node).await;
        wait_until_preferred(&cluster, proxy, node).await?;
    }

    let outcome = load.finish(&cluster).await?;
    assert!(outcome.failed_reads.is_empty(), "reads failed: {:?}", outcome.failed_reads);
    // Only a write with no timestamp that is in flight on the dying node may fail.
    assert!(outcome.failed_writes.len() <= victims, "{:?}", outcome.failed_writes);
    for error in &outcome.failed_writes {
        assert!([code::SERVER_ERROR, code::WRITE_TIMEOUT].contains(&error.code), "{error} invites a resend");
    }
    println!("{} writes acknowledged, {} failed", outcome.acknowledged.len(), outcome.failed_writes.len());
    Ok(())
}

#[tokio::test]
async fn a_frozen_node_fails_no_read_or_idempotent_write_and_is_used_again_when_it_wakes() -> Result<()> {
    let cluster = expendable().await;
    let frozen = cluster.node(1).address;
    let proxy = proxy().cluster_sink(&[frozen], "dc1", "rack2").allow(&frozen.to_string()).start().await;
    let mut load = Load::start(&[proxy.address()]).await?;

    cluster.freeze(1).await;
    load.progress().await;
    proxy.wait_for_complaint("is silent").await;
    cluster.thaw(1).await;
    wait_until_preferred(&cluster, &proxy, 1).await?;

    let outcome = load.finish(&cluster).await?;
    assert!(outcome.failed_reads.is_empty(), "reads failed: {:?}", outcome.failed_reads);
    // The node itself may time out on the write with no timestamp that it was holding.
    assert!(outcome.failed_writes.len() <= 1, "{:?}", outcome.failed_writes);
    assert!(proxy.log().iter().all(|line| !line.message.contains("is down")));
    Ok(())
}

#[tokio::test]
async fn a_proxy_whose_data_center_is_lost_falls_back_and_comes_back() -> Result<()> {
    let cluster = exclusive().await;
    let own = cluster.node(DC2[0]).address.to_string();
    let builder = proxy_in(&cluster, "remote").sink_key("fallback_data_centers", json!(["dc1"]));
    let proxy = builder.allow(&own).allow("fallback_data_centers").start().await;
    let mut client = Client::connect(proxy.address()).await?;
    let read = |level| Request::query("SELECT v FROM rf3.kv WHERE k = 1").consistency(level);
    assert_eq!(route(&cluster, &mut client, [read(consistency::LOCAL_QUORUM)]).await?, DC2);

    cluster.relay(DC2[0]).close().await;
    proxy.wait_for_complaint("is down").await;
    let nodes = route(&cluster, &mut client, repeat_n(read(consistency::LOCAL_QUORUM), 10)).await?;
    assert!(nodes.iter().all(|node| DC1.contains(node)));
    assert_eq!(client.call(read(consistency::LOCAL_SERIAL)).await?.error_code(), Some(code::UNAVAILABLE));
    Client::to(proxy.address()).keyspace("rf3").connect().await?.call("SELECT * FROM system.local").await?.rows()?;

    cluster.relay(DC2[0]).open();
    wait_until_preferred(&cluster, &proxy, DC2[0]).await
}

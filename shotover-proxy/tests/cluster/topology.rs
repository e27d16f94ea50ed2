//! The proxy follows the ring as nodes join and leave.

use crate::support::*;
use anyhow::{Result, ensure};
use test_helpers::cluster::Cluster;
use test_helpers::wait;
use test_helpers::wire::{Client, Prepared, Request};

/// Returns the nodes that own keys.
async fn wait_until_routing_matches_the_ring(
    cluster: &Cluster,
    client: &mut Client,
    select: &Prepared,
) -> Result<Vec<usize>> {
    let ring = Ring::of(cluster, "rf1").await;
    let keys = ring.one_key_per_range(&keys_with_tokens(cluster).await?);
    let owners: Vec<usize> = keys.iter().map(|&(_, token)| ring.owner(token)).collect();
    wait::until_ok("routing to follow the ring", async || {
        let nodes = route(cluster, client, keys.iter().map(|&(key, _)| select.execute().value(key))).await.unwrap();
        ensure!(nodes == owners, "{nodes:?}, not {owners:?}");
        Ok(())
    })
    .await;
    Ok(shares(&owners).into_keys().collect())
}

async fn advertised_tokens(client: &mut Client) -> Result<usize> {
    Ok(client.call("SELECT tokens FROM system.local").await?.rows()?.get::<Vec<String>>(0, "tokens")?.len())
}

#[tokio::test]
async fn a_node_joins_and_leaves_under_load_with_no_failed_request() -> Result<()> {
    let cluster = expendable().await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let mut client = Client::connect(proxy.address()).await?;
    client.call(Request::register(&["TOPOLOGY_CHANGE", "STATUS_CHANGE"])).await?.ok()?;
    let select = client.prepare("SELECT v FROM rf1.kv WHERE k = ?").await?;
    let mut load = Load::start(&[proxy.address()]).await?;

    // A node is in the ring a moment before it serves CQL.
    let newcomer = cluster.join("dc1", "rack1").await;
    proxy.allow(&newcomer.address.to_string());
    assert_eq!(wait_until_routing_matches_the_ring(&cluster, &mut client, &select).await?, [0, 1, 2, newcomer.index]);
    let with_four_nodes = advertised_tokens(&mut client).await?;
    load.progress().await;

    cluster.decommission(newcomer.index).await;
    assert_eq!(wait_until_routing_matches_the_ring(&cluster, &mut client, &select).await?, [0, 1, 2]);
    assert!(advertised_tokens(&mut client).await? < with_four_nodes);

    load.finish(&cluster).await?.assert_nothing_failed();
    assert_eq!(client.take_events(), [], "events about nodes reached a client");
    Ok(())
}

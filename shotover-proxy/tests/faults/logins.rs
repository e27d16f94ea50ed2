//! Logins that go stale, or that nodes cannot check.

use crate::rig::{Rig, one_node, proxy_for, read, served, three_racks};
use anyhow::{Context, Result};
use serde_json::json;
use test_helpers::relay::Relay;
use test_helpers::scripted::{Fault, Received, ScriptedCluster};
use test_helpers::wire::{Client, ServerError, Version, code};
use test_helpers::{loopback, wait};

#[tokio::test]
async fn a_stale_password_closes_its_own_clients_and_takes_no_node_out() -> Result<()> {
    let rig = Rig::start(three_racks().role("ann", "old").role("bob", "secret")).await;
    let mut bob = rig.connector().login("bob", "secret").connect().await?;
    served(&mut bob).await?;
    let mut ann = rig.connector().version(Version::V5).login("ann", "old").connect().await?;

    // The proxy finds out when it opens the first connection of her pool.
    rig.cluster.set_password("ann", "new");
    ann.send(read("stale")).await?;
    assert!(ann.until_closed().await?.iter().all(|reply| reply.error().is_ok()));
    rig.proxy.wait_for_log("whose login is stale").await;

    assert!(rig.cluster.nodes_that_received("stale").is_empty());
    assert_eq!(rig.route(&mut bob).await?, [0]);
    assert!(rig.connector().login("ann", "old").connect().await.is_err());
    served(&mut rig.connector().login("ann", "new").connect().await?).await.map(drop)
}

#[tokio::test]
async fn a_stranger_with_other_passwords_refuses_and_closes_nobody() -> Result<()> {
    let rig = Rig::start(three_racks().role("ann", "secret")).await.expecting_trouble();
    let stranger = one_node().role("ann", "other").start();
    let connector = rig.connector().login("ann", "secret");
    let mut client = connector.connect().await?;
    served(&mut client).await?;

    rig.cluster.stop(0).await;
    let _pod = Relay::start(rig.cluster.node(0).address, &[stranger.node(0).address]);
    rig.wait_for_log_about(0, "may be of another cluster").await;
    for _ in 0..10 {
        served(&mut connector.connect().await?).await?;
        served(&mut client).await?;
    }
    assert_eq!(stranger.count(Received::touches_items), 0);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_moved_while_a_stranger_refused_the_borrowed_login_is_found_again() -> Result<()> {
    let (cluster, stranger) = (one_node().role("ann", "secret").start(), one_node().role("ann", "other").start());
    let (old, new) = (loopback::cql_address(), loopback::cql_address());
    let relay_at = |address, cluster: &ScriptedCluster| Relay::start(address, &[cluster.node(0).address]);
    let pod = relay_at(old, &cluster);
    let proxy = proxy_for(&cluster).sink_key("first_contact_points", json!([old, new])).allow("").start().await;
    let connector = Client::to(proxy.address()).login("ann", "secret");
    served(&mut connector.connect().await?).await?;

    pod.close().await;
    let _taken = relay_at(old, &stranger);
    proxy.wait_for_log("it asks for a login").await;
    let _moved = relay_at(new, &cluster);
    wait::until_ok("a client to be served", async || served(&mut connector.connect().await?).await).await;
    assert_eq!(stranger.count(Received::touches_items), 0);
    Ok(())
}

#[tokio::test]
async fn a_password_that_a_node_quotes_stays_out_of_the_log() -> Result<()> {
    for code in [code::BAD_CREDENTIALS, code::SERVER_ERROR] {
        let cluster = three_racks().role("ops", "hunter2").start();
        cluster.inject(Fault::refuse(code, "cannot use hunter2").when(Received::is_login));
        let proxy = proxy_for(&cluster).env("SHOTOVER_USERNAME", "ops").env("SHOTOVER_PASSWORD", "hunter2");
        let line = proxy.start().await.wait_for_complaint("Cannot reach the cluster").await;
        assert!(line.message.contains("login") && !line.message.contains("hunter2"), "{line}");
    }
    Ok(())
}

#[tokio::test]
async fn a_warm_pool_lets_nobody_in_while_no_node_can_check_a_login() -> Result<()> {
    let rig = Rig::start(three_racks().role("ann", "secret")).await.expecting_trouble();
    let connector = rig.connector().login("ann", "secret");
    let mut established = connector.connect().await?;
    served(&mut established).await?;

    rig.cluster.inject(Fault::HangUp.when(Received::is_login));
    let refusal = connector.connect().await.err().context("an unchecked login was accepted")?;
    assert_eq!(refusal.downcast::<ServerError>()?.code, code::OVERLOADED);
    served(&mut established).await.map(drop)
}

//! SIGTERM among sibling proxies: drivers are sent elsewhere, and called back.

use crate::http::{self, with_http};
use crate::rig::{fresh_key, is_error, proxy_for, served, three_racks, write};
use anyhow::Result;
use std::net::{IpAddr, SocketAddr};
use test_helpers::proxy::{Proxy, ShotoverNode, Signal};
use test_helpers::scripted::{DATA_CENTER, Gate, ScriptedCluster};
use test_helpers::wait;
use test_helpers::wire::{Client, Event, Request, code};

const JAVA: &str = "Apache Cassandra Java Driver";

struct Pair {
    leaver: Proxy,
    sibling: Proxy,
    cluster: ScriptedCluster,
}

impl Pair {
    /// Returns once the leaver has seen that its sibling is live.
    async fn start(leave_seconds: u32) -> Result<Pair> {
        let cluster = three_racks().start();
        let proxies = ["rack1", "rack2"].map(|rack| ShotoverNode::new(DATA_CENTER, rack));
        let proxy = |index| {
            with_http(proxy_for(&cluster).among(&proxies, index)).args(["--leave-seconds", &leave_seconds.to_string()])
        };
        let leaver = proxy(0).start().await;
        let mut listener = registered(leaver.address()).await?;
        let sibling = proxy(1).start().await;
        assert_eq!(listener.event().await?, Event::Status { change: "UP".into(), node: sibling.address() });
        Ok(Pair { leaver, sibling, cluster })
    }
}

/// Like a driver's control connection.
async fn registered(proxy: SocketAddr) -> Result<Client> {
    let mut client = Client::connect(proxy).await?;
    client.call(Request::register(&["TOPOLOGY_CHANGE", "STATUS_CHANGE"])).await?.ok()?;
    served(&mut client).await?;
    Ok(client)
}

async fn peers(client: &mut Client) -> Result<Vec<IpAddr>> {
    client.call("SELECT peer FROM system.peers").await?.rows()?.column("peer")
}

fn topology(change: &str, proxy: &Proxy) -> Event {
    Event::Topology { change: change.into(), node: proxy.address() }
}

#[tokio::test]
async fn drivers_on_either_proxy_hear_it_leave_and_return() -> Result<()> {
    let mut pair = Pair::start(60).await?;
    let address = pair.leaver.address();
    let (mut own, mut other) = (registered(address).await?, registered(pair.sibling.address()).await?);
    assert_eq!(peers(&mut other).await?, [address.ip()]);

    pair.leaver.signal(Signal::TERM);
    assert_eq!(own.event().await?, topology("REMOVED_NODE", &pair.leaver));
    assert_eq!(other.event().await?, topology("REMOVED_NODE", &pair.leaver));
    assert!(peers(&mut other).await?.is_empty(), "the event came before the table changed");
    drop(own);
    assert!(pair.leaver.wait_for_exit().await.success());

    pair.leaver.restart().await;
    assert_eq!(other.event().await?, topology("NEW_NODE", &pair.leaver));
    assert_eq!(peers(&mut other).await?, [address.ip()]);
    assert_eq!(other.event().await?, Event::Status { change: "UP".into(), node: address });
    Ok(())
}

#[tokio::test]
async fn a_leaving_proxy_is_unready_finishes_what_runs_and_turns_the_rest_away() -> Result<()> {
    let mut pair = Pair::start(60).await?;
    let (address, gate) = (pair.leaver.address(), Gate::default());
    let mut client = Client::to(address).driver_name(JAVA).connect().await?;
    wait::until("readiness", async || http::get(address, "/readyz").await.unwrap().0 == 200).await;
    pair.cluster.inject(gate.hold().on_key("running"));
    client.send(write("running")).await?;
    wait::until("the write to run", async || !pair.cluster.nodes_that_ran("running").is_empty()).await;

    pair.leaver.signal(Signal::TERM);
    let refused = wait::until_ok("requests to be turned away", async || {
        let key = fresh_key();
        is_error(&client.call(write(&key)).await?, code::IS_BOOTSTRAPPING, "").map(|()| key)
    })
    .await;
    assert!(pair.cluster.nodes_that_received(refused).is_empty());
    assert_eq!(http::get(address, "/readyz").await?.0, 503);
    gate.open();
    client.receive().await?.void()?;

    drop(client);
    assert!(pair.leaver.wait_for_exit().await.success());
    Ok(())
}

#[tokio::test]
async fn a_driver_that_takes_no_hints_is_closed_with_every_write_answered() -> Result<()> {
    let mut pair = Pair::start(60).await?;
    let mut client = Client::to(pair.leaver.address()).driver_name("gocql").connect().await?;
    let mut acknowledged = 0;
    while let Ok(replies) = client.pipeline(vec![write("busy"); 8]).await {
        if acknowledged == 0 {
            pair.leaver.signal(Signal::TERM);
        }
        acknowledged += replies.iter().filter(|reply| reply.void().is_ok()).count();
    }
    assert!(pair.leaver.wait_for_exit().await.success());
    assert_eq!(pair.cluster.nodes_that_ran("busy").len(), acknowledged);
    Ok(())
}

#[tokio::test]
async fn a_driver_that_stays_is_waited_for_only_so_long() -> Result<()> {
    let mut pair = Pair::start(2).await?;
    let mut stayer = Client::to(pair.leaver.address()).driver_name(JAVA).connect().await?;
    pair.leaver.signal(Signal::TERM);
    assert_eq!(stayer.until_closed().await?, []);
    assert!(pair.leaver.wait_for_exit().await.success());
    Ok(())
}

#[tokio::test]
async fn the_last_proxy_never_tells_drivers_that_it_is_gone() -> Result<()> {
    let mut pair = Pair::start(60).await?;
    let mut client = registered(pair.leaver.address()).await?;
    pair.sibling.kill();
    knocked_at(pair.sibling.address()).await?;

    pair.leaver.stop().await;
    client.until_closed().await?;
    assert_eq!(client.take_events(), []);
    Ok(())
}

/// Stands in for a dead proxy until it has been polled twice, and so has failed one whole poll.
async fn knocked_at(address: SocketAddr) -> Result<()> {
    // A process that another test is just starting holds a copy of the last listener until its exec.
    let listener = wait::until_ok("the port", async || tokio::net::TcpListener::bind(address).await).await;
    for _ in 0..2 {
        tokio::time::timeout(wait::TIMEOUT, listener.accept()).await??;
    }
    Ok(())
}

#[tokio::test]
async fn a_sibling_that_cannot_be_reached_is_not_removed() -> Result<()> {
    let mut pair = Pair::start(60).await?;
    let mut client = registered(pair.leaver.address()).await?;
    pair.sibling.kill();
    for _ in 0..5 {
        knocked_at(pair.sibling.address()).await?;
    }
    assert_eq!(peers(&mut client).await?, [pair.sibling.address().ip()]);
    assert_eq!(client.take_events(), []);
    Ok(())
}

//! Addresses that lead to another node than they did, or than they seem to.

use crate::support::*;
use anyhow::Result;
use std::net::SocketAddr;
use test_helpers::proxy::Proxy;
use test_helpers::relay::Relay;
use test_helpers::wire::{Client, Request, Version, code, consistency};
use test_helpers::{loopback, wait};

const STRANGER: &str = "of another cluster";

async fn data_center(proxy: &Proxy) -> Result<String> {
    Client::connect(proxy.address()).await?.call("SELECT * FROM system.local").await?.rows()?.get(0, "data_center")
}

/// Writes 40 keys. Returns how many were acknowledged, and how many the stranger has.
async fn write_beside(stranger: SocketAddr, proxy: &Proxy) -> Result<(usize, usize)> {
    let (mut client, first, mut acknowledged) =
        (Client::connect(proxy.address()).await?, fastrand::i32(1 << 20..1 << 30), 0);
    let keys = Vec::from_iter((first..first + 40).map(|key| key.to_string()));
    for key in &keys {
        acknowledged +=
            usize::from(client.call(format!("INSERT INTO rf3.kv (k) VALUES ({key})")).await?.void().is_ok());
    }
    let read = format!("SELECT k FROM rf3.kv WHERE k IN ({})", keys.join(", "));
    let read = Request::query(read).consistency(consistency::ALL);
    Ok((acknowledged, Client::connect(stranger).await?.call(read).await?.rows()?.len()))
}

#[tokio::test]
async fn a_node_of_another_cluster_at_a_known_address_gets_nothing() -> Result<()> {
    let (cluster, stranger) = expendable_and_stranger().await;
    let taken = cluster.node(1).address;
    // The address is first an ordinary node's, and then the control node's.
    for contact_point in [cluster.node(0).address, taken] {
        let proxy = proxy().cluster_sink(&[contact_point], "dc1", "rack2").allow(&taken.to_string()).start().await;
        assert_eq!(write_beside(stranger, &proxy).await?, (40, 0));

        cluster.relay(1).close().await;
        let pod = Relay::start(taken, &[stranger]);
        proxy.wait_for_complaint("is down").await;
        assert_eq!(write_beside(stranger, &proxy).await?, (40, 0));
        proxy.wait_for_complaint("and so is not node").await;

        pod.close().await;
        cluster.relay(1).open();
        proxy.wait_for_log("is up").await;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_has_lost_every_address_is_found_again_through_its_contact_point() -> Result<()> {
    let (cluster, stranger) = expendable_and_stranger().await;
    let (contact_point, own) = (loopback::cql_address(), cluster.node(0).direct_address);
    let sinks = [proxy().cluster_sink(&[contact_point], "dc1", "rack1"), proxy().single_sink(contact_point)];
    for sink in sinks {
        let service = Relay::start(contact_point, &[own]);
        let mut proxy = sink.allow("").start().await;
        assert_eq!(write_beside(stranger, &proxy).await?, (40, 0));

        service.close().await;
        let mut pods = vec![Relay::start(contact_point, &[stranger])];
        for node in cluster.nodes() {
            cluster.relay(node.index).close().await;
            pods.push(Relay::start(node.address, &[stranger]));
        }
        proxy.wait_for_complaint(STRANGER).await;
        assert_eq!(write_beside(stranger, &proxy).await?, (0, 0));
        // A sink with other keys is made anew, and must not forget its cluster.
        proxy.reload(|it| it.sink_key("connect_timeout_ms", 9000.into())).await;
        assert!(!write_beside(stranger, &proxy).await.is_ok_and(|outcome| outcome != (0, 0)));

        pods.remove(0).close().await;
        pods.push(Relay::start(contact_point, &[own]));
        wait::until("its own cluster", async || write_beside(stranger, &proxy).await.is_ok_and(|it| it == (40, 0)))
            .await;
        for pod in pods {
            pod.close().await;
        }
        cluster.recover().await;
    }
    Ok(())
}

#[tokio::test]
async fn nodes_behind_a_service_address_are_known_by_their_own() -> Result<()> {
    let cluster = shared().await;
    let (ring, keys) = (Ring::of(&cluster, "rf1").await, &keys_with_tokens(&cluster).await?[..60]);
    let (service, mut nodes) = (loopback::cql_address(), cluster.addresses());
    for _ in 0..2 {
        let relay = Relay::start(service, &nodes);
        let proxy = proxy().cluster_sink(&[service], "dc1", "rack1").unhurried().start().await;
        let reads = keys.iter().map(|(key, _)| format!("SELECT v FROM rf1.kv WHERE k = {key}"));
        let routed = route(&cluster, &mut Client::connect(proxy.address()).await?, reads).await?;
        assert_eq!(routed, Vec::from_iter(keys.iter().map(|&(_, token)| ring.owner(token))));
        proxy.shutdown().await;
        relay.close().await;
        // So that the node of dc2 answers first.
        nodes.rotate_right(1);
    }

    let _service = Relay::start(service, &nodes);
    let unplaced = proxy().contact_point(service).start().await;
    assert!(unplaced.wait_for_complaint("Give --data-center").await.message.contains("leads to several"));
    Ok(())
}

#[tokio::test]
async fn nodes_that_only_a_forwarded_port_or_a_balancer_reaches_are_used_through_it() -> Result<()> {
    let cluster = expendable().await;
    let nodes = Vec::from_iter(cluster.nodes().iter().map(|node| node.direct_address));
    for node in cluster.nodes() {
        cluster.relay(node.index).close().await;
    }
    for behind in [&nodes[..1], &nodes] {
        let way_in = SocketAddr::from((loopback::reserve(), 19042));
        let _relay = Relay::start(way_in, behind);
        let proxy = proxy().contact_point(way_in).allow("Connection refused").start().await;
        // Each version needs a connection of its own.
        for version in Version::ALL {
            let reads = (0..20).map(|key| format!("SELECT k FROM rf1.kv WHERE k = {key}"));
            run_all(&mut Client::to(proxy.address()).version(version).connect().await?, reads).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_first_contact_point_gives_the_data_center_even_when_it_is_down() -> Result<()> {
    let cluster = exclusive().await;
    let [first, second] = [DC2[0], 0].map(|node| cluster.node(node).address);
    cluster.relay(DC2[0]).close().await;
    let builder = proxy().contact_point(first).contact_point(second).allow(&first.to_string());
    assert_eq!(data_center(&builder.clone().start().await).await?, "dc2");
    let check = builder.args(["check", "--connect"]).run_to_exit().await;
    assert!(check.output.contains("stands for rack \"remote\" of \"dc2\""), "{check:?}");
    Ok(())
}

#[tokio::test]
async fn a_data_center_that_cannot_be_told_is_kept_by_an_upgrade_and_refused_at_a_restart() -> Result<()> {
    let cluster = shared().await;
    let forwarded = loopback::cql_address();
    let port = Relay::start(forwarded, &[cluster.node(DC2[0]).address]);
    let builder = proxy().contact_point(forwarded).contact_point(cluster.node(0).address);
    let mut proxy = builder.allow(&forwarded.to_string()).upgradable().start().await;
    assert_eq!(data_center(&proxy).await?, "dc2");

    port.close().await;
    proxy.upgrade().await;
    assert_eq!(data_center(&proxy).await?, "dc2");

    proxy.restart().await;
    proxy.wait_for_complaint("Give --data-center").await;
    let refusal = Client::connect(proxy.address()).await?.call("SELECT k FROM rf1.kv").await?.error()?;
    assert!(refusal.code == code::UNAVAILABLE && refusal.message.contains("--data-center"), "{refusal}");
    Ok(())
}

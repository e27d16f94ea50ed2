//! A proxy that has no node left in its data center.

use crate::simulation::proxy::Simulator;
use crate::simulation::{Rig, simulate};
use serde_json::json;
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::proxy::ShotoverNode;
use test_helpers::rig::{Host, RunningProxy, is_error, one_node, read, served, write};
use test_helpers::scripted::{ScriptedCluster, ScriptedSpec, WRITE};
use test_helpers::wait;
use test_helpers::wire::{Client, Request, code, consistency};

const HEALTH: &str = "SELECT release_version FROM system.local";

fn two_data_centers() -> ScriptedSpec {
    ScriptedCluster::racks(&["rack1", "rack2", "rack1@dc2", "rack2@dc2"])
}

async fn lose(cluster: &ScriptedCluster, nodes: [usize; 2], by_freezing: bool) {
    for node in nodes {
        if by_freezing { cluster.node(node).freeze() } else { cluster.stop(node).await }
    }
}

fn restore(cluster: &ScriptedCluster, nodes: [usize; 2], by_freezing: bool) {
    for node in nodes {
        if by_freezing { cluster.node(node).thaw() } else { cluster.start(node) }
    }
}

#[test]
fn it_keeps_its_clients_when_alone_and_fails_their_health_checks() {
    simulate(async || {
        let rig = Rig::start(two_data_centers()).await.expecting_trouble();
        let mut client = rig.client().await?;
        lose(&rig.cluster, [0, 1], false).await;
        wait::until_ok("a failure", async || is_error(&client.call(HEALTH).await?, code::UNAVAILABLE, "no node left"))
            .await;
        is_error(&client.call(read("key")).await?, code::UNAVAILABLE, "")?;

        restore(&rig.cluster, [0, 1], false);
        wait::until_ok("a success", async || client.call(HEALTH).await?.rows()).await;
        assert_eq!(rig.cluster.count(|it| it.node > 1 && it.touches_items()), 0);
        Ok(())
    });
}

#[test]
fn it_looks_down_while_a_sibling_can_serve() {
    for by_freezing in [false, true] {
        simulate(async || {
            let cluster = two_data_centers().start();
            let proxies = ["dc1", "dc2"].map(|data_center| ShotoverNode::new(data_center, "rack1"));
            let start = async |index| Simulator::start(Rig::proxy_for(&cluster).among(&proxies, index)).await;
            let (near, far) = (start(0).await, start(1).await);
            [&near, &far].iter().for_each(|proxy| proxy.allow(""));
            let serves = async |proxy: &ShotoverNode| served(&mut Client::connect(proxy.address).await?).await;
            let mut client = Client::connect(near.address()).await?;
            served(&mut client).await?;

            lose(&cluster, [0, 1], by_freezing).await;
            assert_eq!(client.until_closed().await?, []);
            assert!(Client::connect(near.address()).await.is_err());
            serves(&proxies[1]).await?;

            // With nowhere to go, clients are better off connected.
            lose(&cluster, [2, 3], by_freezing).await;
            wait::until_ok("a connection", async || Client::connect(near.address()).await).await;
            restore(&cluster, [0, 1], by_freezing);
            wait::until_ok("a read", async || serves(&proxies[0]).await).await;
            Ok(())
        });
    }
}

#[test]
fn it_falls_back_and_comes_back_except_for_local_serial() {
    for by_freezing in [false, true] {
        simulate(async || {
            let nodes = two_data_centers().role("ann", "secret");
            let rig = Rig::start_with(nodes, |proxy| {
                proxy.sink_key("fallback_data_centers", json!(["dc2"])).sink_key("read_timeout", json!(10))
            })
            .await;
            rig.proxy.allow("");
            let connector = rig.connector().login("ann", "secret");
            let mut client = connector.connect().await?;
            served(&mut client).await?;

            rig.cluster.stop(0).await;
            assert_eq!(rig.route(&mut client).await?, [1]);
            rig.cluster.start(0);
            rig.wait_until_routed_to(0, &mut client).await;

            lose(&rig.cluster, [0, 1], by_freezing).await;
            assert!(matches!(rig.route(&mut client).await?[..], [2 | 3]));
            let mut newcomer = connector.connect().await?;
            let conditional = |key| Request::query(format!("{WRITE} IF NOT EXISTS")).value(key).value("value");
            let local = consistency::LOCAL_SERIAL;
            for request in
                [HEALTH.into(), "USE shop".into(), write("plain").serial_consistency(local), conditional("global")]
            {
                newcomer.call(request).await?.ok()?;
            }
            for request in [read("local").consistency(local), conditional("local").serial_consistency(local)] {
                client.call(request).await?.error()?;
            }
            assert!(rig.cluster.nodes_that_received("local").is_empty());

            restore(&rig.cluster, [0, 1], by_freezing);
            rig.wait_until_routed_to(0, &mut client).await;
            Ok(())
        });
    }
}

#[test]
fn a_fallback_that_does_not_exist_is_reported() {
    simulate(async || {
        let rig =
            Rig::start_with(two_data_centers(), |proxy| proxy.sink_key("fallback_data_centers", json!(["dc3"]))).await;
        rig.proxy.allow("no data center \"dc3\"");
        rig.client().await?;
        assert!(rig.proxy.log().iter().any(|line| line.is_complaint()));
        Ok(())
    });
}

#[test]
fn health_checks_pass_when_the_mirror_leads_and_the_old_cluster_is_gone() {
    simulate(async || {
        let mirror = one_node().start();
        let sink = json!({"CassandraSinkSingle": {"remote_address": mirror.node(0).address}});
        let tee = json!({"Tee": {"chain": [sink], "result_source": "tee-chain"}});
        let rig = Rig::start_with(one_node(), |proxy| proxy.transform(tee)).await;
        rig.proxy.allow("");
        let mut client = rig.client().await?;
        rig.cluster.stop(0).await;
        super::uneven::steady_load(&mut client).await?;
        client.call(HEALTH).await?.rows().map(drop)
    });
}

#[test]
fn a_distant_fallback_is_waited_for_while_its_connections_open() {
    simulate(async || {
        let fallback = json!(["dc2"]);
        let rig = Rig::start_with(two_data_centers(), |it| it.sink_key("fallback_data_centers", fallback)).await;
        rig.proxy.allow("");
        let mut client = rig.client().await?;
        let network = Network::current().unwrap();
        rig.cluster.addresses()[2..].iter().for_each(|&node| network.set_latency(node, Duration::from_millis(400)));
        lose(&rig.cluster, [0, 1], false).await;
        for _ in 0..100 {
            client.send(write("key")).await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        for _ in 0..100 {
            client.receive().await?.void()?;
        }
        Ok(())
    });
}

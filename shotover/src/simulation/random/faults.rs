//! What befalls nodes, the network and the configuration during a random run.

use crate::simulation::Rig;
use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde_json::json;
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::rig::{RunningProxy, table_created};
use test_helpers::scripted::{Fault, Rule, ScriptedCluster};
use test_helpers::wire::Event;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

pub(super) fn up_to_seconds(seconds: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..seconds * 1000))
}

/// Each node has one fault after another, so faults on different nodes overlap. All are undone when this returns.
pub(super) async fn inject_until(end: Instant, rig: &Rig, mirror: &ScriptedCluster) -> Result<()> {
    let network = Network::current().expect("the simulator has one");
    network.set_latency(rig.proxy.address(), Duration::from_millis(fastrand::choice([0, 1, 30]).unwrap()));
    rig.cluster.inject(faults_in_handshakes());
    let calm = fastrand::choice([10, 30, 60]).unwrap();
    let nodes = (0..rig.cluster.nodes().len()).map(|index| (&rig.cluster, index)).chain([(mirror, 0)]);
    let nodes = join_all(nodes.map(async |(cluster, index)| {
        while pause_before(end, up_to_seconds(calm)).await {
            trouble_node(cluster, index, &network).await;
        }
    }));
    let reloads = async {
        while pause_before(end, up_to_seconds(calm)).await {
            reload(rig, mirror).await?;
        }
        sleep_until(end).await;
        while rig.proxy.reload(|same| same).await.is_err() {
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    };
    tokio::join!(nodes, reloads).1
}

/// False if `end` comes first.
pub(super) async fn pause_before(end: Instant, pause: Duration) -> bool {
    let is_in_time = Instant::now() + pause < end;
    if is_in_time {
        sleep(pause).await;
    }
    is_in_time
}

/// For logins, USE, PREPARE, heartbeats and discovery.
fn faults_in_handshakes() -> Rule {
    Rule::choose(|received| {
        let fault = match fastrand::u16(..1000) {
            _ if received.touches_items() => return None,
            0..3 => Fault::HangUp,
            3..6 => Fault::Delay(up_to_seconds(7)),
            6..60 => return Some(Fault::Delay(Duration::from_millis(fastrand::u64(..50)))),
            _ => return None,
        };
        let message = format!("{:?}", received.request.message);
        info!("node {} meets {message:.40} with {fault:?}", received.address);
        Some(fault)
    })
}

pub(super) async fn trouble_node(cluster: &ScriptedCluster, index: usize, network: &Network) {
    let (node, lasts) = (cluster.node(index), up_to_seconds(fastrand::choice([1, 12]).unwrap()));
    let tell = |what: &str| info!("node {} {what}", node.address);
    let gossip = |change: &str| cluster.announce(&Event::Status { change: change.into(), node: node.address });
    match fastrand::u8(..8) {
        0 => {
            tell(&format!("stops for {lasts:?}"));
            cluster.stop(index).await;
            gossip("DOWN");
            sleep(lasts).await;
            cluster.start(index);
            gossip("UP");
        }
        1 => {
            tell(&format!("freezes for {lasts:?}"));
            node.freeze();
            sleep(lasts).await;
            node.thaw();
        }
        2 => {
            tell(&format!("is cut off for {lasts:?}"));
            network.silence(node.address, lasts);
            sleep(lasts).await;
        }
        3 => {
            tell(&format!("is up to 400 ms away for {lasts:?}"));
            network.set_latency(node.address, Duration::from_millis(400));
            sleep(lasts).await;
            network.set_latency(node.address, Duration::from_millis(1));
        }
        4 => {
            tell("has half of its connections reset");
            network.reset_connections(node.address, 0.5);
        }
        5 => {
            tell("forgets its statements");
            node.forget_statements();
            node.announce(&table_created("items"));
        }
        // The first node stays, since a cluster is known again by a node in common.
        _ if index > 0 => {
            tell(&format!("leaves the cluster for {lasts:?}"));
            cluster.decommission(index);
            sleep(lasts / 4).await;
            cluster.stop(index).await;
            sleep(lasts * 3 / 4).await;
            cluster.start(index);
            cluster.rejoin(index);
        }
        _ => {}
    }
}

/// A new sink is refused if its first try of the cluster fails.
fn met_a_fault(outcome: &Result<()>) -> bool {
    outcome.as_ref().is_err_and(|refusal| refusal.to_string().starts_with("cannot use the cluster"))
}

/// Each is a change from the files that the proxy started with, and so also undoes the last one.
async fn reload(rig: &Rig, mirror: &ScriptedCluster) -> Result<()> {
    type Edit<'a> = &'a dyn Fn(ProxyBuilder) -> ProxyBuilder;
    let sink = json!({"CassandraSinkSingle": {"remote_address": mirror.node(0).address, "read_timeout": 10}});
    let edits: [(&str, Edit); 7] = [
        ("the first files", &|proxy| proxy),
        ("another sink", &|proxy| proxy.sink_key("connect_timeout_ms", json!(fastrand::u64(500..5000)))),
        ("a transform", &|proxy| proxy.transform(json!({"RequestThrottling": {"max_requests_per_second": 50}}))),
        ("a Tee", &|proxy| proxy.transform(json!({"Tee": {"chain": [sink]}}))),
        ("few requests in flight", &|proxy| proxy.source_key("limits", json!({"max_requests_in_flight": 8}))),
        ("few pools", &|proxy| proxy.sink_key("max_pools", json!(12))),
        ("a mistake", &|proxy| proxy.sink_key("read_timeuot", json!(1))),
    ];
    let (what, edit) = fastrand::choice(edits).unwrap();
    info!("the proxy reloads, with {what}");
    let outcome = rig.proxy.reload(edit).await;
    ensure!(outcome.is_ok() == (what != "a mistake") || met_a_fault(&outcome), "a reload with {what} gave {outcome:?}");
    Ok(())
}

//! Proxies that find each other through DNS.

use crate::simulation::proxy::{SimulatedProxy, Simulator};
use crate::simulation::{Rig, simulate};
use anyhow::{Result, ensure};
use serde_json::json;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::rig::{Host, RunningProxy, three_racks};
use test_helpers::scripted::{DATA_CENTER, ScriptedCluster};
use test_helpers::wire::{Client, Event, Request};
use tokio::time::{sleep, timeout};

const NAME: &str = "proxies.example";
const PROMISED: Duration = Duration::from_secs(10);
const LONG: Duration = Duration::from_secs(60);

async fn start(cluster: &ScriptedCluster, rack: &str) -> SimulatedProxy {
    let builder = Simulator::builder().cluster_sink(&cluster.addresses(), DATA_CENTER, rack);
    let proxy = Simulator::start(builder.siblings(NAME)).await;
    proxy.allow("Cannot look up the siblings");
    // This ends a probe's connection during a long silence.
    proxy.allow("handshake_timeout");
    proxy
}

fn name(proxies: &[&SimulatedProxy]) {
    Network::current().unwrap().set_name(NAME, proxies.iter().map(|proxy| proxy.address().ip()));
}

async fn stop(proxy: &SimulatedProxy, limit: Duration) {
    proxy.server.lock().await.leave(None, limit).await;
    Network::current().unwrap().reset_connections(proxy.address(), 1.0);
}

/// A driver's control connection.
struct Control(Client);

impl Control {
    async fn to(proxy: &SimulatedProxy) -> Result<Self> {
        let mut client = Client::connect(proxy.address()).await?;
        client.call(Request::register(&["TOPOLOGY_CHANGE"])).await?.ok()?;
        Ok(Self(client))
    }

    async fn peers(&mut self) -> Result<Vec<IpAddr>> {
        self.0.call("SELECT peer FROM system.peers").await?.rows()?.column("peer")
    }

    /// Checks that the event comes in time, and after the table has changed.
    async fn hears(&mut self, change: &str, node: SocketAddr) -> Result<()> {
        assert_eq!(timeout(PROMISED, self.0.event()).await??, Event::Topology { change: change.into(), node });
        ensure!(self.peers().await?.contains(&node.ip()) == (change == "NEW_NODE"), "the event came first");
        Ok(())
    }

    async fn hears_nothing_and_sees(&mut self, peers: &[&SimulatedProxy]) -> Result<()> {
        sleep(LONG).await;
        assert_eq!(self.peers().await?, Vec::from_iter(peers.iter().map(|proxy| proxy.address().ip())));
        assert_eq!(self.0.take_events(), []);
        Ok(())
    }
}

/// Two proxies, and a driver of the first that has heard of the second.
async fn pair(cluster: &ScriptedCluster) -> Result<(SimulatedProxy, SimulatedProxy, Control)> {
    let (first, second) = (start(cluster, "rack1").await, start(cluster, "rack2").await);
    let mut control = Control::to(&first).await?;
    assert!(control.peers().await?.is_empty());
    name(&[&first, &second]);
    control.hears("NEW_NODE", second.address()).await?;
    Ok((first, second, control))
}

#[test]
fn a_new_proxy_shows_the_whole_fleet_at_once_and_all_agree_on_who_it_is() {
    simulate(async || {
        let cluster = three_racks().start();
        let (first, second, mut control) = pair(&cluster).await?;
        let third = start(&cluster, "rack3").await;
        let mut own = Control::to(&third).await?;
        assert_eq!(own.peers().await?, [&first, &second].map(|proxy| proxy.address().ip()));

        name(&[&first, &second, &third]);
        control.hears("NEW_NODE", third.address()).await?;
        let select = "SELECT data_center, rack, host_id, tokens FROM system";
        let as_seen =
            control.0.call(format!("{select}.peers WHERE peer = '{}'", third.address().ip())).await?.rows()?;
        assert_eq!(as_seen.column::<String>("rack")?, ["rack3"]);
        let as_said = own.0.call(format!("{select}.local")).await?.rows()?;
        for column in ["data_center", "host_id", "tokens"] {
            assert_eq!(as_seen.column::<Vec<u8>>(column)?, as_said.column::<Vec<u8>>(column)?);
        }
        Ok(())
    });
}

#[test]
fn a_driver_that_reads_the_peers_and_then_registers_misses_nobody() {
    simulate(async || {
        let cluster = three_racks().start();
        let (first, second, mut control) = pair(&cluster).await?;
        let mut late = Control(Client::connect(first.address()).await?);
        assert_eq!(late.peers().await?, [second.address().ip()]);
        let third = start(&cluster, "rack3").await;
        name(&[&first, &second, &third]);
        control.hears("NEW_NODE", third.address()).await?;

        late.0.call(Request::register(&["TOPOLOGY_CHANGE"])).await?.ok()?;
        late.hears("NEW_NODE", third.address()).await?;
        late.hears_nothing_and_sees(&[&second, &third]).await
    });
}

#[test]
fn a_change_shows_while_no_node_answers() {
    simulate(async || {
        let cluster = three_racks().start();
        let (first, second, mut control) = pair(&cluster).await?;
        let third = start(&cluster, "rack3").await;
        Control::to(&third).await?.peers().await?;
        cluster.nodes().iter().for_each(|node| node.freeze());
        name(&[&first, &second, &third]);
        control.hears("NEW_NODE", third.address()).await
    });
}

#[test]
fn proxies_that_come_together_join_one_at_a_time() {
    simulate(async || {
        let cluster = three_racks().start();
        let (first, second, mut control) = pair(&cluster).await?;
        let (third, fourth) = (start(&cluster, "rack3").await, start(&cluster, "rack3").await);
        name(&[&first, &second, &third, &fourth]);
        control.0.event().await?;
        sleep(Duration::from_millis(2500)).await;
        assert_eq!(control.peers().await?.len(), 2);
        timeout(Duration::from_secs(1), control.0.event()).await??;
        assert_eq!(control.peers().await?.len(), 3);
        Ok(())
    });
}

#[test]
fn a_proxy_is_lost_in_time_however_it_goes() {
    for way in ["leaves", "dies", "dies unnamed", "falls silent unnamed", "is only unnamed"] {
        simulate(async || {
            let cluster = three_racks().start();
            let (first, second, mut control) = pair(&cluster).await?;
            if way.ends_with("unnamed") {
                name(&[&first]);
            }
            let going = async {
                match way {
                    "leaves" => stop(&second, PROMISED).await,
                    "dies" | "dies unnamed" => stop(&second, Duration::ZERO).await,
                    "falls silent unnamed" => Network::current().unwrap().silence(second.address(), 2 * LONG),
                    _ => {}
                }
            };
            tokio::join!(going, control.hears("REMOVED_NODE", second.address())).1?;
            control.hears_nothing_and_sees(&[]).await
        });
    }
}

#[test]
fn a_failed_lookup_removes_nobody_even_across_a_reload() {
    simulate(async || {
        let cluster = three_racks().start();
        let (first, second, mut control) = pair(&cluster).await?;
        name(&[]);
        control.hears_nothing_and_sees(&[&second]).await?;
        first.reload(|files| files.sink_key("connect_timeout_ms", json!(777))).await?;
        assert_eq!(control.peers().await?, [second.address().ip()]);
        control.hears_nothing_and_sees(&[&second]).await
    });
}

#[test]
fn nor_does_a_short_gap_in_dns_or_a_silence_between_proxies() {
    simulate(async || {
        let cluster = three_racks().start();
        let (first, second, mut control) = pair(&cluster).await?;
        name(&[&first]);
        sleep(Duration::from_secs(4)).await;
        name(&[&first, &second]);
        sleep(Duration::from_secs(2)).await;
        Network::current().unwrap().silence(second.address(), 2 * LONG);
        control.hears_nothing_and_sees(&[&second]).await
    });
}

#[test]
fn only_a_proxy_of_the_same_cluster_is_listed() {
    simulate(async || {
        // The two clusters have the same name.
        let (cluster, other) = (three_racks().start(), three_racks().start());
        let (own, foreign) = (start(&cluster, "rack1").await, start(&other, "rack1").await);
        let unnamed = Rig::before(other, |same| same).await;
        [&own, &foreign, &unnamed.proxy]
            .iter()
            .for_each(|it| ["another cluster", "Cannot look up"].iter().for_each(|text| it.allow(text)));
        let hosts = [own.address(), foreign.address(), unnamed.proxy.address(), cluster.node(0).address];
        Network::current().unwrap().set_name(NAME, hosts.map(|it| it.ip()));
        Control::to(&own).await?.hears_nothing_and_sees(&[]).await?;
        let warning = format!("Not listing {} as a sibling: it serves another cluster", foreign.address());
        assert_eq!(own.log().iter().filter(|line| line.message.contains(&warning)).count(), 1);
        Ok(())
    });
}

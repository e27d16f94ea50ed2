//! Slow replicas and slow racks are avoided, and used again once they recover.

use crate::support::*;
use anyhow::Result;
use serde_json::json;
use std::time::{Duration, Instant};
use test_helpers::cluster::Cluster;
use test_helpers::proxy::Proxy;
use test_helpers::wait;
use test_helpers::wire::{Client, Prepared};

/// Reads `rf5.kv`, which every node of the data center holds.
struct Reader<'a> {
    cluster: &'a Cluster,
    client: Client,
    select: Prepared,
}

impl<'a> Reader<'a> {
    async fn new(cluster: &'a Cluster, proxy: &Proxy) -> Result<Self> {
        let mut client = Client::connect(proxy.address()).await?;
        let select = client.prepare(&format!("SELECT k FROM rf5.kv WHERE k = ? /* {} */", mark())).await?;
        Ok(Self { cluster, client, select })
    }

    /// Sends `count` reads, keeping `in_flight` outstanding, and returns the part that `nodes` got.
    async fn share_of(&mut self, nodes: &[usize], count: i32, in_flight: i32) -> f64 {
        let tap = self.cluster.tap();
        for turn in 0..count + in_flight {
            if turn >= in_flight {
                self.client.receive().await.unwrap().rows().unwrap();
            }
            if turn < count {
                self.client.send(self.select.execute().value(turn)).await.unwrap();
            }
        }
        let receivers = tap.nodes_that_received(&self.select.id);
        receivers.iter().filter(|node| nodes.contains(node)).count() as f64 / receivers.len() as f64
    }
}

async fn slow_replica_is_avoided_and_then_forgiven(in_flight: i32, count: i32) -> Result<()> {
    let cluster = exclusive().await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let mut reader = Reader::new(&cluster, &proxy).await?;
    let slow = [RACK1[1]];
    wait::until("an even split", async || (0.3..0.7).contains(&reader.share_of(&slow, count, in_flight).await)).await;

    cluster.relay(slow[0]).delay(Duration::from_millis(50));
    let share = reader.share_of(&slow, count, in_flight).await;
    assert!(share < 0.05, "the slow replica got {:.1}%", share * 100.0);

    cluster.relay(slow[0]).heal();
    let healed = Instant::now();
    while reader.share_of(&slow, count / 10, in_flight).await < 0.3 {
        assert!(healed.elapsed() < Duration::from_secs(15), "the replica did not get its share back");
    }
    println!("{:.2}% while slow, back after {:.1?}", share * 100.0, healed.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_slow_replica_is_avoided_one_request_at_a_time() -> Result<()> {
    slow_replica_is_avoided_and_then_forgiven(1, 1000).await
}

#[tokio::test]
async fn a_slow_replica_is_avoided_with_32_in_flight() -> Result<()> {
    slow_replica_is_avoided_and_then_forgiven(32, 5000).await
}

#[tokio::test]
async fn a_slow_rack_is_left_for_a_while_unless_that_is_turned_off() -> Result<()> {
    let cluster = exclusive().await;
    let in_rack3 =
        || proxy().cluster_sink(&[cluster.node(0).address], "dc1", "rack3").sink_key("quiet_after_ms", json!(5000));
    let by_default = in_rack3().allow("slow").start().await;
    let turned_off = in_rack3().sink_key("leave_slow_rack", json!(false)).start().await;
    let (mut leaver, mut stayer) =
        (Reader::new(&cluster, &by_default).await?, Reader::new(&cluster, &turned_off).await?);
    wait::until("traffic to stay in the rack", async || leaver.share_of(&RACK3, 200, 4).await > 0.9).await;

    cluster.relay(RACK3[0]).delay(Duration::from_millis(200));
    wait::until("traffic to leave the rack", async || {
        let (left, stayed) = tokio::join!(leaver.share_of(&RACK3, 400, 16), stayer.share_of(&RACK3, 100, 16));
        assert_eq!(stayed, 1.0);
        left < 0.1
    })
    .await;
    assert_eq!(leaver.share_of(&DC1, 200, 4).await, 1.0);

    cluster.relay(RACK3[0]).heal();
    wait::until("traffic to return to the rack", async || leaver.share_of(&RACK3, 200, 4).await > 0.9).await;
    Ok(())
}

//! Nodes that pause or are slow, and the second requests that hide it.

use crate::simulation::{Rig, simulate};
use anyhow::Result;
use serde_json::json;
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::rig::{RunningProxy, fresh_key, is_row_of, one_node, read, served, three_racks, write};
use test_helpers::scripted::{Fault, READ, Received, ScriptedCluster};
use test_helpers::wire::{Client, Request, Version, consistency};
use tokio::time::{Instant, sleep};

const SCAN: &str = "SELECT key, value FROM shop.items WHERE token(key) > ? AND token(key) <= ?";

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How long the last of `requests` took to succeed.
async fn time(client: &mut Client, requests: impl IntoIterator<Item = Request>) -> Result<Duration> {
    let began = Instant::now();
    client.pipeline(requests).await?.into_iter().try_for_each(|reply| reply.ok().map(drop))?;
    Ok(began.elapsed())
}

fn scan() -> Request {
    Request::query(SCAN).value(0_i64).value(1_i64)
}

#[test]
fn with_the_whole_rack_frozen_no_read_waits_half_a_second() {
    let four_and_one = || ScriptedCluster::racks(&["rack1", "rack1", "rack1", "rack1", "rack2"]);
    for nodes in [three_racks, four_and_one] {
        simulate(async || {
            let rig = Rig::start(nodes()).await;
            let mut client = rig.client().await?;
            let statement = client.prepare(READ).await?;
            let rack = || rig.cluster.nodes().iter().filter(|node| node.rack == "rack1");
            rack().for_each(|node| node.freeze());

            let mut newcomer = rig.connector().version(Version::V5).connect().await?;
            let reads = (0..1000).map(|_| statement.execute().value(fresh_key().as_str()));
            let others = [scan(), "SELECT * FROM shop.items".into(), "SELECT * FROM system_schema.keyspaces".into()];
            let waits =
                tokio::try_join!(biased; time(&mut client, reads.chain(others)), time(&mut newcomer, [read("new")]))?;
            assert!(waits.0.max(waits.1) < millis(500), "{waits:?}");

            sleep(millis(500)).await;
            assert!(time(&mut client, (0..100).map(|_| write(&fresh_key()))).await? < millis(20));
            rack().for_each(|node| node.thaw());
            rig.wait_until_routed_to(0, &mut client).await;
            Ok(())
        });
    }
}

#[test]
fn a_frozen_node_gets_nothing_after_200_ms_and_everything_once_it_thaws() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        rig.cluster.node(0).freeze();
        client.send(write("stuck")).await?;
        sleep(millis(200)).await;
        client.call(write("later")).await?.void()?;

        sleep(millis(3000)).await;
        rig.cluster.node(0).thaw();
        client.receive().await?.void()?;
        assert_eq!(rig.route(&mut client).await?, [0]);
        assert_eq!(rig.cluster.nodes_that_received("stuck"), [0]);
        assert!(matches!(rig.cluster.nodes_that_received("later")[..], [1 | 2]));
        Ok(())
    });
}

#[test]
fn a_node_that_is_busy_for_nine_seconds_is_waited_for() {
    for nodes in [one_node, three_racks] {
        simulate(async || {
            let rig = Rig::start(nodes()).await;
            rig.proxy.allow("answered nothing for 5 s");
            let (mut client, mut unpooled) =
                (rig.client().await?, rig.connector().version(Version::V5).connect().await?);
            rig.cluster.node(0).freeze();
            client.send(write("patient")).await?;
            unpooled.send(write("behind a handshake")).await?;
            sleep(millis(9000)).await;
            rig.cluster.node(0).thaw();

            client.receive().await?.void()?;
            unpooled.receive().await?.void()?;
            assert_eq!(rig.cluster.nodes_that_ran("patient"), [0]);
            assert_eq!(rig.cluster.nodes_that_ran("behind a handshake").len(), 1);
            Ok(())
        });
    }
}

#[test]
fn a_distant_node_is_not_taken_for_quiet() {
    simulate(async || {
        let cluster = three_racks().start();
        let network = Network::current().unwrap();
        cluster.addresses().into_iter().for_each(|node| network.set_latency(node, millis(60)));
        let rig = Rig::before(cluster, |proxy| proxy.sink_key("leave_slow_rack", json!(false))).await;
        let mut client = rig.client().await?;
        rig.wait_until_routed_to(0, &mut client).await;
        for _ in 0..100 {
            client.call(write("key").timestamp(1)).await?.void()?;
        }
        assert_eq!(rig.cluster.nodes_that_received("key"), [0; 100]);
        Ok(())
    });
}

#[test]
fn only_a_plain_read_of_one_partition_is_hedged() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        client.prepare(READ).await?;
        let serial = read("serial").consistency(consistency::SERIAL);
        for (request, is_hedged) in
            [(read("plain"), true), (scan(), false), (serial, false), (write("write").timestamp(1), false)]
        {
            rig.cluster.take_received();
            rig.cluster.inject(Fault::Delay(millis(2000)).when(Received::touches_items).times(1));
            let waited = time(&mut client, [request.clone()]).await?;
            assert_eq!(waited < millis(50), is_hedged, "{waited:?} for {request:?}");
            assert_eq!(rig.cluster.count(Received::touches_items), 1 + usize::from(is_hedged), "{request:?}");
        }
        served(&mut client).await.map(drop)
    });
}

#[test]
fn a_hedge_that_fails_does_not_fail_its_read() {
    for fault in
        [Fault::unavailable(), Fault::refuse(test_helpers::wire::code::INVALID, "no such table"), Fault::HangUp]
    {
        simulate(async || {
            let rig = Rig::start(three_racks()).await.expecting_trouble();
            let mut client = rig.client().await?;
            rig.cluster.inject(Fault::Delay(millis(1000)).on_key("key").on_node(0));
            rig.cluster.inject(fault.on_key("key"));
            is_row_of(&client.call(read("key")).await?, "key")?;
            assert!(rig.cluster.nodes_that_received("key").len() > 1);
            Ok(())
        });
    }
}

#[test]
fn either_setting_keeps_a_slow_read_in_its_rack() {
    for key in ["hedge_reads", "leave_slow_rack"] {
        simulate(async || {
            let rig = Rig::start_with(three_racks(), |proxy| proxy.sink_key(key, json!(false))).await;
            let mut client = rig.client().await?;
            rig.cluster.inject(Fault::Delay(millis(1000)));
            assert_eq!(rig.route(&mut client).await?, [0]);
            Ok(())
        });
    }
}

/// 5% of 4,000 reads, and a burst.
const BUDGET: usize = 250;

/// Returns how many more than 4,000 reads the nodes got.
async fn extra_reads(rig: &Rig) -> Result<usize> {
    let mut client = rig.client().await?;
    rig.cluster.take_received();
    for _ in 0..200 {
        time(&mut client, (0..20).map(|_| read(&fresh_key()))).await?;
    }
    Ok(rig.cluster.count(Received::touches_items) - 4000)
}

#[test]
fn hedges_keep_to_their_budget() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        rig.cluster.inject(Fault::Delay(millis(500)).when(|it| it.touches_items() && fastrand::u8(..10) == 0));
        let extra = extra_reads(&rig).await?;
        assert!((100..=BUDGET).contains(&extra), "{extra}");
        Ok(())
    });
}

#[test]
fn hedges_stop_when_every_node_is_slow() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        rig.cluster.inject(Fault::Delay(millis(300)));
        let extra = extra_reads(&rig).await?;
        assert!(extra <= 50, "{extra}");
        Ok(())
    });
}

/// Heartbeats queue behind statements on a saturated node, so it looks quiet.
#[test]
fn a_saturated_cluster_does_not_get_every_request_twice() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        client.prepare(READ).await?;
        rig.cluster.inject(Fault::Delay(millis(400)).when(|_| true));
        rig.cluster.take_received();
        time(&mut client, (0..1000).map(|_| write(&fresh_key()).timestamp(1))).await?;
        assert!(rig.cluster.count(Received::touches_items) < 1020);

        let extra = extra_reads(&rig).await?;
        assert!(extra <= BUDGET, "{extra}");
        Ok(())
    });
}

#[test]
fn a_connection_that_is_dropped_in_silence_is_replaced() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut client = rig.client().await?;
        let key = served(&mut client).await?;
        let dropped = rig.cluster.received(|it| it.has_key(&key))[0].connection;
        rig.cluster.inject(Fault::NeverAnswer.when(move |it| it.connection == dropped).on_node(0));

        let began = Instant::now();
        rig.wait_until_routed_to(0, &mut client).await;
        assert!(began.elapsed() < millis(3000));
        Ok(())
    });
}

#[test]
fn few_writes_that_must_not_run_twice_reach_a_frozen_node() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        rig.cluster.node(0).freeze();
        for _ in 0..200 {
            client.send(write("key")).await?;
            sleep(millis(4)).await;
        }
        rig.cluster.node(0).thaw();
        rig.wait_until_received("key", 200).await;
        let stuck = rig.cluster.count(|it| it.node == 0 && it.has_key("key"));
        assert!(stuck <= 12, "{stuck}");
        Ok(())
    });
}

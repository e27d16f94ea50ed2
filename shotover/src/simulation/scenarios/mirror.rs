//! A Tee whose follower is down, frozen or slow, with no migration under way.

use crate::Counter;
use crate::simulation::{Rig, simulate};
use serde_json::json;
use std::time::Duration;
use test_helpers::proxy::ShotoverNode;
use test_helpers::rig::{RunningProxy, one_node, read, write};
use test_helpers::scripted::{Fault, Gate, Received, ScriptedCluster};
use test_helpers::wire::{Request, opcode};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

/// Counters are global, so each test gives its Tee a name of its own.
async fn mirrored(name: &str, behavior: &str) -> (Rig, ScriptedCluster) {
    let (mirror, own) = (one_node().start(), ShotoverNode::new("dc1", "rack1"));
    let sink = json!({"first_contact_points": mirror.addresses(), "local_shotover_host_id": own.host_id, "shotover_nodes": [own]});
    let tee = json!({"Tee": {"name": name, "behavior": behavior, "chain": [{"CassandraSinkCluster": sink}]}});
    let rig = Rig::start_with(one_node(), |proxy| proxy.transform(tee)).await;
    rig.proxy.allow("");
    (rig, mirror)
}

fn lost(name: &str) -> u64 {
    let of = |reason| Counter::new("shotover_tee_lost_writes_total", "", &[("chain", name), ("reason", reason)]).get();
    ["queue_full", "failed", "unconfirmed", "stopped"].map(of).iter().sum()
}

fn ran(cluster: &ScriptedCluster, key: &str) -> usize {
    cluster.nodes_that_ran(key).len()
}

fn void() -> Fault {
    Fault::Forge(opcode::RESULT, vec![0, 0, 0, 1])
}

#[test]
fn writes_wait_a_minute_for_a_follower_that_is_down_and_are_counted_if_it_stays_down() {
    simulate(async || {
        let (rig, mirror) = mirrored("down", "Ignore").await;
        let mut client = rig.client().await?;
        for (key, outage, expected) in [("brief", 60, (50, 0)), ("long", 120, (0, 50))] {
            mirror.stop(0).await;
            for _ in 0..50 {
                client.call(write(key)).await?.void()?;
                client.call(read("key")).await?.rows()?;
            }
            sleep(outage * SECOND).await;
            mirror.start(0);
            sleep(20 * SECOND).await;
            assert_eq!((ran(&mirror, key), lost("down")), expected, "{key}");
        }
        Ok(())
    });
}

#[test]
fn only_a_write_that_may_run_twice_is_resent_after_a_timeout() {
    simulate(async || {
        let (rig, mirror) = mirrored("twice", "Ignore").await;
        let mut client = rig.client().await?;
        let counting = Request::query("UPDATE shop.items SET n = n + 1 WHERE key = ?").value("counted");
        for (key, request, expected) in [("plain", write("plain"), (4, 0)), ("counted", counting, (1, 1))] {
            mirror.inject(Fault::HangUp.on_key(key).times(3));
            client.call(request).await?.void()?;
            sleep(30 * SECOND).await;
            assert_eq!((ran(&mirror, key), lost("twice")), expected, "{key}");
        }
        Ok(())
    });
}

#[test]
fn a_frozen_follower_delays_the_clients_of_a_comparing_tee_once() {
    simulate(async || {
        let (rig, mirror) = mirrored("frozen", "LogWarningOnMismatch").await;
        let (mut client, gate, began) = (rig.client().await?, Gate::default(), Instant::now());
        mirror.inject(gate.hold());
        for _ in 0..50 {
            client.call(read("key")).await?.rows()?;
            client.call(write("written")).await?.void()?;
        }
        assert!(began.elapsed() < 2 * SECOND, "{:?}", began.elapsed());
        sleep(60 * SECOND).await;
        gate.open();
        sleep(10 * SECOND).await;
        assert!(ran(&mirror, "written") >= 50 && lost("frozen") == 0);

        mirror.heal();
        mirror.inject(Fault::LargeRow(3).on_key("unlike"));
        for _ in 0..2 {
            client.call(read("unlike")).await?.rows()?;
            sleep(SECOND).await;
        }
        assert!(rig.proxy.log().iter().any(|line| line.message.starts_with("Tee mismatch")));
        Ok(())
    });
}

#[test]
fn a_truncate_keeps_its_place_across_a_reload() {
    simulate(async || {
        let (rig, mirror) = mirrored("ordered", "Ignore").await;
        let (mut client, gate) = (rig.client().await?, Gate::default());
        let truncates = |it: &Received| it.is_query_containing("TRUNCATE");
        [&rig.cluster, &mirror].iter().for_each(|side| side.inject(void().when(truncates)));
        mirror.inject(gate.hold().on_key("before"));
        client.call(write("before")).await?.void()?;
        client.call("TRUNCATE shop.items").await?.void()?;
        rig.proxy.reload(|it| it.sink_key("connect_timeout_ms", json!(9000))).await?;
        client.call(write("after")).await?.void()?;
        sleep(SECOND).await;
        assert_eq!((mirror.count(truncates), ran(&mirror, "after")), (0, 0));
        gate.open();
        sleep(SECOND).await;
        let order = mirror.received(|it| truncates(it) || it.has_key("after"));
        assert_eq!(Vec::from_iter(order.iter().map(truncates)), [true, false]);
        Ok(())
    });
}

#[test]
fn a_call_is_no_write_and_an_idle_tee_sends_nothing_of_its_own() {
    simulate(async || {
        let (rig, mirror) = mirrored("calls", "FailOnMismatch").await;
        rig.cluster.inject(void().when(|it| it.is_query_containing("CALL")));
        rig.client().await?.call("CALL InsightsRpc.reportInsight('{}')").await?.void()?;
        sleep(60 * SECOND).await;
        for side in [&rig.cluster, &mirror] {
            assert_eq!(side.count(|it| it.is_query_containing("shotover_migration")), 0);
        }
        assert_eq!((mirror.count(|it| it.is_query_containing("CALL")), lost("calls")), (0, 0));
        Ok(())
    });
}

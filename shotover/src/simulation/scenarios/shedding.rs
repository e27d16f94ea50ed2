//! LoadShedding before clusters that are flooded, and before some that only look so.

use crate::simulation::load::{Application, Figures, Pace};
use crate::simulation::{Rig, proxy::Simulator, simulate};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::time::Duration;
use test_helpers::rig::{Host, RunningProxy, one_node};
use test_helpers::scripted::{Capacity, Fault, READ, ScriptedCluster, ScriptedSpec};
use test_helpers::wire::Client;
use tokio::time::Instant;

const FLOOD: Pace = Pace::InFlight(900);
const HUNDRED_A_SECOND: Pace = Pace::Steady(1);

async fn shedding(nodes: ScriptedSpec, keys: Value) -> Rig {
    Rig::start_with(nodes, |proxy| proxy.workers(2).transform(json!({"LoadShedding": keys}))).await
}

async fn run_for(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

#[track_caller]
fn expect(figures: Figures, holds: impl Fn(&Figures) -> bool) -> Result<()> {
    ensure!(holds(&figures), "{figures:?} at {}", std::panic::Location::caller());
    Ok(())
}

fn is_spared(figures: &Figures) -> bool {
    figures.refused == 0 && figures.median < 100
}

#[test]
fn a_flood_is_shed_and_its_neighbour_is_served_also_across_a_reload() {
    simulate(async || {
        let rig = shedding(one_node(), json!({})).await;
        Capacity::of(&rig.cluster, 0, 1, 2);
        let flood = Application::start(rig.connector(), "flood", FLOOD).await?;
        let shop = Application::start(rig.connector(), "shop", HUNDRED_A_SECOND).await?;
        run_for(5).await;
        rig.proxy.reload(|same| same).await?;

        let (mut twin, began) = (rig.connector().application("flood").connect().await?, Instant::now());
        twin.call("SELECT * FROM system_schema.columns").await?.rows()?;
        twin.prepare(&format!("{READ} LIMIT 1")).await?;
        ensure!(began.elapsed() < Duration::from_millis(100), "driver metadata waited");
        run_for(5).await;

        expect(shop.during(0..2), is_spared)?;
        expect(shop.during(2..10), |it| is_spared(it) && it.p99 < 60)?;
        expect(flood.during(2..10), |it| it.refused > 5000 && it.per_second > 380.0 && it.p99 < 800)?;
        flood.set(Pace::InFlight(0));
        shop.set(Pace::InFlight(0));
        run_for(1).await;
        let answered = [flood, shop].map(|it| it.during(0..20).per_second * 20.0).iter().sum::<f64>();
        ensure!(rig.cluster.count(|it| it.touches_items()) == answered.round() as usize, "a shed request ran");
        Ok(())
    });
}

#[test]
fn a_flood_is_found_although_it_fits_a_limit_from_better_times() {
    simulate(async || {
        let rig = shedding(one_node(), json!({})).await;
        let node = Capacity::of(&rig.cluster, 0, Capacity::UNLIMITED, 500);
        let flood = Application::start(rig.connector(), "flood", Pace::InFlight(1500)).await?;
        let shop = Application::start(rig.connector(), "shop", HUNDRED_A_SECOND).await?;
        run_for(8).await;
        flood.set(Pace::InFlight(0));
        node.set(Capacity::UNLIMITED, 2);
        run_for(4).await;
        node.set(1, 2);
        flood.set(Pace::InFlight(400));
        run_for(12).await;
        expect(shop.during(0..24), |it| it.refused == 0)?;
        expect(shop.during(20..24), is_spared)
    });
}

#[test]
fn floods_share_the_cluster_by_their_weights_and_not_by_their_size() {
    simulate(async || {
        let nodes = one_node().role("web", "secret").role("batch", "secret");
        let rig = shedding(nodes, json!({"weights": {"checkout": 4, "batch": 0.5}})).await;
        Capacity::of(&rig.cluster, 0, 2, 4);
        let start = |role, name, pace| Application::start(rig.connector().login(role, "secret"), name, pace);
        let checkout = start("web", "checkout", Pace::InFlight(50)).await?;
        let search = start("web", "search", Pace::InFlight(400)).await?;
        let export = start("batch", "search", Pace::InFlight(400)).await?;
        run_for(9).await;
        for (application, weight) in [(checkout, 4.0), (search, 1.0), (export, 0.5)] {
            expect(application.during(3..9), |it| (it.per_second / (500.0 * weight / 5.5) - 1.0).abs() < 0.15)?;
        }
        Ok(())
    });
}

#[test]
fn the_limit_follows_steps_in_the_clusters_capacity() {
    simulate(async || {
        let rig = shedding(one_node(), json!({})).await;
        let node = Capacity::of(&rig.cluster, 0, 8, 20);
        let flood = Application::start(rig.connector(), "flood", FLOOD).await?;
        let shop = Application::start(rig.connector(), "shop", HUNDRED_A_SECOND).await?;
        for (step, workers) in (0..).zip([8, 32, 6]) {
            node.set(workers, 20);
            run_for(7).await;
            let settled = 7 * step + 3..7 * step + 7;
            expect(flood.during(settled.clone()), |it| it.per_second + 100.0 > 0.9 * 50.0 * workers as f64)?;
            expect(shop.during(settled), |it| is_spared(it) && it.p99 < 150)?;
        }
        expect(shop.during(0..21), is_spared)
    });
}

#[test]
fn a_ramp_is_shed_only_past_the_capacity_and_no_longer_than_it_lasts() {
    simulate(async || {
        let rig = shedding(one_node(), json!({})).await;
        Capacity::of(&rig.cluster, 0, 7, 10);
        let ramp = Application::start(rig.connector(), "ramp", HUNDRED_A_SECOND).await?;
        let shop = Application::start(rig.connector(), "shop", HUNDRED_A_SECOND).await?;
        for hundreds in (1..=12).chain([12, 12, 12, 3, 3, 3]) {
            ramp.set(Pace::Steady(hundreds));
            run_for(1).await;
        }
        expect(ramp.during(0..6), is_spared)?;
        expect(ramp.during(11..15), |it| it.refused > 1000 && it.per_second > 540.0)?;
        expect(ramp.during(16..18), is_spared)?;
        expect(shop.during(0..18), |it| is_spared(it) && it.p99 < 300)
    });
}

#[test]
fn a_healthy_cluster_sees_no_refusal_when_its_reads_become_slow() {
    simulate(async || {
        let rig = shedding(one_node(), json!({})).await;
        let node = Capacity::of(&rig.cluster, 0, Capacity::UNLIMITED, 1);
        let steady = Application::start(rig.connector(), "steady", Pace::Steady(5)).await?;
        let eager = Application::start(rig.connector(), "eager", Pace::InFlight(2)).await?;
        for (step, (millis, in_flight)) in (0..).zip([(1, 2), (200, 300), (1000, 900), (30, 20)]) {
            node.set(Capacity::UNLIMITED, millis);
            eager.set(Pace::InFlight(in_flight));
            run_for(if millis == 1000 { 20 } else { 6 }).await;
            let end = 6 * step + 6 + if step >= 2 { 14 } else { 0 };
            expect(steady.during(end - 3..end), |it| it.median <= u128::from(millis) + 10)?;
        }
        [steady, eager].iter().try_for_each(|application| expect(application.during(0..38), |it| it.refused == 0))
    });
}

#[test]
fn nor_does_one_that_was_busy_with_quick_reads() {
    for millis in [15, 60, 700] {
        simulate(async || {
            let rig = shedding(one_node(), json!({})).await;
            let node = Capacity::of(&rig.cluster, 0, 1, 1);
            let eager = Application::start(rig.connector(), "eager", Pace::InFlight(150)).await?;
            run_for(3).await;
            node.set(Capacity::UNLIMITED, millis);
            let seconds = if millis < 100 { 3 } else { 12 };
            run_for(seconds).await;
            expect(eager.during(0..20), |it| it.refused == 0)?;
            expect(eager.during(seconds + 2..seconds + 3), |it| it.median <= u128::from(millis) + 10)
        });
    }
}

#[test]
fn one_slow_or_stuck_node_does_not_get_the_others_requests_refused() {
    simulate(async || {
        let rig = shedding(ScriptedCluster::racks(&["rack1"; 3]).keyspace("shop", 1), json!({})).await;
        let nodes = [0, 1, 2].map(|node| Capacity::of(&rig.cluster, node, Capacity::UNLIMITED, 2));
        let shop = Application::start(rig.connector(), "shop", Pace::Steady(6)).await?;
        run_for(2).await;
        nodes[2].set(Capacity::UNLIMITED, 300);
        run_for(8).await;
        expect(shop.during(2..10), |it| it.refused == 0 && it.median < 20 && it.per_second > 560.0)?;

        rig.cluster.heal();
        rig.cluster.inject(Fault::NeverAnswer.when(|it| it.touches_items()).on_node(2));
        run_for(6).await;
        expect(shop.during(10..16), |it| it.refused == 0 && it.median < 20 && it.per_second > 300.0)
    });
}

#[test]
fn several_proxies_keep_one_queue_short_and_a_latecomer_gets_its_share() {
    simulate(async || {
        let rig = shedding(one_node(), json!({})).await;
        Capacity::of(&rig.cluster, 0, 30, 20);
        let mut proxies = Vec::new();
        for _ in 0..4 {
            proxies.push(Simulator::start(Rig::proxy_for(&rig.cluster).transform(json!("LoadShedding"))).await);
        }
        let start = |proxy: usize, name, pace| Application::start(Client::to(proxies[proxy].address()), name, pace);
        let beside_a_flood = start(0, "shop", HUNDRED_A_SECOND).await?;
        let alone = Application::start(rig.connector(), "shop", HUNDRED_A_SECOND).await?;
        let mut floods = Vec::new();
        for (proxy, then) in [0, 0, 5, 15].into_iter().enumerate() {
            floods.push(start(proxy, "flood", Pace::InFlight(400)).await?);
            run_for(then).await;
        }

        for shop in [beside_a_flood, alone] {
            expect(shop.during(12..20), |it| is_spared(it) && it.p99 < 250)?;
        }
        let rate = |(flood, from): (&Application, u64)| flood.during(from..from + 8).per_second;
        let rates = Vec::from_iter(floods.iter().zip([12, 12, 12, 7]).map(rate));
        ensure!(rates.iter().sum::<f64>() > 0.9 * 1300.0 && rates.iter().all(|&rate| rate > 150.0), "{rates:?}");
        Ok(())
    });
}

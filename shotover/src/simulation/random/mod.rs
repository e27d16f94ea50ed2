//! A minute of random traffic under random faults, and then the invariants of `docs/architecture.md`.

mod faults;
mod uneven;

use super::{Rig, Run, run};
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use std::time::Duration;
use test_helpers::rig::RunningProxy;
use test_helpers::traffic::{self, Ledger, User, setting};
use tokio::time::{Instant, sleep};
use tracing::info;

/// How many a plain test run takes, from seed 0 on.
const SEEDS: u64 = 48;

const TRAFFIC_LASTS: Duration = Duration::from_secs(60);

/// Longer than any deadline, backoff or silence.
const RECOVERY: Duration = Duration::from_secs(40);

const LAYOUTS: [&[&str]; 4] = [
    &["rack1"],
    &["rack1", "rack2", "rack3"],
    &["rack1", "rack1", "rack2", "rack3"],
    &["rack2", "rack1", "rack1", "rack1", "rack2"],
];

async fn use_until(end: Instant, mut user: User) -> Result<Ledger> {
    let longest_pause = fastrand::choice([1000, 4000, 10_000]).unwrap();
    while Instant::now() < end {
        user.act().await?;
        sleep(Duration::from_millis(fastrand::u64(..longest_pause))).await;
    }
    user.finish().await
}

async fn story() -> Result<()> {
    if fastrand::bool() { uneven::story().await } else { story_of_any_faults().await }
}

async fn story_of_any_faults() -> Result<()> {
    let (racks, workers) = (fastrand::choice(LAYOUTS).unwrap(), fastrand::usize(1..=3));
    let deadline = Duration::from_secs(fastrand::choice([2, 4, 12]).unwrap());
    info!("nodes in {racks:?}, {workers} workers, read_timeout {deadline:?}");
    let rig = Rig::start_with(traffic::nodes(racks), |proxy| {
        proxy.workers(workers).sink_key("read_timeout", json!(deadline.as_secs()))
    })
    .await;
    rig.proxy.allow("");
    let mirror = traffic::nodes(&["rack1"]).start();
    for cluster in [&rig.cluster, &mirror] {
        cluster.inject(traffic::random_faults(deadline));
    }

    let (end, user) = (Instant::now() + TRAFFIC_LASTS, |name| User::new(name, rig.proxy.address()));
    let users = try_join_all((0..6).map(|number| use_until(end, user(format!("c{number}")))));
    let mut ledger = Ledger::default();
    let (ledgers, ()) = tokio::try_join!(biased; users, faults::inject_until(end, &rig, &mirror))?;
    ledgers.into_iter().for_each(|own| ledger.add(own));

    info!("every fault is over");
    rig.cluster.heal();
    mirror.heal();
    sleep(RECOVERY).await;
    let after = use_until(Instant::now() + Duration::from_millis(1), user("after".into())).await?;
    ensure!(after.succeeded == after.answered, "requests still fail after the faults are over");
    ledger.add(after);
    sleep(Duration::from_secs(2)).await;

    ledger.audit(&rig.cluster)?;
    traffic::audit_runs(&mirror)?;
    ensure!(ledger.succeeded > 0, "no request succeeded, so the run proves nothing");
    let is_surprise = |line: &test_helpers::proxy::LogLine| line.message.contains("garbage");
    ensure!(!rig.proxy.log().iter().any(is_surprise), "the proxy took a node's honest reply for garbage");
    let buffered = rig.proxy.server.lock().await.buffered_bytes().await;
    ensure!(buffered == 0, "{buffered} bytes of the budget were never given back");
    Ok(())
}

/// `SEED=n` replays one run. `SIMULATE_SECONDS=n` goes on for that long, from a random seed or from `SEED`.
#[test]
#[expect(clippy::disallowed_methods, reason = "it runs for a real time, and reports it")]
fn the_invariants_hold_under_random_faults() {
    let (began, limit) = (std::time::Instant::now(), setting("SIMULATE_SECONDS").map(Duration::from_secs));
    let seeds = match (setting("SEED"), limit) {
        (None, None) => 0..SEEDS,
        (Some(seed), None) => seed..seed + 1,
        (first, Some(_)) => first.unwrap_or_else(|| fastrand::u32(..).into())..u64::MAX,
    };
    let (first, mut count, mut simulated) = (seeds.start, 0, Duration::ZERO);
    for seed in seeds.take_while(|_| limit.is_none_or(|limit| began.elapsed() < limit)) {
        let run = run(seed, story);
        run.assert_passed();
        (count, simulated) = (count + 1, simulated + run.simulated);
    }
    let real = began.elapsed();
    let speed = simulated.div_duration_f64(real);
    println!("{count} seeds from {first} passed: {simulated:.0?} simulated in {real:.1?}, {speed:.0} times as fast");
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    let trace = |seed| {
        let Run { history, digest, .. } = run(seed, story);
        assert!(history.len() > 1000);
        (history, digest)
    };
    let traces = [100, 101].map(trace);
    assert!([100, 101].map(trace) == traces, "a run went differently the second time");
    assert!(traces[0].1 != traces[1].1, "the seed makes no difference");
}

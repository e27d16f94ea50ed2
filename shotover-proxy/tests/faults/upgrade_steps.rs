//! Kills, stops or stalls either process at every step of an upgrade. Exactly one must be left serving.
//!
//! The two take turns to send a message, and log each. So by letting only one run at a time, and only until it has
//! logged its next, the test can halt an upgrade after any message.

use crate::rig::{Rig, one_node, served};
use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use serde_json::json;
use std::time::Duration;
use test_helpers::proxy::{Proxy, Signal};
use test_helpers::scripted::READ;
use test_helpers::traffic::setting;
use test_helpers::wait;
use test_helpers::wire::{Client, Version};

/// The ports, the offer, the statements, the clients and the end take two messages each, and one begins the move.
const MESSAGES: usize = 11;
/// Longer than a process waits for a step.
const STALL: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Victim {
    Old,
    New,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fate {
    Killed,
    Terminated,
    Stalled,
}

fn messages_sent(process: &Proxy) -> usize {
    process.log().iter().filter(|line| line.message.starts_with("Sent a message")).count()
}

/// Lets a process run until it has sent one more message.
async fn step(process: &Proxy, sent_before: usize) {
    process.signal(Signal::CONT);
    wait::until("the next message", async || messages_sent(process) > sent_before || process.has_exited()).await;
    process.signal(Signal::STOP);
}

/// Returns once the process has noticed, which it could otherwise do only after the upgrade is over.
async fn terminate(process: &Proxy) {
    process.signal(Signal::TERM);
    process.signal(Signal::CONT);
    let has_noticed = || process.log().iter().any(|line| line.message.contains("received SIGTERM"));
    wait::until("the signal to be noticed", async || has_noticed() || process.has_exited()).await;
}

async fn trial(halt_after: usize, victim: Victim, fate: Fate, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    // Many clients may take several batches, which would put the last steps out of reach.
    let (workers, count) = (random.usize(1..=2), if halt_after + 2 > MESSAGES { 1 } else { random.usize(1..40) });
    let level = json!("info,shotover::server::upgrade=debug");
    let Rig { proxy: old, cluster: _cluster } = Rig::start_with(one_node(), |it| {
        it.upgradable().workers(workers).config_key("main_log_level", level).allow("")
    })
    .await;
    let (connector, mut clients) = (Client::to(old.address()), Vec::new());
    for _ in 0..count {
        let version = random.choice(Version::ALL).context("no version")?;
        clients.push_mut(connector.clone().version(version).connect().await?).prepare(READ).await?;
    }

    old.signal(Signal::STOP);
    let new = old.spawn_successor(|same| same);
    let mut processes = [new, old];
    for message in 0..halt_after {
        step(&processes[message % 2], message / 2).await;
    }
    let (victim_at, other_at) = if victim == Victim::New { (0, 1) } else { (1, 0) };
    if fate == Fate::Terminated {
        terminate(&processes[victim_at]).await;
    }
    processes[other_at].signal(Signal::CONT);
    match fate {
        Fate::Killed => processes[victim_at].signal(Signal::KILL),
        Fate::Terminated => {}
        Fate::Stalled => tokio::time::sleep(STALL).await,
    }
    processes[victim_at].signal(Signal::CONT);

    wait::until("a process to exit", async || processes.iter().any(Proxy::has_exited)).await;
    processes.sort_by_key(Proxy::has_exited);
    let [survivor, gone] = &mut processes;
    gone.wait_for_exit().await;
    // A process that dies takes the clients that it has with it, and one that is stopped before any moves closes them.
    let may_lose_clients = fate == Fate::Killed || (victim, fate) == (Victim::Old, Fate::Terminated);
    for client in &mut clients {
        ensure!(served(client).await.is_ok() || may_lose_clients, "a client was closed");
    }
    wait::until_ok("a new client to be served", async || served(&mut connector.connect().await?).await).await;
    let mut client = connector.connect().await?;
    survivor.upgrade().await;
    served(&mut client).await.map(drop)
}

/// Lets every trial end, since one that is dropped midway can panic, and so hide the failure.
async fn run_all(trials: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    stream::iter(trials).buffer_unordered(12).collect::<Vec<_>>().await.into_iter().collect()
}

/// The signal and the last message both wait for the new process as it wakes. Which it sees first must not be chance.
#[tokio::test]
async fn a_new_process_that_is_stopped_just_before_the_commit_never_commits() -> Result<()> {
    run_all((0..48).map(|seed| trial(MESSAGES - 1, Victim::New, Fate::Terminated, seed))).await
}

/// `SEED=n` gives the trials other clients and workers.
#[tokio::test]
async fn whatever_befalls_either_process_at_any_step_exactly_one_serves() -> Result<()> {
    let mut trials = Vec::new();
    for halt_after in 1..=MESSAGES {
        for victim in [Victim::Old, Victim::New] {
            // After the last message the upgrade is over, and the new process is the only proxy.
            let is_over = halt_after == MESSAGES && victim == Victim::New;
            let fates = [Fate::Killed, Fate::Terminated, Fate::Stalled].into_iter();
            trials
                .extend(fates.filter(|&fate| !is_over || fate == Fate::Stalled).map(|fate| (halt_after, victim, fate)));
        }
    }
    let trials =
        trials.into_iter().zip(setting("SEED").unwrap_or(0)..).map(|((halt_after, victim, fate), seed)| async move {
            let outcome = trial(halt_after, victim, fate, seed).await;
            outcome.with_context(|| format!("the {victim:?} process was {fate:?} after message {halt_after}"))
        });
    run_all(trials).await
}

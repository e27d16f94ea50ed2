//! Greedy clients, and the bystander that must not notice them.

use crate::simulation::{Rig, run, simulate};
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use std::time::Duration;
use test_helpers::greed::Greed;
use test_helpers::rig::{MIB, RunningProxy, is_error, is_row_of, one_node, read, served, table_created};
use test_helpers::scripted::{Fault, Gate, READ, Received, ScriptedCluster, WRITE};
use test_helpers::wire::{Client, Compression, Reply, Request, Version, code};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};

const MAX_DELAY: Duration = Duration::from_millis(50);
/// What the budget may be overdrawn by in these stories: the guaranteed bytes of their clients, and a step per worker.
const OVERDRAFT: usize = 2 * MIB;

async fn buffered(rig: &Rig) -> usize {
    rig.proxy.server.lock().await.buffered_bytes().await as usize
}

async fn with_budget(bytes: usize, workers: usize) -> Rig {
    let limits = json!({"max_buffered_bytes": bytes});
    let rig = Rig::start_with(one_node(), |proxy| proxy.workers(workers).config_key("limits", limits)).await;
    rig.proxy.allow("max_buffered_bytes");
    rig
}

/// Runs `greed` while a bystander reads, and the budget is checked. Returns its outcome, and the most that was held.
///
/// The bystander speaks v3, so that no reply is ahead of its own on the way from the node.
async fn beside_a_bystander<T>(rig: &Rig, budget: usize, greed: impl Future<Output = Result<T>>) -> Result<(T, usize)> {
    let (mut bystander, mut most) = (rig.client_of(Version::V3).await?, 0);
    let watching = async {
        loop {
            let began = Instant::now();
            served(&mut bystander).await?;
            ensure!(began.elapsed() < MAX_DELAY, "the bystander waited {:?}", began.elapsed());
            most = most.max(buffered(rig).await);
            ensure!(most <= budget + OVERDRAFT, "{most} bytes were held, with a budget of {budget}");
            sleep(Duration::from_millis(5)).await;
        }
    };
    let outcome = tokio::select! {
        biased;
        failure = watching => return failure,
        outcome = greed => outcome?,
    };
    Ok((outcome, most))
}

#[test]
fn each_kind_of_greed_stays_within_the_budget_and_delays_no_bystander() {
    for (greed, version) in Greed::ALL.into_iter().zip([Version::V4, Version::V5].into_iter().cycle()) {
        simulate(async || {
            let rig = Rig::start_with(greed.nodes(), |proxy| greed.configure(proxy)).await.expecting_trouble();
            ["max_buffered_bytes", "over 8 KiB"].iter().for_each(|text| rig.proxy.allow(text));
            let lasting = async {
                let clients = greed.inflict(&rig, version, 1).await?;
                sleep(Duration::from_secs(2)).await;
                Ok(clients)
            };
            drop(beside_a_bystander(&rig, greed.budget(), lasting).await?);
            sleep(Duration::from_secs(125)).await;
            ensure!(buffered(&rig).await == 0, "{greed:?} never gave its memory back");
            Ok(())
        });
    }
}

/// One client's random demands. It ends when it is closed.
async fn be_greedy(rig: &Rig) -> Result<Client> {
    let (version, compression) = fastrand::choice([
        (Version::V4, Compression::None),
        (Version::V4, Compression::Lz4),
        (Version::V5, Compression::None),
        (Version::V5, Compression::Lz4),
    ])
    .unwrap();
    sleep(Duration::from_millis(fastrand::u64(..8000))).await;
    let connector = rig.connector().version(version).compression(compression).max_wait(Duration::from_secs(1));
    let mut client = connector.connect().await?;
    for _ in 0..fastrand::usize(1..6) {
        match fastrand::u8(..4) {
            0 => drop(client.queue(read("page"))),
            1 => drop(client.queue(Request::query(WRITE).value("slow").value(vec![0; fastrand::usize(..400_000)]))),
            2 => (0..3000).for_each(|_| _ = client.queue(Request::options())),
            _ => (0..20).for_each(|_| _ = client.queue(read("row"))),
        }
    }
    let output = client.encoder().output();
    output.truncate(if fastrand::bool() { output.len() } else { output.len() * 9 / 10 });
    drop(client.flush().await);
    if fastrand::u8(..4) == 0 {
        drop(client.close_output().await);
    }
    Ok(client)
}

#[test]
fn any_mix_of_greedy_clients_stays_within_the_budget_and_delays_no_bystander() {
    const BUDGET: usize = 8 * MIB;
    for seed in 0..6 {
        let story = async || {
            let rig = with_budget(BUDGET, fastrand::usize(1..=3)).await;
            rig.cluster.inject(Fault::LargeRow(700_000).on_key("page"));
            rig.cluster.inject(Fault::LargeRow(20_000).on_key("row"));
            rig.cluster.inject(Fault::NeverAnswer.on_key("slow"));
            let (clients, most) =
                beside_a_bystander(&rig, BUDGET, try_join_all((0..60).map(|_| be_greedy(&rig)))).await?;
            ensure!(most > BUDGET / 4 * 3, "only {most} bytes were held, so the run proves nothing");
            drop(clients);
            sleep(Duration::from_secs(125)).await;
            ensure!(buffered(&rig).await == 0, "the budget was never given back");
            Ok(())
        };
        run(seed, story).assert_passed();
    }
}

#[test]
fn stuck_clients_make_way_for_large_replies_and_a_slow_reader_is_kept() {
    simulate(async || {
        let rig = with_budget(8 * MIB, 1).await;
        rig.cluster.inject(Fault::LargeRow(MIB).on_key("page"));
        let mut clients = Vec::new();
        for _ in 0..10 {
            rig.send_reads(clients.push_mut(rig.client().await?), "page", 1).await?;
        }
        let mut newcomer = rig.client().await?;
        is_error(&newcomer.call(read("page")).await?, code::OVERLOADED, "max_buffered_bytes")?;

        let (mut slow, ..) = clients.remove(0).into_parts();
        for _ in 0..200 {
            slow.read_exact(&mut [0; 10]).await?;
            sleep(Duration::from_secs(3)).await;
        }
        is_row_of(&newcomer.call(read("page")).await?, "page")?;
        slow.read_exact(&mut vec![0; MIB - 2000]).await?;
        Ok(())
    });
}

#[test]
fn a_slow_reader_outlasts_the_idle_timeout_its_limit_and_its_own_half_close() {
    simulate(async || {
        let limits = json!({"max_unsent_reply_bytes": MIB});
        let rig =
            Rig::start_with(one_node(), |it| it.source_key("timeout", json!(1)).source_key("limits", limits)).await;
        rig.cluster.inject(Fault::LargeRow(2 * MIB).on_key("page"));
        let mut client = rig.client().await?;
        rig.send_reads(&mut client, "page", 2).await?;
        client.close_output().await?;
        let (mut socket, _, mut decoder) = client.into_parts();
        while (&mut socket).take(20_000).read_to_end(decoder.input()).await? > 0 {
            sleep(Duration::from_secs(3)).await;
        }
        let mut next = || Reply::parse(decoder.next_envelope()?.expect("a reply").into_owned());
        is_row_of(&next()?, "page")?;
        is_error(&next()?, code::OVERLOADED, "max_unsent_reply_bytes")
    });
}

#[test]
fn the_writes_of_a_client_that_has_hung_up_are_freed_when_memory_is_short() {
    simulate(async || {
        let rig = with_budget(8 * MIB, 1).await;
        rig.cluster.inject(Fault::NeverAnswer.on_key("slow"));
        let large = |key| Request::query(WRITE).value(key).value(vec![0; MIB]);
        for _ in 0..3 {
            rig.client().await?.send(large("slow")).await?;
        }
        rig.wait_until_received("slow", 3).await;
        sleep(Duration::from_secs(2)).await;
        rig.client().await?.call(large("next")).await?.void()
    });
}

#[test]
fn a_reply_that_a_transform_holds_counts_against_the_budget() {
    simulate(async || {
        let mirror = one_node().start();
        let sink = json!({"CassandraSinkSingle": {"remote_address": mirror.node(0).address}});
        let tee = json!({"Tee": {"behavior": "LogWarningOnMismatch", "chain": [sink]}});
        let rig = Rig::start_with(one_node(), |proxy| proxy.transform(tee)).await;
        rig.proxy.allow("Tee mismatch");
        let (mut client, gate) = (rig.client().await?, Gate::default());
        rig.cluster.inject(Fault::LargeRow(100_000).on_key("page"));
        mirror.inject(gate.hold().on_key("page"));
        rig.send_reads(&mut client, "page", 50).await?;
        sleep(Duration::from_millis(500)).await;
        assert!(buffered(&rig).await > 50 * 100_000);
        Ok(())
    });
}

#[test]
fn a_registered_client_that_reads_no_events_is_closed() {
    simulate(async || {
        let limits = json!({"max_unsent_reply_bytes": MIB});
        let rig = Rig::start_with(one_node(), |proxy| proxy.source_key("limits", limits)).await;
        let mut client = rig.client().await?;
        client.call(Request::register(&["SCHEMA_CHANGE"])).await?.ok()?;
        for _ in 0..400 {
            rig.cluster.node(0).announce_padded(&table_created("items"), 8000);
            sleep(Duration::from_millis(5)).await;
        }
        assert!(buffered(&rig).await < 2 * MIB);
        client.until_closed().await.map(drop)
    });
}

#[test]
fn a_known_statement_is_prepared_on_one_node() {
    simulate(async || {
        let rig = Rig::start(ScriptedCluster::racks(&["rack1"; 100])).await;
        for reply in rig.client().await?.pipeline((0..4000).map(|_| Request::prepare(READ))).await? {
            reply.prepared()?;
        }
        sleep(Duration::from_secs(1)).await;
        assert!(rig.cluster.nodes().iter().all(|node| node.has_prepared(READ)));
        assert_eq!(rig.cluster.count(Received::is_prepare), 100 + 3999);
        Ok(())
    });
}

#[test]
fn requests_that_wait_for_one_statement_share_one_prepare() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let mut client = rig.client().await?;
        let statement = client.prepare(READ).await?;
        rig.proxy.reload(|proxy| proxy.sink_key("connect_timeout_ms", json!(900))).await?;
        for reply in client.pipeline((0..500).map(|_| statement.execute().value("key"))).await? {
            is_row_of(&reply, "key")?;
        }
        assert_eq!(rig.cluster.count(Received::is_prepare), 2);
        Ok(())
    });
}

//! Resident memory stays within the budget and the overhead that `docs/limits.md` states, in a process that has a cap.

use crate::rig::{MIB, Rig, is_row_of, one_node, read, served, with_tls};
use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use std::time::Duration;
use test_helpers::certificates::Authority;
use test_helpers::greed::Greed;
use test_helpers::proxy::Signal;
use test_helpers::scripted::Fault;
use test_helpers::wire::{Compression, Reply, Version};
use tokio::io::AsyncReadExt;

const MAX_PREPARED_BYTES: usize = 64 * MIB;
const PER_WORKER: usize = 32 * MIB;
const PER_CLIENT: usize = 32 << 10;
const WORKERS: usize = 2;

async fn every_greed_stays_within_the_budget(times: usize) -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    for (greed, version) in Greed::ALL.into_iter().zip([Version::V4, Version::V5].into_iter().cycle()) {
        let configure = |proxy| greed.configure(proxy).workers(WORKERS).memory_limit(2 * greed.budget() + 128 * MIB);
        let rig = Rig::start_with(greed.nodes(), configure).await.expecting_trouble();
        ["max_buffered_bytes", "max_prepared_bytes", "handshake_timeout", "over 8 KiB"]
            .iter()
            .for_each(|it| rig.proxy.allow(it));
        let mut bystander = rig.client().await?;
        let idle = rig.proxy.resident_bytes();

        let clients = greed.inflict(&rig, version, times).await?;
        if matches!(greed, Greed::UnreadPages | Greed::UnreadOptions) {
            rig.proxy.wait_for_complaint("max_buffered_bytes").await;
        }
        for _ in 0..20 {
            served(&mut bystander).await?;
            rig.client().await?;
        }
        let grown = (rig.proxy.peak_resident_bytes() - idle) as usize;
        let prepared = if greed == Greed::LargePrepares { MAX_PREPARED_BYTES } else { 0 };
        let allowed = greed.budget() + prepared + WORKERS * PER_WORKER + clients.len() * PER_CLIENT;
        println!("{greed:?} × {times}: grew by {} MiB, of {} allowed", grown / MIB, allowed / MIB);
        assert!(grown < allowed, "{greed:?} took {} MiB", grown / MIB);
    }
    Ok(())
}

#[tokio::test]
async fn greedy_clients_stay_within_the_budget() -> Result<()> {
    every_greed_stays_within_the_budget(1).await
}

#[tokio::test]
#[ignore = "moves several gigabytes; run by ./dev test --full"]
async fn ten_times_as_greedy_clients_stay_within_the_budget() -> Result<()> {
    every_greed_stays_within_the_budget(10).await
}

/// What one worker has freed must not stay resident while the next takes as much.
#[tokio::test]
async fn greed_on_each_worker_in_turn_stays_within_the_budget() -> Result<()> {
    const BUDGET: usize = 128 * MIB;
    let limits = json!({"max_buffered_bytes": BUDGET});
    let rig = Rig::start_with(one_node(), |proxy| proxy.workers(6).config_key("limits", limits)).await;
    rig.proxy.allow("max_buffered_bytes");
    rig.cluster.inject(Fault::LargeRow(60_000).on_key("row"));
    let (idle, mut hoarders) = (rig.proxy.resident_bytes(), Vec::new());
    for _ in 0..6 {
        hoarders.push(rig.connector().small_window().resetting().connect().await?);
    }
    // Their small allocations come to lie above the hoarders', which keeps an allocator from trimming its heap.
    let mut latecomers = Vec::new();
    for mut hoarder in hoarders {
        rig.send_reads(&mut hoarder, "row", 1500).await?;
        for _ in 0..6 {
            latecomers.push(rig.client().await?);
        }
    }
    let grown = (rig.proxy.peak_resident_bytes() - idle) as usize;
    println!("grew by {} MiB", grown / MIB);
    assert!(grown < BUDGET + 6 * PER_WORKER, "it took {} MiB", grown / MIB);
    Ok(())
}

#[tokio::test]
async fn a_file_of_aliases_is_refused_at_a_reload_with_its_limit() -> Result<()> {
    let rig = Rig::start_with(one_node(), |proxy| proxy.memory_limit(128 * MIB)).await;
    let mut client = rig.client().await?;
    for times in [1, 10] {
        let (name, aliases) = ("x".repeat(100_000 * times), "*a, ".repeat(20_000 * times));
        let rule = format!("{{consistency: ONE, keyspaces: [&a {name}, {aliases}]}}");
        let chain = format!("[ConsistencyOverride: {{rules: [{rule}]}}, NullSink]");
        let source = format!("{{name: a, listen_addr: '{}', chain: {chain}}}", rig.proxy.address());
        std::fs::write(rig.proxy.topology_path(), format!("sources: [Cassandra: {source}]"))?;
        let refusal = rig.proxy.try_reload().await.expect_err("the file was taken");
        assert!(refusal.contains("more than 16 MiB of text, counting aliases"), "{refusal:.300}");
        served(&mut client).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_longest_chain_works_and_a_longer_one_is_refused() -> Result<()> {
    let transform = json!({"ConsistencyOverride": {"rules": [{"consistency": "ALL"}]}});
    let other = json!({"ConsistencyOverride": {"rules": [{"consistency": "TWO"}]}});
    let chain = [transform.clone(), other].into_iter().cycle().take(999);
    let mut rig = Rig::start_with(one_node(), |proxy| chain.fold(proxy, |proxy, it| proxy.transform(it))).await;
    rig.client().await?;
    rig.proxy.rewrite(|files| files.transform(transform));
    assert!(rig.proxy.try_reload().await.is_err_and(|why| why.contains("at most 1000 transforms")));
    Ok(())
}

#[tokio::test]
async fn a_large_reply_arrives_whole_in_every_framing() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for size in [300_000, 5 * MIB] {
        rig.cluster.heal();
        rig.cluster.inject(Fault::LargeRow(size).on_key("large"));
        for version in Version::ALL {
            for compression in [Compression::None, Compression::Lz4] {
                let mut client = rig.connector().version(version).compression(compression).connect().await?;
                let replies = client.pipeline(["before", "large", "large", "after"].map(read)).await?;
                is_row_of(&replies[3], "after")?;
                assert_eq!(replies[2].rows()?.get::<Vec<u8>>(0, "value")?, vec![0; size]);
            }
        }
    }
    Ok(())
}

/// The kernel takes no further write until far more than this has been read.
#[tokio::test]
async fn a_client_that_reads_a_few_kilobytes_a_second_gets_its_reply_through_a_shutdown() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    rig.cluster.inject(Fault::LargeRow(8 * MIB).on_key("large"));
    let mut client = rig.connector().small_window().connect().await?;
    rig.send_reads(&mut client, "large", 1).await?;
    rig.proxy.signal(Signal::TERM);

    let (mut socket, _, mut decoder) = client.into_parts();
    for _ in 0..16 {
        (&mut socket).take(2000).read_to_end(decoder.input()).await?;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    socket.read_to_end(decoder.input()).await?;
    is_row_of(&Reply::parse(decoder.next_envelope()?.expect("the reply was cut off").into_owned())?, "large")?;
    let mut proxy = rig.proxy;
    assert!(proxy.wait_for_exit().await.success());
    Ok(())
}

/// Each reply ends in another place: in the client's kernel, in the proxy's, in its TLS buffer, or before that.
#[tokio::test]
async fn tls_clients_that_read_nothing_do_not_hold_up_a_shutdown() -> Result<()> {
    let authority = Authority::new("clients");
    let mut rig = Rig::start_with(one_node(), |proxy| {
        let identity = authority.issue(&[proxy.address().ip()]);
        with_tls(proxy, &identity)
    })
    .await;
    let (connector, mut clients) = (rig.connector().small_window().tls(authority.client_config(None)), Vec::new());
    for size in (0..500_000).step_by(25_000) {
        rig.cluster.inject(Fault::LargeRow(size).on_key(size.to_string()));
        rig.send_reads(clients.push_mut(connector.connect().await?), &size.to_string(), 1).await?;
    }
    rig.proxy.stop().await;
    Ok(())
}

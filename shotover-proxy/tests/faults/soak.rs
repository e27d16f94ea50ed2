//! `cargo test --test faults soak -- --ignored --nocapture`. `MINUTES=n` sets its length.

use crate::rig::{MIB, Rig};
use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use std::time::{Duration, Instant};
use test_helpers::traffic::{self, Ledger, User, setting};
use tokio::time::sleep;

const DEADLINE: Duration = Duration::from_secs(1);

/// Runs clients to their end while one node restarts, then audits what the nodes ran.
async fn round(rig: &Rig, number: usize) -> Result<Ledger> {
    let users = (0..24).map(async |index| {
        let mut user = User::new(format!("r{number}c{index}"), rig.proxy.address());
        for _ in 0..20 {
            sleep(Duration::from_millis(200)).await;
            user.act().await?;
        }
        user.finish().await
    });
    let restart = async {
        let node = fastrand::usize(..rig.cluster.nodes().len());
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        rig.cluster.stop(node).await;
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        rig.cluster.start(node);
    };
    let mut ledger = Ledger::default();
    tokio::join!(try_join_all(users), restart).0?.into_iter().for_each(|own| ledger.add(own));
    ledger.audit(&rig.cluster).map(|()| ledger)
}

#[tokio::test]
#[ignore = "takes 10 minutes"]
async fn memory_and_descriptors_stay_flat_while_clients_and_nodes_come_and_go() -> Result<()> {
    let length = Duration::from_secs(60 * setting("MINUTES").unwrap_or(10));
    let nodes = traffic::nodes(&["rack1", "rack1", "rack2", "rack3"]);
    let rig = Rig::start_with(nodes, |proxy| proxy.workers(2).sink_key("read_timeout", json!(DEADLINE.as_secs())));
    let rig = rig.await.expecting_trouble();
    rig.cluster.inject(traffic::random_faults(DEADLINE));
    let (start, mut memory, mut descriptors) = (Instant::now(), Vec::new(), Vec::new());
    while start.elapsed() < length {
        let Ledger { answered, succeeded, .. } = round(&rig, memory.len()).await?;
        assert!(succeeded * 2 > answered, "only {succeeded} of {answered} requests succeeded");
        let (resident, open) = (rig.proxy.resident_bytes() as usize, rig.proxy.descriptors());
        println!("{:4} s: {} KiB, {open} descriptors", start.elapsed().as_secs(), resident >> 10);
        memory.push(resident);
        descriptors.push(open);
    }

    // The first quarter fills pools and caches.
    let growth = |samples: &[usize]| {
        let quarter = samples.len() / 4;
        let highest = |index: usize| samples[index * quarter..][..quarter].iter().max().copied().unwrap_or(0);
        highest(3).saturating_sub(highest(1))
    };
    assert!(growth(&memory) < 8 * MIB, "memory grew by {} KiB", growth(&memory) >> 10);
    assert!(growth(&descriptors) < 50, "descriptors grew by {}", growth(&descriptors));
    Ok(())
}

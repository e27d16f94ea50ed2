//! `cargo test --test faults soak -- --ignored --nocapture`. `MINUTES=n` sets its length.

use crate::rig::MIB;
use crate::traffic::{Traffic, setting};
use anyhow::{Context, Result};
use std::time::{Duration, Instant};

#[tokio::test]
#[ignore = "takes 10 minutes"]
async fn memory_and_descriptors_stay_flat_while_clients_and_nodes_come_and_go() -> Result<()> {
    let seed = setting("SEED").unwrap_or_else(|| fastrand::u64(..));
    let length = Duration::from_secs(60 * setting("MINUTES").unwrap_or(10));
    let mut traffic = Traffic::start(seed).await;
    let (start, mut memory, mut descriptors) = (Instant::now(), Vec::new(), Vec::new());
    while start.elapsed() < length {
        traffic.epoch(24, Duration::from_millis(200)).await.with_context(|| format!("SEED={seed}"))?;
        let (resident, open) = (traffic.rig.proxy.resident_bytes() as usize, traffic.rig.proxy.descriptors());
        println!("{:4} s: {} KiB, {open} descriptors, {:?}", start.elapsed().as_secs(), resident >> 10, traffic.totals);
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

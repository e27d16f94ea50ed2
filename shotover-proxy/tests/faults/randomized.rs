//! `SEED=n` repeats a run's requests and faults, though not its timing. `EPOCHS=n` runs longer.

use crate::traffic::{Traffic, setting};
use anyhow::{Context, Result};
use std::time::Duration;

#[tokio::test]
async fn every_request_gets_its_own_reply_and_runs_only_as_it_was_sent() -> Result<()> {
    let seed = setting("SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("SEED={seed}");
    let mut traffic = Traffic::start(seed).await;
    for epoch in 0..setting("EPOCHS").unwrap_or(3) {
        traffic.epoch(32, Duration::ZERO).await.with_context(|| format!("epoch {epoch} of SEED={seed}"))?;
    }
    let totals = traffic.totals;
    println!("{totals:?}");
    assert!(totals.failed * 4 < totals.answered, "too few requests succeeded to prove anything");
    Ok(())
}

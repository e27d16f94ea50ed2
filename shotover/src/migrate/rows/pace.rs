//! How hard a copy or a comparison may work the clusters.

use anyhow::Result;
use std::cell::Cell;
use std::num::NonZeroU32;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// Above 1, the speed is how many writes each task may have in flight. Below, it is the share of its time that it works.
const SPEEDS: std::ops::RangeInclusive<f64> = 0.1..=16.0;
const ADJUST_EVERY: Duration = Duration::from_millis(500);
/// A cluster that takes longer than this over a page or a write is suffering.
const SLOW: Duration = Duration::from_secs(1);

pub(in crate::migrate) struct Pace {
    /// In rows a second, for all tasks together.
    rate: Option<NonZeroU32>,
    /// When the rows so far will have been paid for.
    paid_until: Cell<Instant>,
    speed: Cell<f64>,
    adjusted: Cell<Instant>,
    has_suffered: Cell<bool>,
    is_backing_off: Cell<bool>,
}

impl Pace {
    pub fn new(rate: Option<NonZeroU32>) -> Self {
        let now = Cell::new(Instant::now());
        let (has_suffered, is_backing_off) = Default::default();
        Self {
            rate,
            paid_until: now.clone(),
            speed: Cell::new(*SPEEDS.end() / 2.0),
            adjusted: now,
            has_suffered,
            is_backing_off,
        }
    }

    pub(super) fn writes_in_flight(&self) -> usize {
        self.speed.get().ceil() as usize
    }

    /// Small enough for a rate to be kept within each second.
    pub(super) fn max_page_rows(&self) -> usize {
        self.rate.map_or(usize::MAX, |rate| rate.get() as usize / 16)
    }

    pub fn is_backing_off(&self) -> bool {
        self.is_backing_off.get()
    }

    /// Runs one request, and learns from how it went.
    pub(super) async fn watch<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        let outcome = request.await;
        let now = Instant::now();
        self.has_suffered.update(|has| has || outcome.is_err() || now - began > SLOW);
        if now - self.adjusted.get() >= ADJUST_EVERY {
            self.is_backing_off.set(self.has_suffered.take());
            let factor = if self.is_backing_off() { 0.5 } else { 1.5 };
            self.speed.update(|speed| (speed * factor).clamp(*SPEEDS.start(), *SPEEDS.end()));
            self.adjusted.set(now);
        }
        outcome
    }

    /// Waits after a step that dealt with `rows` and `took` that long.
    pub(super) async fn rest(&self, rows: u64, took: Duration) {
        if let Some(rate) = self.rate {
            let from = self.paid_until.get().max(Instant::now() - took.min(ADJUST_EVERY));
            self.paid_until.set(from + Duration::from_secs(rows) / rate.get());
            sleep_until(self.paid_until.get()).await;
        }
        if self.speed.get() < 1.0 {
            sleep(took.min(SLOW).mul_f64(1.0 / self.speed.get() - 1.0)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[tokio::test(start_paused = true)]
    async fn it_keeps_the_rate_slows_down_for_a_slow_cluster_and_recovers() {
        let (pace, began) = (Pace::new(NonZeroU32::new(100)), Instant::now());
        for _ in 0..20 {
            pace.rest(50, Duration::ZERO).await;
        }
        assert_eq!(began.elapsed().as_secs(), 10);
        for (latency, requests, expected) in [(2 * SLOW, 5, (1, true)), (SLOW / 10, 80, (16, false))] {
            for _ in 0..requests {
                pace.watch(sleep(latency).map(Ok)).await.unwrap();
            }
            assert_eq!((pace.writes_in_flight(), pace.is_backing_off()), expected);
        }
    }
}

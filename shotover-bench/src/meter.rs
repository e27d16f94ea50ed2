//! Counts replies, and turns a stretch of steady load into figures.

use crate::machine;
use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const DRAIN_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, clap::Args)]
pub struct Timing {
    /// Times that each workload is run through each contender
    #[arg(long, default_value_t = 11)]
    pub rounds: usize,

    /// Seconds measured in each run. At the fixed rate, it is six times that
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    pub seconds: Duration,

    /// Seconds of load before the measuring starts
    #[arg(long, default_value = "0.2", value_parser = seconds)]
    pub warm_up: Duration,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// `None` when there is no proxy.
    pub cpu_micros_per_request: Option<f64>,
    pub resident_mebibytes: Option<f64>,
    pub private_mebibytes: Option<f64>,
    pub requests_per_second: f64,
    pub p50_micros: f64,
    pub p99_micros: f64,
    pub p999_micros: f64,
    /// Replies that were not the one expected, warm-up included.
    pub errors: u64,
    pub first_error: Option<String>,
}

/// In nanoseconds.
#[derive(Clone)]
struct Latencies(Histogram<u64>);

impl Default for Latencies {
    /// Two significant digits make buckets under 1% wide. The whole range is there from the start, so that
    /// recording never allocates.
    fn default() -> Latencies {
        Latencies(Histogram::new_with_max(u64::MAX, 2).expect("the bounds are valid"))
    }
}

impl Latencies {
    fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos() as u64);
    }

    fn count(&self) -> u64 {
        self.0.len()
    }

    /// The middle of the quantile's bucket. `value_at_quantile` alone gives its top, which would err on the slow side.
    fn quantile_micros(&self, quantile: f64) -> f64 {
        self.0.median_equivalent(self.0.value_at_quantile(quantile)) as f64 / 1000.0
    }
}

#[derive(Default)]
pub struct Tally {
    latencies: Latencies,
    errors: u64,
    first_error: Option<String>,
}

impl Tally {
    pub fn success(&mut self, latency: Duration) {
        self.latencies.record(latency);
    }

    pub fn error(&mut self, describe: impl FnOnce() -> String) {
        self.errors += 1;
        self.first_error.get_or_insert_with(describe);
    }
}

/// Shared by the tasks that make the load.
#[derive(Clone, Default)]
pub struct Meter {
    tally: Arc<Mutex<Tally>>,
    stopped: Arc<AtomicBool>,
}

impl Meter {
    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("counting cannot panic")
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Measures the load that `tasks` make, then stops them. Fails if one fails or hangs.
    pub async fn measure(&self, proxy: Option<u32>, timing: Timing, tasks: JoinSet<Result<()>>) -> Result<Sample> {
        let cpu_time = || proxy.map(machine::cpu_time).transpose();
        sleep(timing.warm_up).await;
        self.tally().latencies = Latencies::default();
        let (start, cpu_at_start) = (Instant::now(), cpu_time()?);
        sleep(timing.seconds).await;
        let (elapsed, cpu_at_end) = (start.elapsed(), cpu_time()?);
        let latencies = self.tally().latencies.clone();
        let resident_mebibytes = proxy.map(machine::resident_mebibytes).transpose()?;
        let private_mebibytes = proxy.map(machine::private_mebibytes).transpose()?;

        self.stopped.store(true, Ordering::Relaxed);
        let ends = timeout(DRAIN_LIMIT, tasks.join_all()).await;
        ends.context("some requests were never answered")?.into_iter().collect::<Result<()>>()?;

        let Tally { errors, first_error, .. } = std::mem::take(&mut *self.tally());
        let requests = latencies.count() as f64;
        ensure!(requests > 0.0, "no request succeeded: {}", first_error.unwrap_or_default());
        let cpu = cpu_at_start.zip(cpu_at_end).map(|(start, end)| end.saturating_sub(start));
        Ok(Sample {
            cpu_micros_per_request: cpu.map(|cpu| cpu.as_secs_f64() * 1e6 / requests),
            resident_mebibytes,
            private_mebibytes,
            requests_per_second: requests / elapsed.as_secs_f64(),
            p50_micros: latencies.quantile_micros(0.5),
            p99_micros: latencies.quantile_micros(0.99),
            p999_micros: latencies.quantile_micros(0.999),
            errors,
            first_error,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_one_percent() {
        let mut latencies = Latencies::default();
        (1..=10_000).for_each(|micros| latencies.record(Duration::from_micros(micros)));
        for (quantile, exact) in [(0.5, 5000.0), (0.99, 9900.0)] {
            let found = latencies.quantile_micros(quantile);
            assert!((found / exact - 1.0).abs() < 0.01, "{found} for {exact}");
        }
    }

    #[test]
    fn one_latency_of_any_size_is_reported_within_half_a_bucket() {
        // A power of two is at the bottom of a bucket, where buckets are widest for their value.
        for nanos in (10..42).map(|power| 1_u64 << power) {
            let mut latencies = Latencies::default();
            latencies.record(Duration::from_nanos(nanos));
            let found = latencies.quantile_micros(0.5) * 1000.0;
            assert!((found / nanos as f64 - 1.0).abs() < 0.005, "{found} for {nanos}");
        }
    }
}

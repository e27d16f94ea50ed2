//! Counts replies, and turns a stretch of steady load into figures.

use crate::machine;
use anyhow::{Context, Result, ensure};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const DRAIN_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, clap::Args)]
pub struct Timing {
    /// Times that each workload is run through each contender
    #[arg(long, default_value_t = 5)]
    pub rounds: usize,

    /// Seconds measured in each run
    #[arg(long, default_value = "2", value_parser = seconds)]
    pub seconds: Duration,

    /// Seconds of load before the measuring starts
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    pub warm_up: Duration,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Clone, Debug)]
pub struct Sample {
    /// `None` when there is no proxy.
    pub cpu_micros_per_request: Option<f64>,
    pub resident_mebibytes: Option<f64>,
    pub requests_per_second: f64,
    pub p50_micros: f64,
    pub p99_micros: f64,
    /// Replies that were not the one expected, warm-up included.
    pub errors: u64,
    pub first_error: Option<String>,
}

/// Latencies by the top 16 bits of their `f32` form, which makes buckets under 1% wide.
#[derive(Clone)]
struct Histogram(Vec<u64>);

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram(vec![0; 1 << 15])
    }
}

impl Histogram {
    fn record(&mut self, latency: Duration) {
        self.0[((latency.as_nanos() as u64 as f32).to_bits() >> 16) as usize] += 1;
    }

    fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    fn quantile_micros(&self, quantile: f64) -> f64 {
        let (rank, mut seen) = (self.count() as f64 * quantile, 0);
        let bucket = self.0.iter().position(|count| {
            seen += count;
            seen as f64 >= rank
        });
        let middle = (bucket.unwrap_or_default() as u32) << 16 | 0x8000;
        f64::from(f32::from_bits(middle)) / 1000.0
    }
}

#[derive(Default)]
pub struct Tally {
    latencies: Histogram,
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
        self.tally().latencies = Histogram::default();
        let (start, cpu_at_start) = (Instant::now(), cpu_time()?);
        sleep(timing.seconds).await;
        let (elapsed, cpu_at_end) = (start.elapsed(), cpu_time()?);
        let latencies = self.tally().latencies.clone();
        let resident_mebibytes = proxy.map(machine::resident_mebibytes).transpose()?;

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
            requests_per_second: requests / elapsed.as_secs_f64(),
            p50_micros: latencies.quantile_micros(0.5),
            p99_micros: latencies.quantile_micros(0.99),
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
        let mut histogram = Histogram::default();
        (1..=10_000).for_each(|micros| histogram.record(Duration::from_micros(micros)));
        for (quantile, exact) in [(0.5, 5000.0), (0.99, 9900.0)] {
            let found = histogram.quantile_micros(quantile);
            assert!((found / exact - 1.0).abs() < 0.01, "{found} for {exact}");
        }
    }
}

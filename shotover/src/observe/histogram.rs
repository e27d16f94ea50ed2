//! Latencies in fixed buckets: four to each doubling, from 16 µs to about two minutes.

use super::tally::Tally;
use std::time::Duration;

const PER_DOUBLING: usize = 4;
/// The buckets below 2 to this power, in microseconds, are of equal width.
const FIRST_POWER: usize = 4;
const LAST_POWER: usize = 27;
/// The last bucket holds every latency that is too long for the others.
const BUCKETS: usize = (LAST_POWER - FIRST_POWER + 1) * PER_DOUBLING + 1;

#[inline]
fn bucket_of(micros: u64) -> usize {
    let power = (micros | 1 << FIRST_POWER).ilog2() as usize;
    ((power - FIRST_POWER) * PER_DOUBLING + (micros >> (power - 2)) as usize).min(BUCKETS - 1)
}

/// The lower bound of `bucket`, in seconds.
fn start_of(bucket: usize) -> f64 {
    let doublings = (bucket / PER_DOUBLING).saturating_sub(1);
    ((bucket - doublings * PER_DOUBLING) << (doublings + FIRST_POWER - 2)) as f64 / 1e6
}

#[inline]
fn nanos(took: Duration) -> u64 {
    took.as_secs().wrapping_mul(1_000_000_000).wrapping_add(took.subsec_nanos().into())
}

/// A duration to the nearest microsecond, with its bucket.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Latency {
    micros: u64,
    bucket: u8,
}

impl From<Duration> for Latency {
    #[inline]
    fn from(took: Duration) -> Self {
        let micros = (nanos(took) + 500) / 1000;
        Self { micros, bucket: bucket_of(micros) as u8 }
    }
}

impl Latency {
    #[inline]
    pub fn millis(self) -> u64 {
        self.micros / 1000
    }

    #[inline]
    pub fn duration(self) -> Duration {
        Duration::from_micros(self.micros)
    }
}

/// The latencies that one thread has recorded.
#[derive(Debug)]
pub(super) struct Buckets {
    counts: [Tally; BUCKETS],
    micros: Tally,
}

impl Default for Buckets {
    fn default() -> Self {
        Self { counts: std::array::from_fn(|_| Tally::default()), micros: Tally::default() }
    }
}

impl Buckets {
    #[inline]
    pub fn record(&self, Latency { micros, bucket }: Latency, times: u64) {
        self.counts[usize::from(bucket)].add(times);
        self.micros.add(micros * times);
    }
}

/// A copy of latency counts, to be summed and read. Counts are fractions once they have faded.
#[derive(Debug, Clone)]
pub(crate) struct Histogram {
    counts: [f64; BUCKETS],
    pub seconds: f64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0.0; BUCKETS], seconds: 0.0 }
    }
}

impl Histogram {
    pub(super) fn of<'a>(threads: impl Iterator<Item = &'a Buckets>) -> Self {
        let mut sum = Self::default();
        for buckets in threads {
            let counts = buckets.counts.each_ref().map(|count| count.get() as f64);
            sum.add(&Self { counts, seconds: buckets.micros.get() as f64 / 1e6 }, 1.0);
        }
        sum
    }

    pub fn record(&mut self, took: Duration, times: f64) {
        self.counts[bucket_of(nanos(took) / 1000)] += times;
        self.seconds += took.as_secs_f64() * times;
    }

    pub fn add(&mut self, other: &Self, factor: f64) {
        self.counts.iter_mut().zip(&other.counts).for_each(|(count, other)| *count += other * factor);
        self.seconds += other.seconds * factor;
    }

    pub fn scale(&mut self, factor: f64) {
        self.counts.iter_mut().for_each(|count| *count *= factor);
        self.seconds *= factor;
    }

    pub fn count(&self) -> f64 {
        self.counts.iter().sum()
    }

    /// The latency at `quantile`, in seconds. `None` if the histogram is empty.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let (rank, mut below) = (quantile * self.count(), 0.0);
        for (bucket, &count) in self.counts.iter().enumerate() {
            if count > 0.0 && below + count >= rank {
                let (start, end) = (start_of(bucket), start_of(bucket + 1));
                return Some(start + (end - start) * (rank - below) / count);
            }
            below += count;
        }
        None
    }

    /// For each doubling from 64 µs on: its end in seconds, and how many took less.
    pub fn cumulative(&self) -> impl Iterator<Item = (f64, f64)> {
        (3 * PER_DOUBLING..BUCKETS).step_by(PER_DOUBLING).map(|end| (start_of(end), self.counts[..end].iter().sum()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_latency_falls_between_the_ends_of_its_bucket() {
        for micros in (0..5000).chain((13..LAST_POWER).flat_map(|power| [(1 << power) - 1, 1 << power])) {
            let (bucket, seconds) = (bucket_of(micros), micros as f64 / 1e6);
            assert!((start_of(bucket)..start_of(bucket + 1)).contains(&seconds), "{micros}");
        }
        assert_eq!(bucket_of(u64::MAX), BUCKETS - 1);
    }

    #[test]
    fn two_scans_among_a_hundred_reads_set_the_p99() {
        let buckets = Buckets::default();
        buckets.record(Duration::from_micros(1600).into(), 98);
        buckets.record(Duration::from_millis(1600).into(), 2);
        let histogram = Histogram::of([&buckets].into_iter());
        assert!((0.0015..0.0018).contains(&histogram.quantile(0.5).unwrap()));
        assert!((1.5..1.9).contains(&histogram.quantile(0.99).unwrap()));
        assert_eq!(histogram.cumulative().find(|(end, _)| *end > 1.0), Some((1.048576, 98.0)));
        assert_eq!(Histogram::default().quantile(0.5), None);
    }
}

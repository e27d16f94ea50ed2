//! A rate that all workers share, with bursts of up to a second's worth.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use tokio::time::Instant;

const SECOND: u64 = 1_000_000_000;

pub(super) struct Rate {
    pub per_second: NonZeroU32,
    start: Instant,
    /// Each request takes its share of a second. This is where they end, in nanoseconds from `start`.
    booked_until: AtomicU64,
}

impl Rate {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { per_second, start: Instant::now(), booked_until: AtomicU64::new(0) }
    }

    pub fn admits(&self, now: Instant) -> bool {
        let (now, share) =
            (now.duration_since(self.start).as_nanos() as u64, SECOND / u64::from(self.per_second.get()));
        let book = |until: u64| Some(until.max(now) + share).filter(|&until| until <= now + SECOND);
        self.booked_until.try_update(Relaxed, Relaxed, book).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn admits_a_burst_and_then_the_rate() {
        let rate = Rate::new(10.try_into().unwrap());
        let admitted = |ms| (0..100).filter(|_| rate.admits(rate.start + Duration::from_millis(ms))).count();
        assert_eq!([0, 50, 300, 60_000].map(admitted), [10, 0, 3, 10]);
    }
}

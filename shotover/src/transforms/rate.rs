//! Rates that all workers share, with bursts of up to a second's worth.

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed, StateStore};
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;
use std::num::NonZeroU32;
use tokio::time::Instant;

pub(super) struct Rate {
    pub per_second: NonZeroU32,
    limiter: RateLimiter<NotKeyed, InMemoryState, Since, NoOpMiddleware<Nanos>>,
}

/// Tokio's clock, which the simulator controls.
struct Since(Instant);

impl Clock for Since {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        self.0.elapsed().into()
    }
}

impl Rate {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self {
            per_second,
            limiter: RateLimiter::direct_with_clock(Quota::per_second(per_second), Since(Instant::now())),
        }
    }

    /// Whether the rate has room for all of `requests`. If not, none of them is charged.
    #[inline]
    pub fn admits(&self, requests: NonZeroU32) -> bool {
        matches!(self.limiter.check_n(requests), Ok(Ok(())))
    }
}

/// The same rate for each of any number of keys, in fixed memory.
pub(super) struct RatePerKey {
    pub per_second: NonZeroU32,
    limiter: RateLimiter<u64, Debts, Since, NoOpMiddleware<Nanos>>,
}

/// When each key will have paid off what it has used, in buckets of a few. A new key takes the place of the one in its
/// bucket that owes least. So no key pays for another, and one that is over its rate is the last to be forgotten.
struct Debts(Vec<Mutex<[(u64, Nanos); BUCKET]>>);

const BUCKET: usize = 4;

impl StateStore for Debts {
    type Key = u64;

    fn measure_and_replace<T, F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>, E>(
        &self,
        key: &u64,
        f: F,
    ) -> Result<T, E> {
        let mut bucket = self.0[*key as usize % self.0.len()].lock();
        let slot =
            bucket.iter_mut().min_by_key(|(known, paid_off)| (known != key, *paid_off)).expect("it is not empty");
        let (outcome, paid_off) = f((slot.0 == *key).then_some(slot.1))?;
        *slot = (*key, paid_off);
        Ok(outcome)
    }
}

impl RatePerKey {
    pub fn new(per_second: NonZeroU32, max_keys: usize) -> Self {
        let debts = Debts((0..max_keys.div_ceil(BUCKET)).map(|_| Mutex::default()).collect());
        Self { per_second, limiter: RateLimiter::new(Quota::per_second(per_second), debts, Since(Instant::now())) }
    }

    /// `key` is a hash.
    pub fn admits(&self, key: u64) -> bool {
        self.limiter.check_key(&key).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[tokio::test(start_paused = true)]
    async fn admits_a_burst_of_one_second_and_then_the_rate() {
        let (rate, mut admitted) = (Rate::new(100.try_into().unwrap()), Vec::new());
        for millis in [0, 5, 245, 60_000] {
            tokio::time::advance(Duration::from_millis(millis)).await;
            admitted.push((0..1000).filter(|_| rate.admits(NonZeroU32::MIN)).count());
        }
        assert_eq!(admitted, [100, 0, 25, 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hot_key_is_held_among_far_more_keys_than_are_remembered() {
        let (rate, mut passed) = (RatePerKey::new(20.try_into().unwrap(), 1024), 0);
        for _ in 0..1000 {
            tokio::time::advance(Duration::from_millis(2)).await;
            passed += usize::from(rate.admits(7));
            assert!((0..100).all(|_| rate.admits(fastrand::u64(..))));
        }
        assert_eq!(passed, 20 + 39);
    }
}

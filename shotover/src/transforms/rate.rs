//! Rates that all workers share, with bursts of up to a second's worth.

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed, StateStore};
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;
use std::cell::Cell;
use std::num::NonZeroU32;
use thread_local::ThreadLocal;
use tokio::time::Instant;

/// A worker draws this share of a second's requests at a time, up to `MAX_DRAWN`, so that few touch the shared limiter.
const DRAWS_PER_SECOND: u32 = 1000;
const MAX_DRAWN: u32 = 1024;

pub(super) struct Rate {
    pub per_second: NonZeroU32,
    limiter: RateLimiter<NotKeyed, InMemoryState, Since, NoOpMiddleware<Nanos>>,
    drawn: ThreadLocal<Drawn>,
}

/// The requests that one worker has paid for in advance. It has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct Drawn(Cell<u32>);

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
            drawn: ThreadLocal::new(),
        }
    }

    /// Whether the rate has room for all of `requests`. If not, none of them is charged.
    #[inline]
    pub fn admits(&self, requests: NonZeroU32) -> bool {
        let Drawn(drawn) = self.drawn.get().unwrap_or_else(|| self.first_use());
        let left = drawn.get().checked_sub(requests.get()).or_else(|| self.draw(requests.get() - drawn.get()));
        left.inspect(|&left| drawn.set(left)).is_some()
    }

    #[cold]
    fn first_use(&self) -> &Drawn {
        self.drawn.get_or_default()
    }

    /// Pays for `needed` requests, and for more if there is room. Returns how many more.
    #[cold]
    fn draw(&self, needed: u32) -> Option<u32> {
        let pays =
            |count| NonZeroU32::new(count).is_some_and(|count| matches!(self.limiter.check_n(count), Ok(Ok(()))));
        let plenty = (self.per_second.get() / DRAWS_PER_SECOND).min(MAX_DRAWN);
        if plenty > needed && pays(plenty) { Some(plenty - needed) } else { pays(needed).then_some(0) }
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
    async fn what_a_worker_draws_ahead_is_a_thousandth_of_the_rate_and_is_neither_lost_nor_given_twice() {
        let (rate, runtime) = (Rate::new(100_000.try_into().unwrap()), tokio::runtime::Handle::current());
        let admitted = |requests, cost: u32| (0..requests).filter(|_| rate.admits(cost.try_into().unwrap())).count();
        assert_eq!(admitted(1, 1), 1);
        let on_another_worker = || {
            let _on_the_paused_clock = runtime.enter();
            admitted(200_000, 3)
        };
        assert_eq!(std::thread::scope(|scope| scope.spawn(on_another_worker).join().unwrap()), 99_900 / 3);
        assert_eq!([admitted(1, 100), admitted(1000, 1)], [0, 99]);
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

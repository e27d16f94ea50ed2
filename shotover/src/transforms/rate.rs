//! A rate that all workers share, with bursts of up to a second's worth.

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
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
}

//! RequestThrottling: one budget of requests per second for all clients, with bursts of a second's worth.

use crate::throttle::warn_throttled;
use crate::{Error, Kind, Next, Request, Response, Setup, Transform};
use serde::Deserialize;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::Instant;

const LOWEST_RATE: u32 = 50;
const SECOND: u64 = 1_000_000_000;

#[derive(Deserialize)]
pub(crate) struct Keys {
    max_requests_per_second: u32,
}

pub(crate) struct RequestThrottling {
    rate: u64,
    began: Instant,
    /// When all that was admitted will have been paid for, in nanoseconds since `began`.
    paid_until: AtomicU64,
}

impl Transform for RequestThrottling {
    type Config = Keys;
    const IS_GUARD: bool = false;

    fn new(Keys { max_requests_per_second: rate }: Keys, _: &mut Setup) -> Result<Self, Error> {
        if rate < LOWEST_RATE {
            return Err(format!("max_requests_per_second must be at least {LOWEST_RATE}").into());
        }
        Ok(Self { rate: rate.into(), began: Instant::now(), paid_until: AtomicU64::new(0) })
    }

    fn wants(&self, request: &Request) -> bool {
        !request.is_driver_metadata()
    }

    fn reads_rows(&self) -> bool {
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let cost = if request.kind() == Kind::Batch && !request.is_prepare() {
            request.targets().count().max(1) as u64
        } else {
            1
        };
        if cost > self.rate {
            warn_throttled!("A batch of {cost} statements can never pass max_requests_per_second ({})", self.rate);
        } else if self.admits(cost, self.began.elapsed()) {
            return next.run(request).await;
        }
        Ok(Response::overloaded("Server overloaded"))
    }
}

impl RequestThrottling {
    fn admits(&self, cost: u64, now: Duration) -> bool {
        let (now, price) = (now.as_nanos() as u64, cost * SECOND / self.rate);
        let pay = |paid_until: u64| Some(paid_until.max(now) + price).filter(|until| *until <= now + SECOND);
        self.paid_until.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admits_a_burst_of_one_second_and_then_the_rate() {
        let throttle = RequestThrottling::new(Keys { max_requests_per_second: 100 }, &mut Setup::new(None)).unwrap();
        let admitted = |millis| (0..1000).filter(|_| throttle.admits(1, Duration::from_millis(millis))).count();
        assert_eq!([0, 5, 250, 60_000].map(admitted), [100, 0, 25, 100]);
    }
}

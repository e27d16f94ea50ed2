//! RequestThrottling: one budget of requests per second for all clients, with bursts of a second's worth.

use super::rate::Rate;
use crate::throttle::warn_throttled;
use crate::{Error, Kind, Next, Request, Response, Setup, Transform};
use serde::Deserialize;
use std::num::NonZeroU32;

const MIN_RATE: u32 = 50;

#[derive(Deserialize)]
pub(crate) struct Keys {
    max_requests_per_second: u32,
}

pub(crate) struct RequestThrottling {
    rate: Rate,
}

impl Transform for RequestThrottling {
    type Config = Keys;
    const IS_GUARD: bool = false;

    fn new(Keys { max_requests_per_second: rate }: Keys, _: &mut Setup) -> Result<Self, Error> {
        let rate = NonZeroU32::new(rate).filter(|rate| rate.get() >= MIN_RATE);
        Ok(Self { rate: Rate::new(rate.ok_or(format!("max_requests_per_second must be at least {MIN_RATE}"))?) })
    }

    fn wants(&self, request: &Request) -> bool {
        !request.is_driver_metadata()
    }

    fn reads_rows(&self) -> bool {
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let is_batch = request.kind() == Kind::Batch && !request.is_prepare();
        let is_admitted = if is_batch { self.admits_batch(&request) } else { self.rate.admits(NonZeroU32::MIN) };
        if is_admitted { next.run(request).await } else { Ok(Response::overloaded("Server overloaded")) }
    }
}

impl RequestThrottling {
    #[inline(never)]
    fn admits_batch(&self, batch: &Request) -> bool {
        let statements = batch.statements().map(|it| if it.kind() == Kind::Batch { it.targets().count() } else { 1 });
        let (cost, rate) =
            (NonZeroU32::new(statements.sum::<usize>() as u32).unwrap_or(NonZeroU32::MIN), self.rate.per_second);
        if cost > rate {
            warn_throttled!("A batch of {cost} statements can never pass max_requests_per_second ({rate})");
        }
        cost <= rate && self.rate.admits(cost)
    }
}

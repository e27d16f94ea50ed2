//! Coalesce, which has nothing left to do: one write to a node already carries all that is ready for it.

use crate::{Error, Next, Request, Response, Setup, Transform};
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Coalesce {
    flush_when_buffered_message_count: Option<usize>,
    flush_when_millis_since_last_flush: Option<u64>,
}

impl Transform for Coalesce {
    type Config = Self;
    const IS_GUARD: bool = false;

    fn new(config: Self, setup: &mut Setup) -> Result<Self, Error> {
        if config.flush_when_buffered_message_count.is_none() && config.flush_when_millis_since_last_flush.is_none() {
            return Err("give flush_when_buffered_message_count or flush_when_millis_since_last_flush".into());
        }
        setup.spawn(async { tracing::info!("Coalesce holds nothing back: requests to a node already share writes") });
        Ok(config)
    }

    fn wants(&self, _: &Request) -> bool {
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        next.run(request).await
    }
}

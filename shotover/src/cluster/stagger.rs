//! Tries one node after another, without waiting long for any of them.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::time::Duration;
use tokio::time::timeout;

pub(super) struct Staggered<I: Iterator> {
    unstarted: I,
    running: FuturesUnordered<I::Item>,
    head_start: Duration,
}

impl<I: Iterator<Item: Future>> Staggered<I> {
    pub fn new(attempts: I, head_start: Duration) -> Self {
        Self { unstarted: attempts, running: FuturesUnordered::new(), head_start }
    }

    /// The next outcome, or `None` when all are in. It starts one more attempt at once, and another after each head
    /// start. Cancel safe.
    pub async fn next(&mut self) -> Option<<I::Item as Future>::Output> {
        for attempt in &mut self.unstarted {
            self.running.push(attempt);
            if let Ok(outcome) = timeout(self.head_start, self.running.next()).await {
                return outcome;
            }
        }
        self.running.next().await
    }
}

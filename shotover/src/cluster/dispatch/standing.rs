//! Whether one worker should prefer other nodes to this one for now, going by how its requests have lately fared.

use std::cell::Cell;
use std::time::Duration;
use tokio::time::Instant;

/// A node that fails this many requests in a row is avoided, until it gives a result or `AVOIDED_FOR` has passed.
const MAX_STRIKES: u8 = 5;
const AVOIDED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Standing {
    strikes: Cell<u8>,
    is_outrun: Cell<bool>,
    avoided_until: Cell<Option<Instant>>,
}

impl Standing {
    #[inline]
    pub fn note_result(&self) {
        self.strikes.take();
        self.is_outrun.take();
        self.avoided_until.take();
    }

    pub fn strike(&self, now: Instant) {
        self.strikes.update(|strikes| strikes.saturating_add(1));
        if self.keeps_failing() {
            self.avoid_until(now + AVOIDED_FOR);
        }
    }

    pub fn keeps_failing(&self) -> bool {
        self.strikes.get() >= MAX_STRIKES
    }

    /// Notes that another node was first to answer a request that this one had had for longer.
    pub fn note_outrun(&self) {
        self.is_outrun.set(true);
        self.strike(Instant::now());
    }

    /// Whether the node has been outrun since it last gave a result, which shows that not every node is slow.
    pub fn is_outrun(&self) -> bool {
        self.is_outrun.get()
    }

    pub fn avoid_until(&self, end: Instant) {
        self.avoided_until.update(|until| until.max(Some(end)));
    }

    #[inline]
    pub fn is_avoided(&self, now: Instant) -> bool {
        self.avoided_until.get().is_some_and(|until| now < until)
    }
}

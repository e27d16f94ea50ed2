//! Lets the replies of one socket read share its one reading of the clock.

use super::Latency;
use std::cell::Cell;
use tokio::time::Instant;

thread_local! {
    static READ_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    /// The last answer of `since`, after its argument. Requests that were sent together mostly come back together.
    static LAST: Cell<Option<(Instant, Latency)>> = const { Cell::new(None) };
}

/// While this guard lives, requests that the thread answers count as answered at the instant it was given.
#[must_use]
pub(crate) struct SharedNow(());

impl SharedNow {
    #[inline]
    pub fn of(now: Instant) -> Self {
        READ_AT.set(Some(now));
        LAST.set(None);
        Self(())
    }

    #[inline]
    pub(super) fn now() -> Instant {
        READ_AT.get().unwrap_or_else(Instant::now)
    }

    #[inline]
    pub fn since(earlier: Instant) -> Latency {
        LAST.get().filter(|(last, _)| *last == earlier).map_or_else(|| Self::measure(earlier), |(_, took)| took)
    }

    #[inline(never)]
    fn measure(earlier: Instant) -> Latency {
        let took = Self::now().duration_since(earlier).into();
        LAST.set(READ_AT.get().map(|_| (earlier, took)));
        took
    }
}

impl Drop for SharedNow {
    #[inline]
    fn drop(&mut self) {
        READ_AT.set(None);
        LAST.set(None);
    }
}

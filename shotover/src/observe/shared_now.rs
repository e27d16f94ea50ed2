//! Lets the replies of one socket read share its one reading of the clock.

use std::cell::Cell;
use tokio::time::Instant;

thread_local! {
    static READ_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// While this guard lives, requests that the thread answers count as answered at the instant it was given.
#[must_use]
pub(crate) struct SharedNow(());

impl SharedNow {
    #[inline]
    pub fn of(now: Instant) -> Self {
        READ_AT.set(Some(now));
        Self(())
    }

    #[inline]
    pub(super) fn now() -> Instant {
        READ_AT.get().unwrap_or_else(Instant::now)
    }
}

impl Drop for SharedNow {
    #[inline]
    fn drop(&mut self) {
        READ_AT.set(None);
    }
}

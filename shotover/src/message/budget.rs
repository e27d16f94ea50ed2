//! The one byte budget of the process. It covers requests in flight, partial requests and unsent replies.
//!
//! Each thread reports to the shared total in steps, so the hot path touches no contended memory and the
//! total is off by less than a step per thread.

use std::cell::Cell;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

const STEP: usize = 64 << 10;

static LIMIT: AtomicIsize = AtomicIsize::new(isize::MAX);
static USED: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static UNREPORTED: Cell<isize> = const { Cell::new(0) };
}

pub(crate) fn set_limit(bytes: usize) {
    LIMIT.store(bytes.try_into().unwrap_or(isize::MAX), Relaxed);
}

pub(crate) fn limit() -> isize {
    LIMIT.load(Relaxed)
}

/// New requests are refused.
#[inline]
pub(crate) fn is_spent() -> bool {
    USED.load(Relaxed) > limit()
}

/// Clients that hoard are dealt with now, so that the last quarter is left for the others.
#[inline]
pub(crate) fn is_tight() -> bool {
    USED.load(Relaxed) > limit() / 4 * 3
}

/// Bytes that count against the budget until this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Charge(Cell<usize>);

impl Charge {
    #[inline]
    pub fn set(&self, bytes: usize) {
        let mut unreported = UNREPORTED.get() + bytes as isize - self.0.replace(bytes) as isize;
        if unreported.unsigned_abs() >= STEP {
            USED.fetch_add(std::mem::take(&mut unreported), Relaxed);
        }
        UNREPORTED.set(unreported);
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

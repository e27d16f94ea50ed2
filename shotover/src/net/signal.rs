//! The hand-off between two tasks of one thread: append to the other's buffer, then wake it.

use std::cell::Cell;
use std::task::{Context, Waker};

/// Only the first `wake` after a `register` does anything, so one write carries a whole turn's output.
#[derive(Default)]
pub(crate) struct Signal(Cell<Option<Waker>>);

impl Signal {
    /// For the owning task, last thing before it returns `Pending`.
    #[inline]
    pub fn register(&self, cx: &Context) {
        self.0.set(Some(cx.waker().clone()));
    }

    /// For the owning task, first thing when polled: it has no need to wake itself.
    #[inline]
    pub fn clear(&self) {
        self.0.take();
    }

    #[inline]
    pub fn wake(&self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

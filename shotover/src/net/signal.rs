//! Wakes another task of the same thread, after something has been appended to its buffer.

use std::cell::Cell;
use std::task::{Context, Waker};

/// Only the first `wake` after a `register` does anything, so one write carries a whole turn's output.
#[derive(Default)]
pub(crate) struct Signal(Cell<Option<Waker>>);

impl Signal {
    /// Arms the signal. The owning task calls it last, before it returns `Pending`.
    #[inline]
    pub fn register(&self, cx: &Context) {
        self.0.set(Some(cx.waker().clone()));
    }

    /// Disarms the signal. The owning task calls it first when polled, so that it does not wake itself.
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

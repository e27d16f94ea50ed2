//! Keeps the memory of finished calls for the next ones.

use std::cell::RefCell;

/// Gives out what came back last, which is the likeliest to be in the processor's cache. What comes back past
/// `MAX_KEPT` is freed, so that a burst leaves little behind.
pub(super) struct FreeList<T, const MAX_KEPT: usize = 1024>(RefCell<Vec<T>>);

impl<T, const MAX_KEPT: usize> FreeList<T, MAX_KEPT> {
    pub const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    #[inline]
    pub fn take(&self) -> Option<T> {
        self.0.borrow_mut().pop()
    }

    #[inline(always)]
    pub fn keep(&self, spare: T) {
        let mut kept = self.0.borrow_mut();
        if kept.len() < MAX_KEPT {
            kept.push(spare);
        }
    }
}

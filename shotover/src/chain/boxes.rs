//! Boxes for the futures of calls. They are reused, so that in steady state a call allocates nothing.

use super::free_list::FreeList;
use recycle_box::{RecycleBox, coerce_box};
use std::pin::Pin;

pub(crate) type BoxedFuture<'a, T> = Pin<RecycleBox<dyn Future<Output = T> + 'a>>;

/// Empty boxes. Each grows to the largest future that it has held, so futures of one size should have their own.
pub(crate) struct Boxes(FreeList<RecycleBox<()>>);

impl Boxes {
    pub fn new() -> Self {
        Self(FreeList::new())
    }

    #[inline]
    pub fn pin<'a, T>(&self, future: impl Future<Output = T> + 'a) -> BoxedFuture<'a, T> {
        let empty = self.0.take().unwrap_or_else(|| RecycleBox::new(()));
        RecycleBox::into_pin(coerce_box!(RecycleBox::recycle(empty, future)))
    }

    #[inline]
    pub fn keep<T>(&self, finished: BoxedFuture<'_, T>) {
        self.0.keep(RecycleBox::vacate_pinned(finished));
    }
}

//! Boxes for the futures of calls. They are reused, so that in steady state a call allocates nothing.

use super::free_list::FreeList;
use futures_util::future::Either;
use recycle_box::{RecycleBox, coerce_box};
use std::future::pending;
use std::pin::Pin;

pub(crate) type BoxedFuture<'a, T> = Pin<RecycleBox<dyn Future<Output = T> + 'a>>;

/// Empty boxes. Each grows to the largest future that it has held, so futures of one size should have their own.
pub(crate) struct Boxes(FreeList<RecycleBox<()>>);

impl Boxes {
    pub fn new() -> Self {
        Self(FreeList::new())
    }

    /// The future is made last, in its box, and the box is not returned. Moving either would cost as much as the call.
    #[inline(always)]
    pub fn pin<'a, T: 'a, F: Future<Output = T> + 'a>(
        &self,
        place: &mut Option<BoxedFuture<'a, T>>,
        make: impl FnOnce() -> F,
    ) {
        let empty = self.0.take().unwrap_or_else(|| RecycleBox::new(()));
        let mut boxed = RecycleBox::recycle(empty, Either::Left(pending()));
        *boxed = Either::Right(make());
        place.get_or_insert(RecycleBox::into_pin(coerce_box!(boxed)));
    }

    #[inline]
    pub fn keep<T>(&self, finished: BoxedFuture<'_, T>) {
        self.0.keep(RecycleBox::vacate_pinned(finished));
    }
}

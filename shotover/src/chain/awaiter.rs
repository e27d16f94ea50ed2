//! Brings the sink's reply to the call that waits for it. In steady state that allocates nothing.

use super::free_list::FreeList;
use super::steps::WorkerChain;
use super::tasks::LocalWaker;
use super::{Response, holding};
use crate::message::{CheckedRequest, Recipient};
use shotover_cql::protocol::reply::Reply;
use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

thread_local! {
    static AWAITERS: FreeList<Rc<Awaiter>> = const { FreeList::new() };
}

#[derive(Default)]
pub(super) struct Awaiter {
    response: Cell<Option<Response>>,
    waker: Cell<Option<LocalWaker>>,
}

impl Awaiter {
    #[inline]
    pub fn new() -> Rc<Self> {
        AWAITERS.with(FreeList::take).unwrap_or_default()
    }

    /// Once ready, the awaiter is kept for another call. One that never gets there is not, so a late reply reaches nobody.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll(place: &mut Option<Rc<Self>>, cx: &Context, chain: &WorkerChain) -> Poll<Response> {
        let Some(awaiter) = place else { return Poll::Pending };
        let Some(response) = awaiter.response.take() else {
            awaiter.waker.set(Some(LocalWaker::of(cx, chain.tasks.get())));
            return Poll::Pending;
        };
        AWAITERS.with(|awaiters| place.take().map(|awaiter| awaiters.keep(awaiter)));
        Poll::Ready(response)
    }
}

impl Recipient for Awaiter {
    fn receive(&self, _: &CheckedRequest, reply: Reply<'_>) {
        self.response.set(Some(holding::hold(reply)));
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn is_gone(&self, request: &CheckedRequest) -> bool {
        request.session().client().is_some_and(|client| client.is_gone(request))
    }
}

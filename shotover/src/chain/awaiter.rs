//! Brings the sink's reply to the call that waits for it. In steady state, a small reply allocates nothing.

use super::free_list::FreeList;
use super::steps::WorkerChain;
use super::tasks::LocalWaker;
use super::{Error, Response};
use crate::message::{Call, CheckedRequest, Recipient, SMALL_REPLY};
use shotover_cql::protocol::reply::Reply;
use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

thread_local! {
    static AWAITERS: FreeList<Rc<Awaiter>> = const { FreeList::new() };
    /// None has room for more than `SMALL_REPLY`, which is as much as a reply may hold without being charged.
    static BODIES: FreeList<Vec<u8>> = const { FreeList::new() };
}

#[derive(Default)]
pub(super) struct Awaiter {
    reply: Cell<Option<Reply<'static>>>,
    waker: Cell<Option<LocalWaker>>,
}

impl Awaiter {
    #[inline]
    pub fn new() -> Rc<Self> {
        AWAITERS.with(FreeList::take).unwrap_or_default()
    }

    /// Do not poll again after `Ready`: the awaiter is then another call's. One that never gets there is not reused, so a
    /// late reply reaches nobody.
    #[inline]
    pub fn poll(self: &Rc<Self>, cx: &Context, chain: &WorkerChain) -> Poll<Result<Response, Error>> {
        let Some(reply) = self.reply.take() else {
            self.waker.set(Some(LocalWaker::of(cx, chain.tasks.get())));
            return Poll::Pending;
        };
        AWAITERS.with(|awaiters| awaiters.keep(self.clone()));
        Poll::Ready(Ok(Response::new(reply)))
    }
}

impl Recipient for Awaiter {
    fn receive(&self, _: &CheckedRequest, reply: Reply<'_>) {
        let body = match reply.body {
            Cow::Borrowed(bytes) if bytes.len() <= SMALL_REPLY => {
                let mut body = BODIES.with(FreeList::take).unwrap_or_default();
                body.reserve_exact(bytes.len());
                body.extend_from_slice(bytes);
                body
            }
            large => large.into_owned(),
        };
        self.reply.set(Some(Reply { body: body.into(), ..reply }));
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn is_gone(&self, request: &CheckedRequest) -> bool {
        request.session.client().is_some_and(|client| client.is_gone(request))
    }
}

/// Answers `call`, and keeps a small reply's memory for another.
#[inline]
pub(super) fn pass_on(reply: Reply<'static>, call: Call) {
    match reply.body {
        Cow::Owned(mut body) if body.capacity() <= SMALL_REPLY => {
            call.answer(Reply { body: Cow::Borrowed(&body), ..reply });
            body.clear();
            BODIES.with(|bodies| bodies.keep(body));
        }
        _ => call.answer(reply),
    }
}

//! Brings the sink's reply to the call that waits for it. In steady state that allocates nothing.

use super::Response;
use super::free_list::FreeList;
use super::response::Content;
use super::steps::WorkerChain;
use super::tasks::LocalWaker;
use crate::message::{Call, CheckedRequest, Recipient, SMALL_REPLY};
use crate::net::{READ_BUFFER, SharedBytes};
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::reply::Reply;
use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

thread_local! {
    static AWAITERS: FreeList<Rc<Awaiter>> = const { FreeList::new() };
    static RESPONSES: FreeList<Response> = const { FreeList::new() };
    /// For the replies that cannot be shared, such as one that came in two reads.
    static BODIES: FreeList<Vec<u8>, 16> = const { FreeList::new() };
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
    #[inline]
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
        let is_worth_sharing = reply.opcode == Opcode::RESULT && reply.body.len() > SMALL_REPLY;
        let shared = is_worth_sharing.then(|| SharedBytes::of(&reply.body)).flatten();
        let mut response = RESPONSES.with(FreeList::take).unwrap_or_else(|| Response(Box::default()));
        match (shared, &mut *response.0) {
            (Some(body), content) => *content = Content::Shared { flags: reply.flags, body },
            (None, Content::Owned(Reply { flags, opcode, body: Cow::Owned(body), is_unrun }))
                if reply.body.len() <= SMALL_REPLY =>
            {
                (*flags, *opcode, *is_unrun) = (reply.flags, reply.opcode, reply.is_unrun);
                body.clear();
                body.reserve_exact(reply.body.len());
                body.extend_from_slice(&reply.body);
            }
            (None, content) => *content = Content::Owned(owned(reply)),
        }
        self.response.set(Some(response));
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn is_gone(&self, request: &CheckedRequest) -> bool {
        request.session().client().is_some_and(|client| client.is_gone(request))
    }
}

fn owned(reply: Reply) -> Reply<'static> {
    let Cow::Borrowed(bytes) = reply.body else { return reply.into_owned() };
    // Spare capacity is not charged to the budget, so there must be little of it.
    let fits = |spare: &Vec<u8>| spare.capacity() <= bytes.len() + SMALL_REPLY;
    let mut body = BODIES.with(FreeList::take).filter(fits).unwrap_or_default();
    body.reserve_exact(bytes.len());
    body.extend_from_slice(bytes);
    Reply { body: body.into(), ..reply }
}

/// Answers `call`, and keeps the response's memory for another.
#[inline]
pub(super) fn pass_on(mut response: Response, call: Call) {
    if matches!(&*response.0, Content::Owned(reply) if reply.body.len() > READ_BUFFER) {
        return call.answer(response.into_reply());
    }
    call.answer(response.reply());
    let is_small =
        matches!(&*response.0, Content::Owned(Reply { body: Cow::Owned(body), .. }) if body.capacity() <= SMALL_REPLY);
    if !is_small
        && let Content::Owned(Reply { body: Cow::Owned(mut body), .. }) = std::mem::take(&mut *response.0)
        && body.capacity() <= READ_BUFFER
    {
        body.clear();
        BODIES.with(|bodies| bodies.keep(body));
    }
    RESPONSES.with(|responses| responses.keep(response));
}

//! The duty to answer a request exactly once.

use super::CheckedRequest;
use crate::net::Signal;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::Poll;

/// A reply up to this size is never refused. It takes the place of its request, which was charged for as much.
pub(crate) const SMALL_REPLY: usize = 512;

/// Whoever waits for a reply. A call holds it by `Rc` and not by id, so no reply can reach a newer client.
pub(crate) trait Recipient {
    /// Takes the reply. It runs inside a node's read loop, so it must only append to a buffer and wake a task.
    fn receive(&self, request: &CheckedRequest, reply: Reply<'_>);

    /// The address that the recipient connected from, if it is a client.
    fn address(&self) -> Option<SocketAddr> {
        None
    }

    /// Whether whoever wanted the request has gone, so that no reply can reach them.
    fn is_gone(&self, _request: &CheckedRequest) -> bool {
        false
    }
}

/// A request and its recipient. Answering consumes it, and dropping it answers with an error.
pub(crate) struct Call {
    pub request: CheckedRequest,
    recipient: Option<Rc<dyn Recipient>>,
}

impl Call {
    #[inline]
    pub fn new(request: CheckedRequest, recipient: Rc<dyn Recipient>) -> Self {
        Self { request, recipient: Some(recipient) }
    }

    /// A call of the proxy's own, whose reply can be awaited.
    pub fn awaited(request: CheckedRequest) -> (Self, impl Future<Output = Reply<'static>> + use<>) {
        let caller = Rc::new(OwnCaller::default());
        let call = Self::new(request, caller.clone());
        let reply = poll_fn(move |cx| {
            let Some(reply) = caller.reply.take() else {
                caller.signal.register(cx);
                return Poll::Pending;
            };
            Poll::Ready(reply)
        });
        (call, reply)
    }

    /// Whether the client has gone, so that the request need not be sent if it has not been already.
    pub fn is_abandoned(&self) -> bool {
        !self.request.terms().outlives_client
            && self.recipient.as_ref().is_some_and(|recipient| recipient.is_gone(&self.request))
    }

    pub fn abandon(self) {
        let reply = self.request.abandoned();
        self.answer(reply);
    }

    /// The recipient gets an error instead if the client has no room for `reply`.
    #[inline(always)]
    pub fn answer(mut self, reply: Reply<'_>) {
        let Some(recipient) = self.recipient.take() else { return };
        if reply.body.len() > SMALL_REPLY && !self.request.make_room_for_reply(reply.body.len()) {
            return recipient.receive(&self.request, self.request.no_room_for_reply(reply.body.len()));
        }
        recipient.receive(&self.request, reply);
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if let Some(recipient) = self.recipient.take() {
            recipient.receive(&self.request, dropped());
        }
    }
}

fn dropped() -> Reply<'static> {
    Reply::error(ErrorCode::SERVER, "Internal shotover error: the request was dropped")
}

#[derive(Default)]
struct OwnCaller {
    reply: Cell<Option<Reply<'static>>>,
    signal: Signal,
}

impl Recipient for OwnCaller {
    fn receive(&self, _: &CheckedRequest, reply: Reply<'_>) {
        self.reply.set(Some(reply.into_owned()));
        self.signal.wake();
    }
}

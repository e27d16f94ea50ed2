//! The duty to answer a request exactly once.

use super::Request;
use crate::protocol::error::ErrorCode;
use crate::protocol::reply::Reply;
use std::cell::Cell;
use std::rc::Rc;
use tokio::sync::oneshot;

/// Whoever waits for a reply. Being held by `Rc`, it can never come to mean a newer client.
pub(crate) trait Recipient {
    /// Must only append and wake: it runs inside a node's read loop.
    fn receive(&self, request: &Request, reply: Reply<'_>);
}

/// A request and its recipient. Answering consumes it, and dropping it answers with an error.
pub(crate) struct Call {
    pub request: Request,
    recipient: Option<Rc<dyn Recipient>>,
}

impl Call {
    #[inline]
    pub fn new(request: Request, recipient: Rc<dyn Recipient>) -> Self {
        Self { request, recipient: Some(recipient) }
    }

    /// For cold paths: a call whose reply can be awaited.
    pub fn awaited(request: Request) -> (Self, impl Future<Output = Reply<'static>> + use<>) {
        let (sender, receiver) = oneshot::channel();
        let reply = async { receiver.await.unwrap_or_else(|_| dropped()) };
        (Self::new(request, Rc::new(Awaiter(Cell::new(Some(sender))))), reply)
    }

    #[inline]
    pub fn answer(mut self, reply: Reply<'_>) {
        if let Some(recipient) = self.recipient.take() {
            recipient.receive(&self.request, reply);
        }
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

struct Awaiter(Cell<Option<oneshot::Sender<Reply<'static>>>>);

impl Recipient for Awaiter {
    fn receive(&self, _: &Request, reply: Reply<'_>) {
        if let Some(sender) = self.0.take() {
            // The task may have stopped waiting.
            let _ = sender.send(reply.to_owned());
        }
    }
}

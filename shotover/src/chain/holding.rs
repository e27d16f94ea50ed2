//! Holds a reply while it goes back through the transforms, in memory that is reused.
//!
//! A reply stays in the buffer that it was read into, unless it is so small that a copy costs less than counting the
//! buffer's owners.

use super::Response;
use super::free_list::FreeList;
use super::response::Content;
use crate::message::{Call, SMALL_REPLY};
use crate::net::{READ_BUFFER, SharedBytes};
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::reply::Reply;
use std::borrow::Cow;

thread_local! {
    /// Each has storage for a small reply at most.
    static RESPONSES: FreeList<Response> = const { FreeList::new() };
    /// For larger replies that cannot be shared, such as one that came in two reads.
    static BODIES: FreeList<Vec<u8>, 16> = const { FreeList::new() };
}

#[inline]
pub(super) fn hold(reply: Reply) -> Response {
    let mut response = RESPONSES.with(FreeList::take).unwrap_or_else(|| Response { content: Box::default() });
    match &mut *response.content {
        Content::Owned(Reply { flags, opcode, body: Cow::Owned(body), is_unrun })
            if reply.body.len() <= SMALL_REPLY =>
        {
            (*flags, *opcode, *is_unrun) = (reply.flags, reply.opcode, reply.is_unrun);
            refill(body, &reply.body);
        }
        content => *content = larger(reply),
    }
    response
}

fn larger(reply: Reply) -> Content {
    let Cow::Borrowed(bytes) = reply.body else { return Content::Owned(reply.into_owned()) };
    if let Some(body) = SharedBytes::of(bytes).filter(|_| reply.opcode == Opcode::RESULT) {
        return Content::Shared { flags: reply.flags, body };
    }
    // Spare capacity is not charged to the budget, so there must be little of it.
    let fits = |spare: &Vec<u8>| spare.capacity() <= bytes.len() + SMALL_REPLY;
    let mut body = BODIES.with(FreeList::take).filter(fits).unwrap_or_default();
    refill(&mut body, bytes);
    Content::Owned(Reply { body: body.into(), ..reply })
}

#[inline]
fn refill(body: &mut Vec<u8>, bytes: &[u8]) {
    body.clear();
    body.reserve_exact(bytes.len());
    body.extend_from_slice(bytes);
}

/// Answers `call`, and keeps the response's memory for another.
#[inline]
pub(super) fn pass_on(mut response: Response, call: Call) {
    let capacity = match &*response.content {
        Content::Owned(Reply { body: Cow::Owned(body), .. }) => Some(body.capacity()),
        _ => None,
    };
    if capacity > Some(READ_BUFFER) {
        return call.answer(response.into_reply());
    }
    call.answer(response.reply());
    if capacity.is_none_or(|bytes| bytes > SMALL_REPLY)
        && let Content::Owned(Reply { body: Cow::Owned(body), .. }) = std::mem::take(&mut *response.content)
    {
        BODIES.with(|bodies| bodies.keep(body));
    }
    RESPONSES.with(|responses| responses.keep(response));
}

//! What becomes of an attempt: it is answered, reprepared, moved to another node, or failed.
//!
//! A request that may have run is sent again only if it is a plain read or an idempotent write.

use super::view::NodeView;
use super::{Attempt, Dispatcher};
use crate::cluster::link::LinkError;
use crate::message::CheckedRequest;
use crate::observe::Latency;
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::fmt::Display;
use std::rc::Rc;
use tokio::time::Instant;

/// A node can forget a statement just after preparing it, so one reprepare is not always enough.
const MAX_REPREPARES: u8 = 3;
/// When this many nodes have turned a request away, offering it to more would only add to the overload.
const MAX_REFUSALS: u8 = 3;
/// A whole rack may turn a connection down, but each try can cost a node the hashing of a password.
pub(super) const MAX_FAILED_HANDSHAKES: u8 = 8;
/// A request that has been in flight on this many lost connections may be what is killing the nodes.
const MAX_LOSSES: u8 = 3;

impl Dispatcher {
    #[inline(always)]
    pub(super) fn answered(
        self: &Rc<Self>,
        attempt: Attempt,
        node_view: &Rc<NodeView>,
        reply: Reply,
        took: Latency,
        now: Instant,
    ) {
        if reply.opcode == Opcode::ERROR {
            return self.answered_with_error(attempt, node_view, reply, took, now);
        }
        node_view.load.record(took.duration(), now.into_std());
        node_view.standing.note_result();
        attempt.call.answer(reply);
    }

    #[cold]
    fn answered_with_error(
        self: &Rc<Self>,
        mut attempt: Attempt,
        node_view: &Rc<NodeView>,
        reply: Reply,
        took: Latency,
        now: Instant,
    ) {
        let (Some(error), request) = (reply.as_error(), &attempt.call.request) else { return attempt.fail(reply) };
        // A request that has failed elsewhere too may be what is at fault.
        let strike = || attempt.tried().is_empty().then(|| node_view.standing.strike(now));
        let deserves_another_node = match error.code {
            ErrorCode::UNPREPARED => return self.unprepared(attempt, node_view),
            // Other errors are not recorded, since a quick error must not make a node look quick.
            _ if error.is_timeout() => {
                node_view.load.record(took.duration(), now.into_std());
                strike();
                self.allow_retry_after_timeout(&attempt, node_view, now)
            }
            _ if error.may_blame_node() => {
                strike();
                true
            }
            // A new keyspace may not have reached this node.
            ErrorCode::INVALID => request.is_use(),
            _ => false,
        };
        let may_have_run = request.may_have_run(&reply);
        if !deserves_another_node || may_have_run && !self.is_resendable(request) {
            return attempt.fail(reply);
        }
        attempt.history().may_have_run |= may_have_run;
        self.refused(attempt, node_view, reply.into_owned());
    }

    /// Whether running `request` twice provably leaves the same data as running it once.
    pub(super) fn is_resendable(&self, request: &CheckedRequest) -> bool {
        request.is_plain_read()
            || self.policy().resend_idempotent_writes
                && self.view().is_some_and(|view| view.snapshot.is_idempotent(request))
    }

    /// Reprepares after UNPREPARED. The client's id is still good, so passing the error on would only start a loop.
    #[cold]
    fn unprepared(self: &Rc<Self>, mut attempt: Attempt, node_view: &Rc<NodeView>) {
        if attempt.history().reprepares >= MAX_REPREPARES {
            attempt.history().reprepares = 0;
            let failure = not_run(&attempt.call.request, node_view, "it keeps forgetting the statement");
            return self.refused(attempt, node_view, failure);
        }
        attempt.history().reprepares += 1;
        self.meter().reprepares.increment();
        tokio::task::spawn_local(self.clone().reprepare(attempt, node_view.clone()));
    }

    /// Handles a request that a live node failed: it moves to another node, until `MAX_REFUSALS` have done so.
    #[cold]
    pub(super) fn refused(self: &Rc<Self>, mut attempt: Attempt, node_view: &NodeView, refusal: Reply<'static>) {
        attempt.history().refusals += 1;
        self.move_on(attempt, node_view, refusal);
    }

    /// Handles an attempt whose connection ended before its reply came.
    pub(super) fn lost(
        self: &Rc<Self>,
        mut attempt: Attempt,
        node_view: &NodeView,
        error: &LinkError,
        was_written: bool,
    ) {
        let history = attempt.history();
        history.losses += u8::from(was_written);
        history.may_have_run |= was_written;
        history.lacked_keyspace |= matches!(error, LinkError::KeyspaceRefused(_));
        let (is_suspect, request) = (history.losses >= MAX_LOSSES, &attempt.call.request);
        if was_written && (is_suspect || !self.is_resendable(request)) {
            let address = &node_view.node.address;
            let message = format_args!("The proxy lost node {address} ({error}). The request may or may not have run");
            let reply = request.outcome_unknown(message);
            return attempt.call.answer(reply);
        }
        let failure = match error {
            // The role may not use this data center, which the node would have said of the request too.
            LinkError::Declined(reply) if reply.as_error().is_some_and(|it| it.code == ErrorCode::UNAUTHORIZED) => {
                reply.clone()
            }
            _ => not_run(request, node_view, error),
        };
        attempt.history().failed_handshakes += u8::from(!error.is_unreachable());
        self.move_on(attempt, node_view, failure)
    }

    pub(super) fn move_on(self: &Rc<Self>, mut attempt: Attempt, from: &NodeView, failure: Reply<'static>) {
        let history = attempt.history();
        history.tried.push(from.node.id);
        history.last_failure = Some(failure);
        if history.refusals < MAX_REFUSALS && history.failed_handshakes < MAX_FAILED_HANDSHAKES {
            self.redispatch(attempt)
        } else {
            self.give_up(attempt)
        }
    }

    pub(super) fn time_out(&self, attempt: Attempt) {
        let limit = self.policy().read_timeout.as_secs();
        let message = format_args!("No node answered within the proxy's read_timeout ({limit} s)");
        let reply = attempt.call.request.outcome_unknown(message);
        attempt.call.answer(reply);
    }

    pub(super) fn drop_unsent(&self, attempt: Attempt) {
        if attempt.call.is_abandoned() {
            let reply = attempt.call.request.abandoned();
            return attempt.fail(reply);
        }
        let limit = self.policy().read_timeout.as_secs();
        let message = format_args!("No node took the request within the proxy's read_timeout ({limit} s)");
        let reply = attempt.call.request.outcome_unknown(message).unrun();
        attempt.fail(reply);
    }
}

pub(super) fn not_run(request: &CheckedRequest, node_view: &NodeView, cause: impl Display) -> Reply<'static> {
    Reply::unavailable(
        request.consistency(),
        format_args!("The proxy cannot use node {}: {cause}", node_view.node.address),
    )
}

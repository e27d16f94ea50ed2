//! What becomes of an attempt: it is answered, reprepared, moved to another node, or failed.
//!
//! A request that may have run is never sent again, unless it is a plain read.

use super::view::NodeView;
use super::{Attempt, Dispatcher};

use crate::cluster::link::LinkError;
use crate::cluster::node::Node;
use crate::message::{CheckedRequest, Login};
use crate::throttle::warn_throttled;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A node can forget a statement just after preparing it, so one reprepare is not always enough.
const MAX_REPREPARES: u8 = 3;
/// When this many nodes have turned a request away, offering it to more would only add to the overload.
const MAX_REFUSALS: u8 = 3;
/// A read that has been in flight on this many lost connections may be what is killing the nodes.
const MAX_LOSSES: u8 = 3;

impl Dispatcher {
    #[inline]
    pub(super) fn answered(
        self: &Rc<Self>,
        attempt: Attempt,
        node_view: &Rc<NodeView>,
        reply: Reply,
        took: Duration,
        now: Instant,
    ) {
        match reply.as_error() {
            Some(error) if error.code == ErrorCode::UNPREPARED => return self.unprepared(attempt, node_view),
            Some(error) if error.was_not_run() => return self.refused(attempt, node_view, reply.to_owned()),
            // A quick error must not make a node look quick.
            Some(error) if !matches!(error.code, ErrorCode::READ_TIMEOUT | ErrorCode::WRITE_TIMEOUT) => {}
            _ => node_view.load.record(took, now.into_std()),
        }
        attempt.call.answer(reply);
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
        self.cluster.meter.reprepares.increment();
        tokio::task::spawn_local(self.clone().reprepare(attempt, node_view.clone()));
    }

    /// Handles a request that a live node did not run: it moves to another node, until `MAX_REFUSALS` have refused.
    #[cold]
    pub(super) fn refused(self: &Rc<Self>, mut attempt: Attempt, node_view: &NodeView, refusal: Reply<'static>) {
        attempt.history().refusals += 1;
        if attempt.history().refusals >= MAX_REFUSALS {
            return attempt.call.answer(refusal);
        }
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
        attempt.history().losses += u8::from(was_written);
        let is_suspect = attempt.history().losses >= MAX_LOSSES;
        let request = &attempt.call.request;
        if was_written && (is_suspect || !request.is_plain_read()) {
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
        if error.takes_node_out() {
            self.move_on(attempt, node_view, failure)
        } else {
            self.refused(attempt, node_view, failure)
        }
    }

    pub(super) fn note_failure(self: &Rc<Self>, node: &Arc<Node>, login: Option<&Login>, error: &LinkError) {
        match error {
            LinkError::Broken(_) | LinkError::Tls(_) | LinkError::Unfit(_) => node.mark_down(error),
            LinkError::LoginRejected(..) | LinkError::LoginNeeded => self.doubt_login(login, node, error),
            LinkError::Declined(_) | LinkError::LoginUndecided(_) | LinkError::Inconclusive(_) => {
                warn_throttled!(node = %node.address, "Cannot use a connection to node {}: {error}", node.address);
            }
        }
    }

    pub(super) fn move_on(self: &Rc<Self>, mut attempt: Attempt, from: &NodeView, failure: Reply<'static>) {
        let history = attempt.history();
        history.tried.push(from.node.id);
        history.last_failure = Some(failure);
        self.cluster.meter.retries.increment();
        self.redispatch(attempt);
    }

    /// Fails an attempt that has no node left to try.
    #[cold]
    pub(super) fn give_up(&self, mut attempt: Attempt) {
        let consistency = attempt.call.request.consistency();
        let failure = attempt.history().last_failure.take();
        attempt.call.answer(failure.unwrap_or_else(|| Reply::unavailable(consistency, "The proxy knows of no node")));
    }

    pub(super) fn time_out(&self, attempt: Attempt) {
        let limit = self.cluster.settings.read_timeout.as_secs();
        let message = format_args!("No node answered within the proxy's read_timeout ({limit} s)");
        let reply = attempt.call.request.outcome_unknown(message);
        attempt.call.answer(reply);
    }

    pub(super) fn drop_unsent(&self, attempt: Attempt) {
        if attempt.call.is_abandoned() {
            return attempt.call.abandon();
        }
        let limit = self.cluster.settings.read_timeout.as_secs();
        let message = format_args!("No node took the request within the proxy's read_timeout ({limit} s)");
        let reply = attempt.call.request.outcome_unknown(message).unrun();
        attempt.call.answer(reply);
    }
}

pub(super) fn not_run(request: &CheckedRequest, node_view: &NodeView, cause: impl Display) -> Reply<'static> {
    Reply::unavailable(
        request.consistency(),
        format_args!("The proxy cannot use node {}: {cause}", node_view.node.address),
    )
}

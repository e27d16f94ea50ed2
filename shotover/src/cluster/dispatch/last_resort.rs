//! What is left to try for a request when no node looks able to take it.

use super::route::Route;
use super::setbacks::Cause;
use super::view::View;
use super::{Attempt, Dispatcher, History};
use shotover_cql::protocol::reply::Reply;
use std::rc::Rc;

/// When every node is marked down, a request still tries this many before it fails.
const MAX_DOWN_NODES_TRIED: usize = 3;

impl Dispatcher {
    #[cold]
    pub(super) fn send_as_last_resort(self: &Rc<Self>, mut attempt: Attempt, route: Route, view: &View) {
        let has_no_hope = attempt.is_pinned() || is_keyspace_gone(&attempt, view);
        let Some(chosen) = (!has_no_hope).then(|| self.pick_last_resort(&mut attempt, view)).flatten() else {
            return self.give_up(attempt);
        };
        if !attempt.tried().is_empty() {
            self.meter().retries.increment();
        }
        self.send(attempt, self.note_choice(route.preference, view, chosen), route.ids_differ);
    }

    fn pick_last_resort(&self, attempt: &mut Attempt, view: &View) -> Option<u16> {
        let nodes = view.snapshot.fallback_for(&attempt.call.request).unwrap_or(&view.snapshot.eligible);
        let History { tried, refusals, failed_handshakes, has_waited, .. } = attempt.history();
        let pick = |is_up| {
            self.chooser.borrow_mut().any_of(nodes, |index| {
                let node = &view.node_view(index).node;
                node.is_up() == is_up && !tried.contains(&node.id)
            })
        };
        // Any node that is up is silent, or has a setback. The request waits for one of them.
        if !*has_waited && let Some(chosen) = pick(true) {
            *has_waited = true;
            return Some(chosen);
        }
        let has_reached_a_node = *refusals > 0 || *failed_handshakes > 0;
        if has_reached_a_node || tried.len() >= MAX_DOWN_NODES_TRIED { None } else { pick(false) }
    }

    /// Ends the search for a node, unless it can begin again without the client's keyspace.
    #[cold]
    pub(super) fn give_up(self: &Rc<Self>, mut attempt: Attempt) {
        if let Some(view) = self.view().filter(|_| !attempt.history().is_copy) {
            if is_keyspace_gone(&attempt, &view) {
                return self.leave_keyspace(attempt);
            }
            if !attempt.is_pinned() {
                self.close_clients_if_stale(&attempt.call.request, &view);
            }
        }
        let consistency = attempt.call.request.consistency();
        let failure = attempt.history().last_failure.take();
        attempt
            .fail(failure.unwrap_or_else(|| Reply::unavailable(consistency, "The proxy has no node that it can use")));
    }

    /// As on a client's own connection, statements that do not need a keyspace work although it has been dropped.
    fn leave_keyspace(self: &Rc<Self>, mut attempt: Attempt) {
        attempt.call.request.terms_mut().session = attempt.call.request.session().in_keyspace(None);
        let History { pinned, may_have_run, .. } = std::mem::take(attempt.history());
        *attempt.history() = History { pinned, may_have_run, has_left_keyspace: true, ..History::default() };
        self.redispatch(attempt);
    }
}

/// Whether a USE has failed, and no node has taken the request in its keyspace. A request that may need the keyspace
/// must have seen the failure for itself, since the keyspace could be back.
fn is_keyspace_gone(attempt: &Attempt, view: &View) -> bool {
    let (request, history) = (&attempt.call.request, attempt.history.as_deref());
    // A pinned request has the word of one node only.
    let is_in_schema = |name| view.snapshot.schema.replication.contains_key(name);
    if attempt.is_pinned() && request.session().identity.keyspace().is_none_or(is_in_schema) {
        return false;
    }
    let others_have_seen = || view.node_views.iter().any(|(it, _)| it.setbacks.cause(request) == Some(Cause::Keyspace));
    history.is_none_or(|history| history.refusals == 0)
        && (history.is_some_and(|history| history.lacked_keyspace)
            || !request.may_need_keyspace() && others_have_seen())
}

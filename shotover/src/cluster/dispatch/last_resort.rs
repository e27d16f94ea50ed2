//! What is left to try for a request when no node looks able to take it.

use super::route::Route;
use super::standing::Setback;
use super::view::View;
use super::{Attempt, Dispatcher, History};
use shotover_cql::protocol::reply::Reply;
use std::rc::Rc;

/// When every node is marked down, a request still tries this many before it fails.
const MAX_DOWN_NODES_TRIED: usize = 3;

impl Dispatcher {
    #[cold]
    pub(super) fn send_as_last_resort(self: &Rc<Self>, mut attempt: Attempt, route: Route, view: &View) {
        if attempt.is_pinned() || self.should_leave_keyspace(&mut attempt, view) {
            return self.give_up(attempt);
        }
        let History { tried, refusals, has_waited, .. } = attempt.history();
        let pick = |is_up| {
            self.chooser.borrow_mut().any_of(&view.snapshot.eligible, |index| {
                let node = &view.node_view(index).node;
                node.is_up() == is_up && !tried.contains(&node.id)
            })
        };
        // A node that is up is silent, or its connection is in a pause. The request waits for one such node.
        let awaited = (!*has_waited).then(|| pick(true)).flatten().inspect(|_| *has_waited = true);
        let may_try_down_node = tried.len() < MAX_DOWN_NODES_TRIED && *refusals == 0;
        let Some(chosen) = awaited.or_else(|| may_try_down_node.then(|| pick(false))?) else {
            return self.give_up(attempt);
        };
        let node_view = self.note_choice(&attempt, route.preference, view, chosen);
        self.send(attempt, &node_view, route.ids_differ);
    }

    /// Ends the search for a node.
    #[cold]
    pub(super) fn give_up(self: &Rc<Self>, mut attempt: Attempt) {
        if let Some(view) = self.view().filter(|_| !attempt.is_pinned() && !attempt.history().is_copy) {
            if self.should_leave_keyspace(&mut attempt, &view) {
                let (request, history) = (&mut attempt.call.request, attempt.history.get_or_insert_default());
                request.session = request.session.in_keyspace(None);
                **history =
                    History { may_have_run: history.may_have_run, has_left_keyspace: true, ..History::default() };
                return self.redispatch(attempt);
            }
            self.close_clients_if_stale(&attempt.call.request, &view);
        }
        let consistency = attempt.call.request.consistency();
        let failure = attempt.history().last_failure.take();
        attempt
            .fail(failure.unwrap_or_else(|| Reply::unavailable(consistency, "The proxy has no node that it can use")));
    }

    /// Whether the client's keyspace seems to be gone. As on a client's own connection, statements that do not need it
    /// still work. One that may need it first sees a USE fail for itself, since the keyspace could be back.
    fn should_leave_keyspace(&self, attempt: &mut Attempt, view: &View) -> bool {
        let (has_seen, request) = (attempt.history().lacked_keyspace, &attempt.call.request);
        let others_have_seen =
            || view.node_views.iter().any(|(it, _)| it.standing.setback(request) == Some(Setback::Keyspace));
        has_seen || !request.may_need_keyspace() && others_have_seen()
    }
}

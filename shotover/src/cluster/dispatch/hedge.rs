//! Sends a copy of a request that is waiting on one node to another.
//!
//! A *hedge* is a copy of a read of one partition that is merely slow, and comes out of a budget. A *rescue* is a copy
//! of any request that may run twice, whose node has gone quiet. A few are sent first, and the rest only when one of
//! those has won: a cluster that is overloaded looks quiet too, and must not get every request twice.

use super::race::{self, Runner};
use super::route::Route;
use super::view::{NodeView, View};
use super::{Attempt, Dispatcher, History};
use crate::message::CheckedRequest;
use shotover_cql::text::StatementKind;
use shotover_ring::routing::{NodeState, RoutePreference};
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::Instant;

/// A read is hedged after this many times its node's typical latency, and no sooner than `MIN_DELAY`.
const DELAY_FACTOR: u32 = 4;
const MIN_DELAY: Duration = Duration::from_millis(20);

/// A hedge is paid for by this many reads.
const PRICE: u32 = 20;
/// The most hedges that can be saved up.
const BURST: u32 = 50;
/// A hedge that loses costs this much more, so that they become rare when every node is as slow.
const PENALTY: u32 = 4 * PRICE;
/// After a rescue has lost, none is tried for this long.
const FUTILE_FOR: Duration = Duration::from_secs(2);

/// One worker's allowance of copies.
#[derive(Default)]
pub(super) struct Budget {
    /// How many reads are still to pay for the hedges that were sent.
    debt: Cell<u32>,
    last_futile_rescue: Cell<Option<Instant>>,
}

impl Budget {
    #[inline]
    pub fn earn(&self, request: &CheckedRequest) {
        if self.debt.get() > 0 && request.gist().kind == StatementKind::Select {
            self.debt.update(|debt| debt - 1);
        }
    }

    fn has_room(&self) -> bool {
        self.debt.get() + PRICE <= BURST * PRICE
    }

    fn charge(&self, reads: u32) {
        self.debt.update(|debt| (debt + reads).min(BURST * PRICE + PENALTY));
    }
}

/// A copy of a request, and where it is to go.
pub(super) struct Duplicate {
    attempt: Attempt,
    node_view: Rc<NodeView>,
    ids_differ: bool,
}

impl NodeView {
    pub fn hedge_delay(&self) -> Duration {
        (DELAY_FACTOR * self.load.typical()).max(MIN_DELAY)
    }
}

impl Dispatcher {
    /// Copies an attempt that has waited long on the node `slow`, if it should be.
    pub(super) fn hedge(&self, attempt: &mut Attempt, slow: &Rc<NodeView>, now: Instant) -> Option<Duplicate> {
        let view = self.view()?;
        let (route, chosen) = self.second_replica(attempt, slow, &view, now)?;
        self.hedges.charge(PRICE);
        self.meter().hedges.increment();
        let (budget, slow_node) = (self.hedges.clone(), slow.clone());
        let on_win = move |winner| match winner {
            Runner::Original => budget.charge(PENALTY),
            Runner::Copy => slow_node.standing.note_outrun(),
        };
        Some(self.duplicate(attempt, slow, (route, chosen), &view, on_win))
    }

    /// Copies an attempt whose node has gone quiet, if it may be.
    pub(super) fn rescue(&self, attempt: &mut Attempt, quiet: &Rc<NodeView>, now: Instant) -> Option<Duplicate> {
        let may_help =
            quiet.standing.is_outrun() || self.hedges.last_futile_rescue.get().is_none_or(|at| at + FUTILE_FOR < now);
        let view = self.view().filter(|_| may_help && wants_copy(attempt))?;
        let route = self.route(&attempt.call.request, &view)?;
        let chosen = self.way_round(attempt, quiet, route.preference, &view, now)?;
        if !self.is_resendable(&attempt.call.request) {
            return None;
        }
        self.meter().rescues.increment();
        let (budget, quiet_node, is_trial) = (self.hedges.clone(), quiet.clone(), !quiet.standing.is_outrun());
        let on_win = move |winner| match winner {
            Runner::Original if is_trial => {
                budget.last_futile_rescue.set(Some(Instant::now()));
                // It has added to the load as a lost hedge does.
                budget.charge(PRICE + PENALTY);
            }
            // The pause has merely ended.
            Runner::Original => {}
            Runner::Copy => quiet_node.standing.note_outrun(),
        };
        Some(self.duplicate(attempt, quiet, (route, chosen), &view, on_win))
    }

    /// Moves an unsent attempt off a node that is not taking it. Gives it back if there is nowhere better.
    pub(super) fn divert(self: &Rc<Self>, attempt: Attempt, from: &NodeView, now: Instant) -> Option<Attempt> {
        let Some(view) = self.view().filter(|_| !attempt.is_pinned()) else { return Some(attempt) };
        let Some(route) = self.route(&attempt.call.request, &view) else { return Some(attempt) };
        let Some(chosen) = self.way_round(&attempt, from, route.preference, &view, now) else { return Some(attempt) };
        let node_view = self.note_choice(route.preference, &view, chosen);
        self.send(Attempt { sent_at: now, ..attempt }, node_view, route.ids_differ);
        None
    }

    pub(super) fn send_duplicate(self: &Rc<Self>, Duplicate { attempt, node_view, ids_differ }: Duplicate) {
        self.send(attempt, &node_view, ids_differ);
    }

    /// Whether a request that its node answered with a timeout should go to another. If every node times out, that
    /// only adds to the load, so it takes a hedge's place in the budget unless this node alone keeps failing.
    pub(super) fn allow_retry_after_timeout(&self, attempt: &Attempt, node_view: &NodeView, now: Instant) -> bool {
        let Some(view) = self.view().filter(|_| wants_copy(attempt) && attempt.tried().is_empty()) else {
            return false;
        };
        if node_view.standing.keeps_failing() {
            return self.way_round(attempt, node_view, RoutePreference::AnyNode, &view, now).is_some();
        }
        self.second_replica(attempt, node_view, &view, now).inspect(|_| self.hedges.charge(PRICE)).is_some()
    }

    /// Where to hedge `attempt`, if it is a read of one partition and the budget allows.
    fn second_replica<'a>(
        &self,
        attempt: &Attempt,
        first: &NodeView,
        view: &'a View,
        now: Instant,
    ) -> Option<(Route<'a>, u16)> {
        let (policy, request) = (self.policy(), &attempt.call.request);
        let is_allowed = policy.hedge_reads && self.hedges.has_room() && request.is_plain_read();
        let route = (is_allowed && wants_copy(attempt)).then(|| self.route(request, view))??;
        let (RoutePreference::Replica(replicas), true) = (route.preference, route.is_one_partition) else {
            return None;
        };
        let accepts = |index, state: &NodeState| {
            let is_another = replicas.contains(&index) && view.node_view(index).node.id != first.node.id;
            is_another && !state.is_in_doubt && (view.is_in_rack(index) || policy.leave_slow_rack)
        };
        Some((route, self.pick(attempt, route.preference, view, now, accepts)?))
    }

    /// A well node other than `troubled`. A replica comes first, and then another rack, since a rack can fail as one.
    fn way_round(
        &self,
        attempt: &Attempt,
        troubled: &NodeView,
        preference: RoutePreference,
        view: &View,
        now: Instant,
    ) -> Option<u16> {
        let is_preferred = |index| match preference {
            RoutePreference::AnyNode => true,
            RoutePreference::Replica(nodes) | RoutePreference::FirstOf(nodes) => nodes.contains(&index),
        };
        let is_well =
            |index, state: &NodeState| !state.is_in_doubt && view.node_view(index).node.id != troubled.node.id;
        self.pick(attempt, preference, view, now, |index, it| {
            is_well(index, it) && is_preferred(index) && !view.is_in_rack(index)
        })
        .or_else(|| self.pick(attempt, preference, view, now, is_well))
    }

    fn duplicate(
        &self,
        attempt: &mut Attempt,
        first: &NodeView,
        (route, chosen): (Route, u16),
        view: &View,
        on_win: impl Fn(Runner) + 'static,
    ) -> Duplicate {
        let tried = attempt.tried().iter().copied().chain([first.node.id]).collect();
        let history = Some(Box::new(History { tried, is_copy: true, ..History::default() }));
        let copy = Attempt { call: race::split(&mut attempt.call, on_win), sent_at: Instant::now(), history };
        attempt.history().has_copy = true;
        let node_view = self.note_choice(route.preference, view, chosen).clone();
        Duplicate { attempt: copy, node_view, ids_differ: route.ids_differ }
    }
}

/// An attempt is copied once. If the copy's node goes quiet too, it is the copy that is copied.
fn wants_copy(attempt: &Attempt) -> bool {
    !attempt.call.is_abandoned() && attempt.history.as_ref().is_none_or(|history| !history.has_copy)
}

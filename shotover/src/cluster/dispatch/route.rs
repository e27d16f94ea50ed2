//! Works out which nodes a request prefers, and chooses one.

use super::view::{NodeView, View};
use super::{Attempt, Dispatcher};
use crate::cluster::Snapshot;
use crate::cluster::node::Health;
use crate::message::{CheckedRequest, Part, StatementRef};
use shotover_cql::text::{StatementKind, SystemKeyspace};

use crate::prepared::Form;
use crate::throttle::warn_throttled;
use shotover_ring::routing::{NodeState, RoutePreference, Token};
use std::rc::Rc;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub preference: RoutePreference<'a>,
    /// Whether the cluster knows any of the request's statements by another id than the client does.
    pub ids_differ: bool,
    /// Whether the preferred nodes are the replicas of a partition key, and not of the start of a scan.
    pub is_one_partition: bool,
}

impl Dispatcher {
    /// `None` if a statement of `request` has yet to be prepared on this cluster, or had other types there.
    #[inline]
    pub(super) fn route<'a>(&self, request: &CheckedRequest, view: &'a View) -> Option<Route<'a>> {
        let snapshot = &*view.snapshot;
        let mut route = Route { preference: RoutePreference::AnyNode, ids_differ: false, is_one_partition: false };
        let mut contends = request.consistency().is_serial();
        for statement in request.statements() {
            contends |= statement.outline().is_conditional();
            let mut consider = |form: Option<&Form>| {
                // A batch goes where its first routable statement would.
                if route.preference == RoutePreference::AnyNode {
                    (route.preference, route.is_one_partition) = self.preference(statement, form, snapshot);
                }
            };
            match (statement.id(), statement.prepared()) {
                (Some(id), Some(prepared)) => {
                    route.ids_differ |= prepared.with_form(self.cluster.id, |form| {
                        consider(Some(form));
                        prepared.fits(form).then(|| !form.is_known_as(id))
                    })??;
                }
                (None, None) => consider(None),
                _being_prepared => {}
            }
        }
        // Rounds of Paxos for one key that start on different nodes keep pre-empting each other.
        if let (RoutePreference::Replica(replicas), true) = (route.preference, contends) {
            route.preference = RoutePreference::FirstOf(replicas);
        }
        Some(route)
    }

    pub fn has_discovered(&self) -> bool {
        self.view().is_some()
    }

    pub fn token(&self, part: &Part) -> Option<i64> {
        self.view()?.snapshot.token(part)
    }

    /// The nodes that a statement prefers, and whether they are those of one partition.
    #[inline]
    fn preference<'a>(
        &self,
        statement: StatementRef,
        form: Option<&Form>,
        snapshot: &'a Snapshot,
    ) -> (RoutePreference<'a>, bool) {
        let keyspace = statement.keyspace();
        match (statement.kind(), keyspace.as_deref()) {
            // DESCRIBE pages through one node's schema; DDL on two nodes at once can collide.
            (StatementKind::Ddl | StatementKind::Describe | StatementKind::Use, _) => {
                (RoutePreference::FirstOf(&snapshot.control_first), false)
            }
            (_, Some(name)) if SystemKeyspace::named(name).is_some_and(|it| it.is_node_local) => {
                (RoutePreference::FirstOf(&snapshot.control_first), false)
            }
            (
                StatementKind::Select
                | StatementKind::Insert
                | StatementKind::Update
                | StatementKind::Delete
                | StatementKind::Batch,
                Some(keyspace),
            ) => self
                .key_token(statement, form, keyspace, snapshot)
                .or_else(|| Some((Token(statement.first_token()?), false)))
                .map(|(token, is_one_partition)| (snapshot.ring.replicas(keyspace, token), is_one_partition))
                .filter(|(replicas, _)| !replicas.is_empty())
                .map_or((RoutePreference::AnyNode, false), |(replicas, is_one_partition)| {
                    (RoutePreference::Replica(replicas), is_one_partition)
                }),
            _ => (RoutePreference::AnyNode, false),
        }
    }

    /// The token of the statement's partition key, and whether the statement keeps to that partition.
    #[inline]
    fn key_token(
        &self,
        statement: StatementRef,
        form: Option<&Form>,
        keyspace: &str,
        snapshot: &Snapshot,
    ) -> Option<(Token, bool)> {
        let key_columns = || Some(snapshot.schema.table(keyspace, &statement.table()?)?.partition_key.as_slice());
        let key = &mut *self.key.borrow_mut();
        let (found, is_one_partition) = match form {
            Some(form) => {
                let plan = form.key_plan(key_columns)?;
                (plan.partition_key(&statement, key), plan.is_one_partition())
            }
            None => (statement.outline().partition_key(statement.text(), key_columns()?, &statement, key), true),
        };
        let token = found.then(|| snapshot.ring.token(key))??;
        if is_one_partition {
            self.cluster.services.meters.samples.note_partition(statement, key, token.0);
        }
        Some((token, is_one_partition))
    }

    /// Picks the node for `attempt`. `None` if only a last resort is left.
    #[inline(always)]
    pub(super) fn choose(&self, attempt: &Attempt, preference: RoutePreference, view: &View) -> Option<Rc<NodeView>> {
        if attempt.history.is_some() {
            return self.choose_again(attempt, preference, view);
        }
        let chosen = self.pick(attempt, preference, view, attempt.sent_at, |_, _| true)?;
        Some(self.note_choice(preference, view, chosen))
    }

    #[cold]
    fn choose_again(&self, attempt: &Attempt, preference: RoutePreference, view: &View) -> Option<Rc<NodeView>> {
        if let Some(node_view) = &attempt.history.as_ref()?.pinned {
            return attempt.tried().is_empty().then(|| node_view.clone());
        }
        let pick = |only_other_racks: bool| {
            self.pick(attempt, preference, view, attempt.sent_at, |_, state| !(only_other_racks && state.in_rack))
        };
        // After two nodes have failed it, the trouble may be the whole rack's.
        let chosen = pick(attempt.tried().len() >= 2).or_else(|| pick(false))?;
        if attempt.history.as_ref()?.last_failure.is_some() {
            self.meter().retries.increment();
        }
        Some(self.note_choice(preference, view, chosen))
    }

    /// Picks among the nodes that `attempt` can use, has not tried, and that pass `accepts`.
    #[inline]
    pub(super) fn pick(
        &self,
        attempt: &Attempt,
        preference: RoutePreference,
        view: &View,
        now: Instant,
        accepts: impl Fn(u16, &NodeState) -> bool,
    ) -> Option<u16> {
        let (request, tried) = (&attempt.call.request, attempt.tried());
        let state_of = |index| {
            let (node_view, in_rack) = &view.node_views[usize::from(index)];
            let health = node_view.node.health();
            if health >= Health::Silent || tried.contains(&node_view.node.id) || node_view.setbacks.block(request, now)
            {
                return None;
            }
            let is_in_doubt = health == Health::Quiet || node_view.standing.is_avoided(now);
            Some(NodeState { is_in_doubt, in_rack: *in_rack, load: &node_view.load }).filter(|it| accepts(index, it))
        };
        let chosen = self.chooser.borrow_mut().choose(preference, &view.snapshot.eligible, now.into_std(), state_of);
        chosen.or_else(|| self.pick_fallback(request, preference, &view.snapshot, &|it| state_of(it).is_some()))
    }

    #[cold]
    fn pick_fallback(
        &self,
        request: &CheckedRequest,
        preference: RoutePreference,
        snapshot: &Snapshot,
        is_usable: &dyn Fn(u16) -> bool,
    ) -> Option<u16> {
        let fallback = snapshot.fallback_for(request)?;
        warn_throttled!("No node is left in the proxy's data center, so requests go to fallback_data_centers");
        match preference {
            RoutePreference::FirstOf(_) => fallback.data_center.iter().copied().find(|&node| is_usable(node)),
            _ => self.chooser.borrow_mut().any_of(fallback, is_usable),
        }
    }

    #[inline(always)]
    pub(super) fn note_choice(&self, preference: RoutePreference, view: &View, chosen: u16) -> Rc<NodeView> {
        let (node_view, in_rack) = &view.node_views[usize::from(chosen)];
        self.meter().routed(preference, chosen, *in_rack);
        node_view.clone()
    }
}

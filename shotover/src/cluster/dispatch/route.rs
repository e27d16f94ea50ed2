//! Works out which nodes a request prefers, and chooses one.

use super::view::{NodeView, View};
use super::{Attempt, Dispatcher};
use crate::cluster::Snapshot;
use crate::cluster::node::Health;
use crate::message::{CheckedRequest, Part, StatementRef};
use crate::prepared::{Form, Routing};
use crate::throttle::warn_throttled;
use shotover_cql::text::{KeyColumn, StatementKind, SystemKeyspace};
use shotover_ring::routing::{Destination, NodeState, RoutePreference, Token};
use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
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

/// The nodes that a statement prefers, and whether they are those of one partition.
type Preference<'a> = (RoutePreference<'a>, bool);

impl Snapshot {
    fn routing(&self, statement: StatementRef, form: &Form) -> Routing {
        let keyspace = statement.keyspace();
        Routing {
            destination: self.destination(statement.kind(), keyspace.as_deref()),
            key_plan: form.key_plan(self.key_columns(keyspace.as_deref(), statement)),
            id: form.agreed_id(),
        }
    }

    fn destination(&self, kind: StatementKind, keyspace: Option<&str>) -> Destination {
        use StatementKind::{Batch, Ddl, Delete, Describe, Insert, Select, Update, Use};
        match (kind, keyspace) {
            // DESCRIBE pages through one node's schema; DDL on two nodes at once can collide.
            (Ddl | Describe | Use, _) => Destination::ControlNode,
            (_, Some(name)) if SystemKeyspace::named(name).is_some_and(|it| it.is_node_local) => {
                Destination::ControlNode
            }
            (Select | Insert | Update | Delete | Batch, Some(name)) => Destination::Replicas(self.ring.placement(name)),
            _ => Destination::AnyNode,
        }
    }

    fn key_columns(&self, keyspace: Option<&str>, statement: StatementRef) -> Option<&[KeyColumn]> {
        Some(&self.schema.table(keyspace?, &statement.table()?)?.partition_key)
    }
}

impl Dispatcher {
    /// `None` if a statement of `request` has yet to be prepared on this cluster, or had other types there.
    #[inline(always)]
    pub(super) fn route<'a>(&self, request: &CheckedRequest, view: &'a View) -> Option<Route<'a>> {
        let snapshot = &*view.snapshot;
        let mut route = Route { preference: RoutePreference::AnyNode, ids_differ: false, is_one_partition: false };
        for statement in request.statements_without_repeats() {
            // A batch goes where its first routable statement would.
            let is_open = matches!(route.preference, RoutePreference::AnyNode);
            match (statement.id(), statement.prepared()) {
                (Some(id), Some(prepared)) => {
                    let work_out = |form: &Form| snapshot.routing(statement, form);
                    let routing = prepared.routing((self.cluster.id, view.generation), work_out)?;
                    route.ids_differ |= routing.id.as_deref() != Some(id);
                    if is_open {
                        (route.preference, route.is_one_partition) = self.by_plan(statement, &routing, snapshot);
                    }
                }
                (None, None) if is_open => (route.preference, route.is_one_partition) = self.by_text(statement, view),
                _ => {}
            }
        }
        // Rounds of Paxos for one key that start on different nodes keep pre-empting each other.
        let contends = request.gist().is_conditional || request.consistency().is_serial();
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

    #[inline(always)]
    fn by_plan<'a>(&self, statement: StatementRef, routing: &Routing, snapshot: &'a Snapshot) -> Preference<'a> {
        let scratch = &mut *self.key.borrow_mut();
        let key = routing
            .key_plan
            .as_ref()
            .and_then(|plan| Some((plan.partition_key(&statement, scratch)?, plan.is_one_partition())));
        self.preference(statement, routing.destination, key, snapshot)
    }

    #[inline]
    fn by_text<'a>(&self, statement: StatementRef, view: &'a View) -> Preference<'a> {
        let (snapshot, text, outline) = (&*view.snapshot, statement.text(), statement.outline());
        let (keyspace, table) = (statement.keyspace(), outline.table(text));
        let (keyspace, mut tables) = (keyspace.as_deref(), view.table_routes.borrow_mut());
        let name = tables.hasher().hash_one((
            outline.kind() as u8,
            keyspace.unwrap_or_default(),
            table.as_deref().unwrap_or_default(),
        ));
        let (destination, columns) = match tables.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                match (snapshot.destination(outline.kind(), keyspace), snapshot.key_columns(keyspace, statement)) {
                    (destination, Some(columns)) => unknown.insert((destination, columns.into())),
                    (destination, None) => return self.preference(statement, destination, None, snapshot),
                }
            }
        };
        let key = &mut *self.key.borrow_mut();
        let has_key = outline.partition_key(text, columns, &statement, key);
        self.preference(statement, *destination, has_key.then_some((key, true)), snapshot)
    }

    /// `key` is the statement's partition key, and whether the statement keeps to that partition.
    #[inline(always)]
    fn preference<'a>(
        &self,
        statement: StatementRef,
        destination: Destination,
        key: Option<(&[u8], bool)>,
        snapshot: &'a Snapshot,
    ) -> Preference<'a> {
        let placement = match destination {
            Destination::AnyNode => return (RoutePreference::AnyNode, false),
            Destination::ControlNode => return (RoutePreference::FirstOf(&snapshot.control_first), false),
            Destination::Replicas(placement) => placement,
        };
        let (token, is_one_partition) =
            match key.and_then(|(key, is_one)| Some((snapshot.ring.token(key)?, key, is_one))) {
                Some((token, key, true)) => {
                    self.cluster.services.meters.samples.note_partition(statement, key, token.0);
                    (Some(token), true)
                }
                Some((token, _, false)) => (Some(token), false),
                None => (statement.first_token().map(Token), false),
            };
        match placement.zip(token).map(|(placement, token)| snapshot.ring.replicas_in(placement, token)) {
            Some(replicas @ [_, ..]) => (RoutePreference::Replica(replicas), is_one_partition),
            _ => (RoutePreference::AnyNode, false),
        }
    }

    /// Picks the node for `attempt`. `None` if only a last resort is left.
    #[inline(always)]
    pub(super) fn choose<'a>(
        &self,
        attempt: &Attempt,
        preference: RoutePreference,
        view: &'a View,
    ) -> Option<Cow<'a, Rc<NodeView>>> {
        if attempt.history.is_some() {
            return self.choose_again(attempt, preference, view).map(Cow::Owned);
        }
        let chosen = self.pick(attempt, preference, view, attempt.sent_at, |_, _| true)?;
        Some(Cow::Borrowed(self.note_choice(preference, view, chosen)))
    }

    #[cold]
    fn choose_again(&self, attempt: &Attempt, preference: RoutePreference, view: &View) -> Option<Rc<NodeView>> {
        if let Some(node_view) = &attempt.history.as_ref()?.pinned {
            return attempt.tried().is_empty().then(|| node_view.clone());
        }
        let pick = |only_other_racks: bool| {
            self.pick(attempt, preference, view, attempt.sent_at, |index, _| {
                !(only_other_racks && view.is_in_rack(index))
            })
        };
        // After two nodes have failed it, the trouble may be the whole rack's.
        let chosen = pick(attempt.tried().len() >= 2).or_else(|| pick(false))?;
        if attempt.history.as_ref()?.last_failure.is_some() {
            self.meter().retries.increment();
        }
        Some(self.note_choice(preference, view, chosen).clone())
    }

    /// Picks among the nodes that `attempt` can use, has not tried, and that pass `accepts`.
    #[inline(always)]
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
            let node_view = view.node_view(index);
            let health = node_view.node.health();
            if health >= Health::Silent || tried.contains(&node_view.node.id) || node_view.setbacks.block(request, now)
            {
                return None;
            }
            let is_in_doubt = health == Health::Quiet || node_view.standing.is_avoided(now);
            Some(NodeState { is_in_doubt, load: &node_view.load }).filter(|it| accepts(index, it))
        };
        let chosen = self.chooser.borrow_mut().choose(
            preference,
            &view.snapshot.eligible,
            now.into_std(),
            |index| view.is_in_rack(index),
            state_of,
        );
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
    pub(super) fn note_choice<'a>(&self, preference: RoutePreference, view: &'a View, chosen: u16) -> &'a Rc<NodeView> {
        let (node_view, in_rack) = &view.node_views[usize::from(chosen)];
        self.meter().routed(preference, chosen, *in_rack);
        node_view
    }
}

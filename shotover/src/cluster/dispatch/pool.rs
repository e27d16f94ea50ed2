//! Which of a node's connections a request goes down.
//!
//! A pool is the connections of one [`SessionIdentity`]: at most one per node and [`Lane`], opened on demand.

use super::connection::{MAX_REQUESTS, SharedConnection};
use super::lane::Lane;
use super::view::NodeView;
use super::{Attempt, Dispatcher};
use crate::message::{CheckedRequest, Login, Session, SessionIdentity};
use crate::observe::Limit;
use crate::prepared::NodeId;
use crate::seam::HashMap;
use crate::throttle::warn_throttled;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

/// One identity's connections that take new requests, by node and lane. An empty pool is removed.
type Pool = HashMap<NodeId, [Option<Rc<SharedConnection>>; Lane::COUNT]>;

#[derive(Default)]
pub(super) struct Pools {
    by_identity: HashMap<SessionIdentity, Pool>,
    /// Each role's pools, oldest first.
    by_role: HashMap<String, VecDeque<SessionIdentity>>,
}

/// The session that last sent to each node, and its connection. A client's requests come in runs, so this spares most of
/// them the search for their pool. Nodes beyond the first few share places.
#[derive(Default)]
pub(super) struct LastUsed([Use; 16]);

type Use = RefCell<(Weak<Session>, Weak<SharedConnection>)>;

impl LastUsed {
    #[inline]
    fn of(&self, node: NodeId) -> &Use {
        &self.0[node.0 as usize % self.0.len()]
    }

    #[inline]
    fn by(&self, session: &Rc<Session>, node_view: &Rc<NodeView>, lane: Lane) -> Option<Rc<SharedConnection>> {
        let (last, connection) = &*self.of(node_view.node.id).borrow();
        let is_right =
            |it: &Rc<SharedConnection>| Rc::ptr_eq(&it.node_view, node_view) && it.lane == lane && !it.retired.get();
        (last.as_ptr() == Rc::as_ptr(session)).then(|| connection.upgrade())?.filter(is_right)
    }
}

fn role_of(identity: &SessionIdentity) -> &str {
    identity.login().and_then(Login::role).unwrap_or_default()
}

impl Pools {
    pub fn len(&self) -> usize {
        self.by_identity.len()
    }

    fn add(&mut self, identity: &SessionIdentity) {
        self.by_identity.insert(identity.clone(), Pool::default());
        self.by_role.entry(role_of(identity).into()).or_default().push_back(identity.clone());
    }

    fn remove(&mut self, identity: &SessionIdentity) {
        self.by_identity.remove(identity);
        let Some(of_role) = self.by_role.get_mut(role_of(identity)) else { return };
        of_role.retain(|it| it != identity);
        if of_role.is_empty() {
            self.by_role.remove(role_of(identity));
        }
    }

    /// The connections of the pool that must make way for `identity`: the newest of the role that has the most, if
    /// that role would still have as many as the other.
    fn making_way_for(&self, identity: &SessionIdentity) -> Option<Vec<Rc<SharedConnection>>> {
        let own = self.by_role.get(role_of(identity)).map_or(0, VecDeque::len);
        let most = self.by_role.values().max_by_key(|pools| pools.len()).filter(|pools| pools.len() > own + 1)?;
        Some(self.by_identity.get(most.back()?)?.values().flatten().flatten().cloned().collect())
    }
}

impl Dispatcher {
    pub(super) fn send(self: &Rc<Self>, attempt: Attempt, node_view: &Rc<NodeView>, ids_differ: bool) {
        self.send_inline(attempt, node_view, ids_differ);
    }

    /// For an attempt's first sending, which is worth a copy of the code.
    #[inline(always)]
    pub(super) fn send_inline(self: &Rc<Self>, attempt: Attempt, node_view: &Rc<NodeView>, ids_differ: bool) {
        let request = &attempt.call.request;
        let lane = match Lane::of(request) {
            // The node may be at its limit of connections.
            Lane::Heavy if node_view.setbacks.block_heavy_lane(&request.session().identity, attempt.sent_at) => {
                Lane::Light
            }
            lane => lane,
        };
        let Some(connection) =
            self.last_used.by(request.session(), node_view, lane).or_else(|| self.connection(request, node_view, lane))
        else {
            Limit::Pools.note_refusal();
            let limit = self.policy().max_pools;
            let message = format!("The proxy already serves max_pools ({limit}) distinct logins and keyspaces");
            warn_throttled!("{message}");
            return attempt.fail(Reply::error(ErrorCode::OVERLOADED, message));
        };
        if connection.is_full() {
            Limit::Streams.note_refusal();
            let message =
                format_args!("The proxy has no free stream to node {}, of {MAX_REQUESTS}", node_view.node.address);
            return self.refused(attempt, node_view, Reply::error(ErrorCode::OVERLOADED, message));
        }
        let (cluster, node) = (self.cluster.id, node_view.node.id);
        let rewritten = ids_differ.then(|| request.body_with_ids(|it| it.with_form(cluster, |form| form.id_on(node))));
        connection.push(attempt, rewritten);
    }

    #[inline(never)]
    fn connection(
        self: &Rc<Self>,
        request: &CheckedRequest,
        node_view: &Rc<NodeView>,
        lane: Lane,
    ) -> Option<Rc<SharedConnection>> {
        let identity = lane.identity_of(request);
        let in_pool = |pool: &Pool| pool.get(&node_view.node.id)?[lane as usize].clone();
        let existing = self.pools.borrow().by_identity.get(&*identity).and_then(in_pool);
        let connection = existing.or_else(|| self.open(node_view, &identity, lane))?;
        self.last_used.of(node_view.node.id).replace((Rc::downgrade(request.session()), Rc::downgrade(&connection)));
        Some(connection)
    }

    /// Opens a connection, which queues requests until its handshake is done. `None` if `max_pools` has no room.
    #[cold]
    fn open(
        self: &Rc<Self>,
        node_view: &Rc<NodeView>,
        identity: &SessionIdentity,
        lane: Lane,
    ) -> Option<Rc<SharedConnection>> {
        if !self.pools.borrow().by_identity.contains_key(identity) {
            if self.pools.borrow().len() >= self.policy().max_pools {
                let displaced = self.pools.borrow().making_way_for(identity)?;
                displaced.iter().for_each(|connection| self.retire(connection));
            }
            self.pools.borrow_mut().add(identity);
            self.meter().pools.add(1);
        }
        let mut pools = self.pools.borrow_mut();
        let connection = Rc::new(SharedConnection::new(self.clone(), node_view.clone(), identity.clone(), lane));
        let lanes = pools.by_identity.get_mut(identity)?.entry(node_view.node.id).or_default();
        lanes[lane as usize] = Some(connection.clone());
        tokio::task::spawn_local(connection.clone().run());
        Some(connection)
    }

    /// Gives `connection` no more requests. The next request opens another.
    pub(super) fn retire(&self, connection: &SharedConnection) {
        let SharedConnection { node_view, identity, lane, .. } = connection;
        if connection.retired.replace(true) {
            return;
        }
        let mut pools = self.pools.borrow_mut();
        let Some(pool) = pools.by_identity.get_mut(identity) else { return };
        if let Some(lanes) = pool.get_mut(&node_view.node.id) {
            lanes[*lane as usize] = None;
            if lanes.iter().all(Option::is_none) {
                pool.remove(&node_view.node.id);
            }
        }
        if pool.is_empty() {
            pools.remove(identity);
            self.meter().pools.add(-1);
        }
    }
}

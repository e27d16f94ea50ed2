//! Which of a node's connections a request goes down.
//!
//! A pool is the connections of one [`SessionIdentity`]: at most one per node and [`Lane`], opened on demand.

use super::connection::SharedConnection;
use super::lane::Lane;
use super::view::NodeView;
use super::{Attempt, Dispatcher};
use crate::message::SessionIdentity;
use crate::observe::Limit;
use crate::prepared::NodeId;
use crate::seam::HashMap;
use crate::throttle::warn_throttled;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::rc::Rc;

/// One identity's connections that take new requests, by node and lane. An empty pool is removed.
pub(super) type Pool = HashMap<NodeId, [Option<Rc<SharedConnection>>; Lane::COUNT]>;

impl Dispatcher {
    #[inline]
    pub(super) fn send(self: &Rc<Self>, attempt: Attempt, node_view: &Rc<NodeView>, ids_differ: bool) {
        let request = &attempt.call.request;
        let lane = match Lane::of(request) {
            // The node may be at its limit of connections.
            Lane::Heavy if node_view.setbacks.block_heavy_lane(&request.session.identity, attempt.sent_at) => {
                Lane::Light
            }
            lane => lane,
        };
        let identity = lane.identity_of(request);
        let existing =
            self.pools.borrow().get(&*identity).and_then(|pool| pool.get(&node_view.node.id)?[lane as usize].clone());
        let Some(connection) = existing.or_else(|| self.open(node_view, &identity, lane)) else {
            Limit::Pools.note_refusal();
            let limit = self.cluster.settings.max_pools;
            let message = format!("The proxy already serves max_pools ({limit}) distinct logins and keyspaces");
            warn_throttled!("{message}");
            return attempt.fail(Reply::error(ErrorCode::OVERLOADED, message));
        };
        if connection.is_full() {
            Limit::Streams.note_refusal();
            let message = format_args!("The proxy has no free stream to node {}", node_view.node.address);
            return self.refused(attempt, node_view, Reply::error(ErrorCode::OVERLOADED, message));
        }
        let (cluster, node) = (self.cluster.id, node_view.node.id);
        let rewritten = ids_differ.then(|| request.body_with_ids(|it| it.with_form(cluster, |form| form.id_on(node))));
        connection.push(attempt, rewritten);
    }

    /// Opens a connection, which queues requests until its handshake is done. `None` if that would exceed `max_pools`.
    #[cold]
    fn open(
        self: &Rc<Self>,
        node_view: &Rc<NodeView>,
        identity: &SessionIdentity,
        lane: Lane,
    ) -> Option<Rc<SharedConnection>> {
        let mut pools = self.pools.borrow_mut();
        if pools.len() >= self.cluster.settings.max_pools && !pools.contains_key(identity) {
            return None;
        }
        self.cluster.meter.pools.add((!pools.contains_key(identity)).into());

        let connection = Rc::new(SharedConnection::new(self.clone(), node_view.clone(), identity.clone(), lane));
        let lanes = pools.entry(identity.clone()).or_default().entry(node_view.node.id).or_default();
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
        let Some(pool) = pools.get_mut(identity) else { return };
        if let Some(lanes) = pool.get_mut(&node_view.node.id) {
            lanes[*lane as usize] = None;
            if lanes.iter().all(Option::is_none) {
                pool.remove(&node_view.node.id);
            }
        }
        if pool.is_empty() {
            pools.remove(identity);
            self.cluster.meter.pools.add(-1);
        }
    }
}

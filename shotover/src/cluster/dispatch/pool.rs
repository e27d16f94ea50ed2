//! Which of a node's connections a request goes down.
//!
//! A pool is the connections of one [`Identity`]: at most one per node and [`Lane`], opened on demand.

use super::connection::Connection;
use super::view::Peer;
use super::{Attempt, Dispatcher};
use crate::message::{Identity, Request};
use crate::observe::Limit;
use crate::protocol::error::ErrorCode;
use crate::protocol::reply::Reply;
use crate::throttle::warn_throttled;
use std::borrow::Cow;
use std::rc::Rc;

/// A request this large takes the heavy lane.
const HEAVY_REQUEST: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Light,
    /// For large requests, and for clients that get large replies or keep many requests in flight.
    Heavy,
    /// For USE alone. Nothing that depends on the connection's keyspace goes down it, so the node can
    /// answer each USE as it would the client's own.
    Use,
}

pub(super) type Lanes = [Option<Rc<Connection>>; 3];

impl Lane {
    #[inline]
    fn of(request: &Request) -> Self {
        if request.is_use() {
            Self::Use
        } else if request.session.is_heavy() || request.body().len() >= HEAVY_REQUEST {
            Self::Heavy
        } else {
            Self::Light
        }
    }
}

impl Dispatcher {
    #[inline]
    pub(super) fn send(self: &Rc<Self>, attempt: Attempt, peer: &Rc<Peer>, ids_differ: bool) {
        let request = &attempt.call.request;
        let lane = Lane::of(request);
        let identity = match lane {
            Lane::Use => Cow::Owned(request.session.identity.in_keyspace(None)),
            Lane::Light | Lane::Heavy => Cow::Borrowed(&request.session.identity),
        };
        let existing = peer.connections.borrow().get(&*identity).and_then(|lanes| lanes[lane as usize].clone());
        let Some(connection) = existing.or_else(|| self.open(peer, &identity, lane)) else {
            Limit::Pools.note_refusal();
            let limit = self.cluster.settings.max_pools;
            let message = format!("The proxy already serves max_pools ({limit}) distinct logins and keyspaces");
            warn_throttled!("{message}");
            return attempt.call.answer(Reply::error(ErrorCode::OVERLOADED, message));
        };
        if connection.is_full() {
            Limit::Streams.note_refusal();
            let message = format_args!("The proxy has no free stream to node {}", peer.node.address);
            return self.refused(attempt, peer, Reply::error(ErrorCode::OVERLOADED, message));
        }
        let cluster = self.cluster.id;
        let rewritten = ids_differ.then(|| request.body_with_ids(|it| it.with_form(cluster, |form| form.id.clone())));
        connection.push(attempt, rewritten);
    }

    /// The connection takes requests at once, and sends them when its handshake is done.
    #[cold]
    fn open(self: &Rc<Self>, peer: &Rc<Peer>, identity: &Identity, lane: Lane) -> Option<Rc<Connection>> {
        let mut pools = self.pools.borrow_mut();
        if pools.len() >= self.cluster.settings.max_pools && !pools.contains_key(identity) {
            return None;
        }
        self.cluster.meter.pools.add((!pools.contains_key(identity)).into());
        *pools.entry(identity.clone()).or_default() += 1;
        let connection = Rc::new(Connection::new(self.clone(), peer.clone(), identity.clone(), lane));
        peer.connections.borrow_mut().entry(identity.clone()).or_default()[lane as usize] = Some(connection.clone());
        tokio::task::spawn_local(connection.clone().run());
        Some(connection)
    }

    /// Gives `connection` no more requests. The next one opens another.
    pub(super) fn retire(&self, connection: &Connection) {
        let Connection { peer, identity, lane, .. } = connection;
        if connection.retired.replace(true) {
            return;
        }
        let mut connections = peer.connections.borrow_mut();
        if let Some(lanes) = connections.get_mut(identity) {
            lanes[*lane as usize] = None;
            if lanes.iter().all(Option::is_none) {
                connections.remove(identity);
            }
        }
        let mut pools = self.pools.borrow_mut();
        if let Some(count) = pools.get_mut(identity) {
            *count -= 1;
            if *count == 0 {
                pools.remove(identity);
                self.cluster.meter.pools.add(-1);
            }
        }
    }
}

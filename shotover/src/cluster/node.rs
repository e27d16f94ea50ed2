//! A node, and how well it is. Any thread may take it out; only its health task brings it back.

use super::link::LinkError;
use super::liveness::SILENCE_TIMEOUT;
use crate::net::Address;
use crate::prepared::NodeId;
use std::fmt::Display;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, Semaphore};
use tracing::{debug, info, warn};
use uuid::Uuid;

/// A node hashes passwords on four threads, or on its request threads, so more logins at once would only queue there.
pub(super) const MAX_CONCURRENT_LOGINS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Well,
    /// The node owes a reply and has stopped sending, as in a pause. Any byte from it makes it well again.
    Quiet,
    /// The node has been quiet for so long that nothing is planned around it. Its replies are still awaited.
    Silent,
    Down,
}

/// Which node a connection to an address must reach.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum ExpectedNode {
    HostId(Uuid),
    /// The address is a forwarded port or a load balancer, so any node of this data center may answer.
    AnyNodeIn {
        data_center: String,
    },
    AnyNode,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub id: NodeId,
    pub address: Address,
    pub expected: ExpectedNode,
    /// Notify this to have the node's health task probe it, and mark it down if it is unusable.
    pub suspected: Notify,
    /// Paces the logins of shared connections, all of which open at once after a reload or an upgrade.
    pub logins: Semaphore,
    health: AtomicU8,
    /// How many shared connections are open and past their handshake, over all workers.
    connections: AtomicUsize,
    has_left: AtomicBool,
    changed: Notify,
}

impl Node {
    /// A new node counts as up. If it is not, the first request fails before it is written, and moves to another node.
    pub fn new(id: NodeId, address: Address, expected: ExpectedNode) -> Self {
        Self {
            id,
            address,
            expected,
            suspected: Notify::new(),
            logins: Semaphore::new(MAX_CONCURRENT_LOGINS),
            health: AtomicU8::new(Health::Well as u8),
            connections: AtomicUsize::new(0),
            has_left: AtomicBool::new(false),
            changed: Notify::new(),
        }
    }

    pub fn host_id(&self) -> Option<Uuid> {
        if let ExpectedNode::HostId(host_id) = self.expected { Some(host_id) } else { None }
    }

    #[inline]
    pub(super) fn health(&self) -> Health {
        match self.health.load(Relaxed) {
            0 => Health::Well,
            1 => Health::Quiet,
            2 => Health::Silent,
            _ => Health::Down,
        }
    }

    pub fn is_up(&self) -> bool {
        self.health() != Health::Down
    }

    /// Whether the node is down or silent.
    pub fn is_lost(&self) -> bool {
        self.health() >= Health::Silent
    }

    /// Counts a working connection for as long as the result lives.
    pub fn count_connection(&self) -> impl Drop {
        struct Open<'a>(&'a AtomicUsize);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.connections.fetch_add(1, SeqCst);
        Open(&self.connections)
    }

    /// As in a driver, one connection's failure does not take out a node that has others. It may only be at its limit.
    pub(super) fn note_failure(&self, error: &LinkError) {
        let has_connections = self.connections.load(SeqCst) > 0;
        match error {
            LinkError::Unfit(_) | LinkError::Garbage(_) => self.mark_down(error),
            LinkError::Broken(_) | LinkError::Tls(_) | LinkError::TimedOut(_) if !has_connections => {
                self.mark_down(error)
            }
            LinkError::TimedOut(_) | LinkError::Silent => self.mark_quiet(),
            _ => {}
        }
    }

    pub fn mark_quiet(&self) {
        if self.change(Health::Well, Health::Quiet) {
            debug!(node = %self.address, "Node {} has gone quiet", self.address);
            self.changed.notify_waiters();
        }
    }

    pub(super) fn mark_silent(&self) {
        if self.change(Health::Quiet, Health::Silent) {
            let seconds = SILENCE_TIMEOUT.as_secs();
            warn!(node = %self.address, "Node {} is silent: it has answered nothing for {seconds} s", self.address);
        }
    }

    #[inline]
    pub fn mark_heard(&self) {
        if self.health() != Health::Well {
            self.end_silence();
        }
    }

    #[cold]
    fn end_silence(&self) {
        if self.change(Health::Silent, Health::Well) {
            info!(node = %self.address, "Node {} answers again", self.address);
        } else if !self.change(Health::Quiet, Health::Well) {
            return;
        }
        self.changed.notify_waiters();
    }

    pub fn mark_down(&self, cause: impl Display) {
        if self.health.swap(Health::Down as u8, Relaxed) != Health::Down as u8 {
            warn!(node = %self.address, "Node {} is down: {cause}", self.address);
            self.changed.notify_waiters();
        }
    }

    pub fn mark_up(&self, cause: impl Display) {
        if !self.has_left() && self.change(Health::Down, Health::Well) {
            info!(node = %self.address, "Node {} is up: {cause}", self.address);
        }
    }

    pub fn mark_left(&self) {
        self.has_left.store(true, Relaxed);
        self.health.store(Health::Down as u8, Relaxed);
        self.changed.notify_waiters();
    }

    pub fn has_left(&self) -> bool {
        self.has_left.load(Relaxed)
    }

    /// Ready once the node goes quiet, is heard again or goes down, after this call.
    pub(super) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    fn change(&self, from: Health, to: Health) -> bool {
        self.health.compare_exchange(from as u8, to as u8, Relaxed, Relaxed).is_ok()
    }
}

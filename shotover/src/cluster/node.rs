//! A node, and whether it is in use. Any thread may take it out; only its health task brings it back.

use super::link::LinkError;
use crate::net::Address;
use crate::prepared::NodeId;
use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::Notify;
use tracing::{info, warn};
use uuid::Uuid;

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
    up: AtomicBool,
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
            up: AtomicBool::new(true),
            has_left: AtomicBool::new(false),
            changed: Notify::new(),
        }
    }

    pub fn host_id(&self) -> Option<Uuid> {
        if let ExpectedNode::HostId(host_id) = self.expected { Some(host_id) } else { None }
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub fn mark_down(&self, cause: impl Display) {
        if self.up.swap(false, Relaxed) {
            warn!(node = %self.address, "Node {} is down: {cause}", self.address);
            self.changed.notify_waiters();
        }
    }

    pub(super) fn note_failure(&self, error: &LinkError) {
        if error.takes_node_out() {
            self.mark_down(error);
        }
    }

    pub fn mark_up(&self, cause: impl Display) {
        if !self.has_left() && !self.up.swap(true, Relaxed) {
            info!(node = %self.address, "Node {} is up: {cause}", self.address);
        }
    }

    pub fn mark_left(&self) {
        self.has_left.store(true, Relaxed);
        self.up.store(false, Relaxed);
        self.changed.notify_waiters();
    }

    pub fn has_left(&self) -> bool {
        self.has_left.load(Relaxed)
    }

    pub async fn until_down(&self) {
        let changed = self.changed.notified();
        if self.is_up() {
            changed.await;
        }
    }
}

//! Passes a cluster's events up a chain.

use super::Transform;
use crate::message::Notice;
use futures_util::future::select_all;
use shotover_cql::protocol::event::{Event, EventKind};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use tokio::sync::broadcast::{self, Receiver, error::RecvError};
use tokio::task::coop::unconstrained;

/// Less than a cluster's backlog. A relay that has fallen behind passes that whole backlog on at once, and
/// so its reader learns that it has missed events too.
const BACKLOG: usize = 2048;

/// A STATUS_CHANGE or TOPOLOGY_CHANGE event.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeEvent {
    /// The node that it is about, as drivers would dial it.
    pub address: SocketAddr,
}

/// What `pass` makes of each notice, given the index of its origin. It ends when its reader is dropped.
pub(crate) fn relay<const N: usize>(
    mut origins: [Receiver<Notice>; N],
    pass: impl Fn(usize, Notice) -> Option<Notice> + 'static,
) -> Receiver<Notice> {
    let (sender, receiver) = broadcast::channel(BACKLOG);
    tokio::task::spawn_local(unconstrained(async move {
        loop {
            let (notice, origin, _) = tokio::select! {
                biased;
                () = sender.closed() => return,
                next = select_all(origins.iter_mut().map(|origin| Box::pin(origin.recv()))) => next,
            };
            match notice {
                Ok(notice) => drop(pass(origin, notice).map(|notice| sender.send(notice))),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }));
    receiver
}

/// Returns the notice as it was, unless it is about a node and `transform` moves that node.
pub(super) fn show(notice: Notice, transform: &impl Transform) -> Notice {
    let Notice::Event(event) = &notice else { return notice };
    if event.kind == EventKind::Schema {
        drop(catch_unwind(AssertUnwindSafe(|| transform.on_schema_change())));
    }
    let Some((what, address)) = event.changed_node() else { return notice };
    let mut edited = NodeEvent { address };
    match catch_unwind(AssertUnwindSafe(|| transform.on_node_event(&mut edited))) {
        Ok(()) if edited.address != address => {
            Notice::Event(Arc::new(Event::node_change(event.kind, what, edited.address)))
        }
        _ => notice,
    }
}

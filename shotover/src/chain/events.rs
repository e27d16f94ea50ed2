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

/// Must be less than a cluster's `NOTICE_BACKLOG`. A relay that has missed notices then overflows this channel as it
/// catches up, so its reader learns that it has missed some too.
const RELAY_CAPACITY: usize = 2048;

/// A STATUS_CHANGE or TOPOLOGY_CHANGE event.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeEvent {
    /// The address of the node that the event is about, as drivers would dial it.
    pub address: SocketAddr,
}

/// Merges `origins` through `pass`, which gets each notice with its origin's index and may change or drop it. The relay
/// ends when the returned receiver is dropped.
pub(crate) fn relay<const N: usize>(
    mut origins: [Receiver<Notice>; N],
    pass: impl Fn(usize, Notice) -> Option<Notice> + 'static,
) -> Receiver<Notice> {
    let (sender, receiver) = broadcast::channel(RELAY_CAPACITY);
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

/// Tells `transform` of a schema or node event. Returns the notice, with any address that the transform changed.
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

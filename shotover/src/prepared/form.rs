//! A statement as one cluster knows it.

use super::{Definition, Id};
use crate::seam::HashMap;
use parking_lot::Mutex;
use shotover_cql::protocol::result::{PreparedResult, Shape};
use shotover_cql::text::{KeyColumn, KeyPlan};
use std::sync::{Arc, OnceLock};
use tokio::time::Instant;

/// Identifies a cluster within one server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ClusterId(pub u32);

/// Identifies a node within its cluster. A node that changes its address gets a new id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub u32);

/// When a statement was last reprepared on one node. Whoever holds the lock is repreparing it now.
pub(crate) type ReprepareTurn = Arc<tokio::sync::Mutex<Option<Instant>>>;

#[derive(Debug)]
pub(crate) struct Form {
    pub cluster: ClusterId,
    /// The statement's id on this cluster, which can differ from the id that clients hold and from another cluster's.
    pub id: Vec<u8>,
    /// The nodes that know the statement by yet another id, as they can while Cassandra is being upgraded.
    other_ids: OnceLock<Mutex<HashMap<NodeId, Vec<u8>>>>,
    definition: Arc<Definition>,
    pub shape: Shape,
    pub markers_digest: Option<u64>,
    key_markers: Option<KeyPlan>,
    reprepares: Mutex<HashMap<NodeId, ReprepareTurn>>,
}

impl Form {
    pub fn new(cluster: ClusterId, definition: Arc<Definition>, result: PreparedResult) -> Arc<Self> {
        let key_markers = KeyPlan::from_markers(result.key_markers, &definition.outline);
        Arc::new(Self {
            cluster,
            id: result.id,
            other_ids: OnceLock::new(),
            definition,
            shape: result.shape,
            markers_digest: result.markers_digest,
            key_markers,
            reprepares: Mutex::default(),
        })
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.shape, self.markers_digest) == (other.shape, other.markers_digest)
    }

    /// The id that every node knows the statement by, as far as has been seen.
    pub fn agreed_id(&self) -> Option<Id> {
        self.other_ids.get().is_none().then(|| self.id[..].into())
    }

    pub fn id_on(&self, node: NodeId) -> Vec<u8> {
        self.other_ids.get().and_then(|ids| ids.lock().get(&node).cloned()).unwrap_or_else(|| self.id.clone())
    }

    /// Returns whether that was news.
    pub(super) fn note_id_on(&self, node: NodeId, id: &[u8]) -> bool {
        let is_news = self.id_on(node) != id;
        if is_news {
            self.other_ids.get_or_init(Mutex::default).lock().insert(node, id.into());
        }
        is_news
    }

    /// How to find the statement's partition key. If the node did not say which markers make it up, the text is read
    /// against the table's key columns.
    pub fn key_plan(&self, key_columns: Option<&[KeyColumn]>) -> Option<KeyPlan> {
        let Definition { outline, text, .. } = &*self.definition;
        self.key_markers.clone().or_else(|| KeyPlan::from_outline(outline, text, key_columns?))
    }

    pub fn reprepare_turn(&self, node: NodeId) -> ReprepareTurn {
        /// Forgetting a turn that nobody waits for costs one needless PREPARE at most.
        const MAX_IDLE_TURNS: usize = 4;
        let mut turns = self.reprepares.lock();
        if turns.len() >= MAX_IDLE_TURNS && !turns.contains_key(&node) {
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.shrink_to_fit();
        }
        turns.entry(node).or_default().clone()
    }
}

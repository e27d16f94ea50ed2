//! A snapshot joined with what one worker keeps for each node.

use super::Dispatcher;
use super::setbacks::Setbacks;
use super::standing::Standing;
use crate::cluster::Snapshot;
use crate::cluster::node::Node;
use crate::observe::SinkNodeMeter;
use crate::seam::HashMap;
use shotover_cql::text::KeyColumn;
use shotover_ring::routing::{Destination, Load};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// A node, as one worker uses it.
pub(super) struct NodeView {
    pub node: Arc<Node>,
    pub load: Load,
    pub standing: Standing,
    pub setbacks: Setbacks,
    pub meter: SinkNodeMeter,
}

pub(super) struct View {
    pub generation: u64,
    pub snapshot: Arc<Snapshot>,
    /// The nodes in the snapshot's numbering, each with whether it is in the proxy's rack.
    pub node_views: Vec<(Rc<NodeView>, bool)>,
    /// What plain text has needed so far, by a hash of its kind, keyspace and table. Only known tables are kept.
    pub table_routes: RefCell<HashMap<u64, TableRoute>>,
}

type TableRoute = (Destination, Box<[KeyColumn]>);

impl View {
    #[inline]
    pub fn node_view(&self, index: u16) -> &Rc<NodeView> {
        &self.node_views[usize::from(index)].0
    }

    #[inline]
    pub fn is_in_rack(&self, index: u16) -> bool {
        self.node_views[usize::from(index)].1
    }
}

impl Dispatcher {
    /// `None` until the cluster has been discovered.
    #[inline]
    pub(super) fn view(&self) -> Option<Rc<View>> {
        let generation = self.cluster.generation();
        match &*self.view.borrow() {
            Some(view) if view.generation == generation => return Some(view.clone()),
            _ => {}
        }
        self.renew_view(generation)
    }

    #[cold]
    fn renew_view(&self, generation: u64) -> Option<Rc<View>> {
        self.renew_policy();
        let snapshot = self.cluster.current_snapshot()?;
        let (before, meters) = (self.view.take(), &self.cluster.services.meters);
        let known: HashMap<_, _> =
            before.iter().flat_map(|view| &view.node_views).map(|(it, _)| (it.node.id, it)).collect();
        let node_view = |node: &Arc<Node>| match known.get(&node.id) {
            Some(&node_view) => node_view.clone(),
            None => Rc::new(NodeView {
                node: node.clone(),
                load: Load::default(),
                standing: Standing::default(),
                setbacks: Setbacks::default(),
                meter: self.meter().node_view(meters.node(&node.address)),
            }),
        };
        let mut node_views: Vec<_> = snapshot.nodes.iter().map(|node| (node_view(node), false)).collect();
        for &index in &snapshot.eligible.rack {
            node_views[usize::from(index)].1 = true;
        }
        let view = Rc::new(View { generation, snapshot, node_views, table_routes: RefCell::default() });
        self.view.replace(Some(view.clone()));
        Some(view)
    }
}

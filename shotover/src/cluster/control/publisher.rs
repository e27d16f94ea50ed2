//! Turns what the control node said into snapshots, and keeps each node's health task running.

use crate::cluster::node::{ExpectedNode, Node};
use crate::cluster::schema::Schema;
use crate::cluster::settings::Scope;
use crate::cluster::snapshot::{Discovery, ProxyList};
use crate::cluster::survey::Topology;
use crate::cluster::{Cluster, Notice, Snapshot, health, missed_events};
use crate::net::Address;
use crate::seam::HashMap;
use shotover_cql::protocol::event::Event;
use std::sync::Arc;
use tokio::task::JoinSet;
use tracing::{error, info};
use uuid::Uuid;

pub(super) struct Publisher {
    cluster: Arc<Cluster>,
    /// Keyed by host id and address, so that a node that replaces another, or that moves, starts afresh.
    nodes: HashMap<(ExpectedNode, Address), Arc<Node>>,
    health_tasks: JoinSet<()>,

    misplacement: Option<String>,
    published: Option<Discovery>,
}

impl Publisher {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        let mut publisher = Self {
            cluster: cluster.clone(),
            nodes: HashMap::default(),
            health_tasks: JoinSet::new(),

            misplacement: None,
            published: None,
        };
        if let Scope::Single(address) = &cluster.settings.scope {
            cluster.publish(Arc::new(Snapshot::of_single(publisher.add_node(address, ExpectedNode::AnyNode))));
        }
        publisher
    }

    pub fn note_connected(&self) {
        self.cluster.state.modify(|state| (state.is_connected, state.failure) = (true, None));
    }

    /// Whether `publish` has work to do even if the cluster has not changed.
    pub fn is_behind(&self) -> bool {
        self.cluster.current_snapshot().is_none_or(|snapshot| !snapshot.shows(&self.cluster.siblings.shown()))
    }

    /// The last schema that could be read. It is empty if none could.
    pub fn schema(&self) -> Arc<Schema> {
        self.published.as_ref().map(|discovery| discovery.schema.clone()).unwrap_or_default()
    }

    pub fn announce_missed_changes(&self, schema: &Schema) {
        let before = self.schema();
        let events = if before.replication.is_empty() { Vec::new() } else { missed_events::between(&before, schema) };
        self.cluster.services.statements.forget_forms(self.cluster.id, events.iter().filter_map(Event::changed_table));
        for event in events {
            self.cluster.notify(Notice::Event(Arc::new(event)));
        }
    }

    /// The address at which the node with `host_id` is dialled, if that node is up.
    pub fn address_of(&self, host_id: Uuid) -> Option<Address> {
        self.nodes
            .values()
            .find(|node| node.host_id() == Some(host_id) && node.is_up())
            .map(|node| node.address.clone())
    }

    pub async fn publish(&mut self, placement: &ProxyList, discovery: &Discovery) {
        let node_rows = &discovery.topology.node_rows;
        self.cluster.siblings.until_settled().await;
        let placement = ProxyList { own: placement.own.clone(), siblings: self.cluster.siblings.shown() };
        let misplacement = placement.misplacement(node_rows, &self.cluster.settings.fallback_data_centers);
        if let Some(news) = misplacement.as_ref().filter(|_| misplacement != self.misplacement) {
            error!("This proxy is misplaced: {news}");
        }
        self.misplacement = misplacement;
        if placement.eligible(node_rows).data_center.is_empty() && self.published.is_none() {
            return self.cluster.state.modify(|state| {
                state.failure.clone_from(&self.misplacement);
                state.failures += 1;
            });
        }

        let same_nodes = self.published.as_ref().filter(|before| before.topology == discovery.topology);
        let same_all = same_nodes.is_some_and(|before| {
            before.local == discovery.local
                && (&before.schema, before.has_current_schema) == (&discovery.schema, discovery.has_current_schema)
        });
        if same_all && !self.is_behind() {
            return;
        }
        let same_ring = same_nodes.is_some_and(|before| before.schema.replication == discovery.schema.replication);
        let ring = self.cluster.current_snapshot().filter(|_| same_ring).map(|snapshot| snapshot.ring.clone());
        if self.published.is_none() {
            let own = &placement.own;
            let (count, data_center, rack) = (node_rows.len(), &own.data_center, &own.rack);
            info!("Found {count} nodes; standing for rack {rack:?} of data center {data_center:?}");
        }
        self.cluster.state.modify(|state| state.membership = Some(discovery.topology.membership()));
        let (nodes, departed) = self.reconcile(&discovery.topology);
        let (to_build, fallbacks) = (discovery.clone(), self.cluster.settings.fallback_data_centers.clone());
        // A large ring is slow to build, and this thread also accepts clients.
        match crate::seam::off_thread(move || Snapshot::build(&to_build, &placement, &fallbacks, nodes, ring)).await {
            Ok(snapshot) => self.cluster.publish(Arc::new(snapshot)),
            Err(failure) => error!("Cannot build the ring: {failure}"),
        }
        self.published = Some(discovery.clone());
        for node in departed {
            info!(node = %node.address, "Node {} has left the cluster", node.address);
            node.mark_left();
        }
    }

    /// The nodes of `topology`, keeping the health of those already known, and the nodes that are gone.
    fn reconcile(&mut self, topology: &Topology) -> (Vec<Arc<Node>>, Vec<Arc<Node>>) {
        while self.health_tasks.try_join_next().is_some() {}
        let mut before = std::mem::take(&mut self.nodes);
        let mut nodes = Vec::new();
        for key in topology.expected().zip(topology.addresses.iter().cloned()) {
            let node = before.remove(&key).unwrap_or_else(|| self.add_node(&key.1, key.0.clone()));
            self.nodes.insert(key, node.clone());
            nodes.push(node);
        }
        (nodes, before.into_values().collect())
    }

    fn add_node(&mut self, address: &Address, expected: ExpectedNode) -> Arc<Node> {
        if self.published.is_some() {
            info!(node = %address, "Node {address} has joined the cluster");
        }
        let node = self.cluster.new_node(address.clone(), expected);
        let (cluster, watched) = (self.cluster.clone(), node.clone());
        self.health_tasks.spawn_local(async move {
            let task = async || health::watch(&cluster, &watched).await;
            cluster.services.supervisor.restarting("probes a node", task).await;
        });
        node
    }
}

//! The cluster at one moment, with everything that routing needs worked out ahead.

use super::node::Node;
use super::schema::Schema;
use super::settings::ProxyLocation;
use super::survey::{PeersColumns, Topology};
use crate::message::CheckedRequest;
use crate::net::Address;
use shotover_cql::protocol::table::Table;
use shotover_ring::routing::{EligibleNodes, NodeRow, Ring};
use shotover_ring::system_tables::{Facade, Proxy};
use std::collections::BTreeSet;
use std::sync::Arc;
use uuid::Uuid;

/// Immutable, apart from each node's health.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// The nodes of every data center, in the ring's numbering.
    pub(super) nodes: Vec<Arc<Node>>,
    /// Numbered like `nodes`. `None` behind CassandraSinkSingle.
    pub(super) topology: Option<Arc<Topology>>,
    pub(super) eligible: EligibleNodes,
    /// The nodes of each of `fallback_data_centers`.
    pub(super) fallbacks: Vec<EligibleNodes>,
    /// The data center's nodes with the control node first. Schema is read from and changed on the
    /// first that is up, so that a client sees one node's schema: the one that its events came from.
    pub(super) control_first: Vec<u16>,
    pub(super) ring: Arc<Ring>,
    pub(super) schema: Arc<Schema>,
    /// `None` while `schema` may be out of date, because it could not be read.
    pub(super) schema_version: Option<Vec<u8>>,
    /// `None` where clients may see the real tables.
    pub facade: Option<Arc<Facade>>,
    /// What `facade` was built from.
    pub(super) origin: Option<(Discovery, ProxyList)>,
}

/// What the control node last said.
#[derive(Clone)]
pub(super) struct Discovery {
    pub local: Table,
    pub peers_columns: Arc<PeersColumns>,
    pub topology: Arc<Topology>,
    pub schema: Arc<Schema>,
    /// Whether `schema` is of the version that `local` gives, and not merely the last that could be read.
    pub has_current_schema: bool,
}

impl Discovery {
    pub fn schema_version(&self) -> Option<&[u8]> {
        self.local.records().next()?.bytes("schema_version")
    }

    /// With a `cluster_name`, drivers see that in place of the real one.
    pub fn facade(&self, ProxyList { own, siblings }: &ProxyList, cluster_name: Option<&str>) -> Arc<Facade> {
        let Topology { node_rows, lowest_release, .. } = &*self.topology;
        let PeersColumns { peers, peers_v2 } = &*self.peers_columns;
        let mut local = self.local.clone();
        let column = local.columns.iter().position(|column| column.name == "cluster_name");
        if let (Some(name), Some(column), Some(row)) = (cluster_name, column, local.rows.first_mut()) {
            row[column] = Some(name.into());
        }
        let proxies = Vec::from_iter([own].into_iter().chain(siblings).cloned());
        Facade::build(&local, peers, peers_v2.as_ref(), node_rows, lowest_release, &proxies, 0).into()
    }
}

/// The proxies that drivers see, and which of them is this one.
#[derive(Clone, PartialEq)]
pub(super) struct ProxyList {
    pub own: Proxy,
    pub siblings: Vec<Proxy>,
}

impl ProxyList {
    /// This proxy alone. The data center and rack that `location` leaves open are those of the node at index `deciding`.
    pub fn settle(location: &ProxyLocation, node_rows: &[NodeRow], deciding: usize) -> Self {
        let own = match location {
            ProxyLocation::Listed { proxies, own } => proxies[*own].clone(),
            ProxyLocation::Discovered { address, data_center, rack, .. } => {
                let deciding = &node_rows[deciding];
                let data_center = data_center.clone().unwrap_or_else(|| deciding.data_center.clone());
                let neighbour = [deciding]
                    .into_iter()
                    .chain(node_rows)
                    .find(|it| it.data_center == data_center)
                    .unwrap_or(deciding);
                let rack = rack.clone().unwrap_or_else(|| neighbour.rack.clone());
                // The host id is derived from the address, so that drivers recognise the proxy after a restart.
                let host_id = Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("shotover://{address}").as_bytes());
                Proxy { address: *address, data_center, rack, host_id }
            }
        };
        Self { own, siblings: Vec::new() }
    }

    pub fn eligible(&self, node_rows: &[NodeRow]) -> EligibleNodes {
        let Proxy { data_center, rack, .. } = &self.own;
        let nodes = (0..=u16::MAX).zip(node_rows).filter(|(_, node_row)| node_row.data_center == *data_center);
        EligibleNodes {
            rack: nodes.clone().filter(|(_, node_row)| node_row.rack == *rack).map(|(index, _)| index).collect(),
            data_center: nodes.map(|(index, _)| index).collect(),
        }
    }

    /// A message that lists the valid names, if the cluster lacks this proxy's data center or rack, or a fallback.
    pub fn misplacement(&self, node_rows: &[NodeRow], fallback_data_centers: &[String]) -> Option<String> {
        let Proxy { data_center, rack, .. } = &self.own;
        let data_centers: BTreeSet<_> = node_rows.iter().map(|node_row| &node_row.data_center).collect();
        let racks: BTreeSet<_> =
            node_rows.iter().filter(|it| it.data_center == *data_center).map(|it| &it.rack).collect();
        if let Some(missing) =
            [data_center].into_iter().chain(fallback_data_centers).find(|it| !data_centers.contains(it))
        {
            Some(format!("the cluster has no data center {missing:?}; it has {:?}", Vec::from_iter(data_centers)))
        } else if !racks.contains(rack) {
            Some(format!("data center {data_center:?} has no rack {rack:?}; it has {:?}", Vec::from_iter(racks)))
        } else {
            None
        }
    }
}

impl Snapshot {
    pub(super) fn of_single(node: Arc<Node>) -> Self {
        let eligible = EligibleNodes { rack: vec![0], data_center: vec![0] };
        Self { nodes: vec![node], eligible, control_first: vec![0], ..Self::default() }
    }

    /// Slow on a large cluster, unless the previous snapshot's `ring` is passed in for reuse.
    pub(super) fn build(
        discovery: &Discovery,
        placement: &ProxyList,
        fallback_data_centers: &[String],
        nodes: Vec<Arc<Node>>,
        ring: Option<Arc<Ring>>,
    ) -> Self {
        let Discovery { topology, schema, has_current_schema, .. } = discovery;
        let Topology { node_rows, partitioner, .. } = &**topology;
        let eligible = placement.eligible(node_rows);
        let mut control_first = eligible.data_center.clone();
        control_first.sort_by_cached_key(|node| (*node != 0, !eligible.rack.contains(node)));
        let build_ring = || Ring::build(partitioner, node_rows, &placement.own.data_center, &schema.replication).into();
        let nodes_of = |name: &String| {
            let nodes = (0..=u16::MAX).zip(node_rows).filter(|(_, node_row)| node_row.data_center == *name);
            EligibleNodes { rack: Vec::new(), data_center: nodes.map(|(index, _)| index).collect() }
        };
        Self {
            nodes,
            topology: Some(topology.clone()),
            eligible,
            fallbacks: fallback_data_centers.iter().map(nodes_of).collect(),
            control_first,
            ring: ring.unwrap_or_else(build_ring),
            schema: schema.clone(),
            schema_version: discovery.schema_version().filter(|_| *has_current_schema).map(Vec::from),
            facade: Some(discovery.facade(placement, None)),
            origin: Some((discovery.clone(), placement.clone())),
        }
    }

    /// Whether the peers tables have these siblings.
    pub(super) fn shows(&self, siblings: &[Proxy]) -> bool {
        self.origin.as_ref().is_none_or(|(_, proxies)| proxies.siblings == siblings)
    }

    /// Every node that may get requests, in the order in which to try them: a fallback's only before lost ones.
    pub(super) fn nodes_to_ask(&self) -> Vec<Arc<Node>> {
        let mut nodes = self.by_health(&self.control_first);
        self.fallbacks.iter().for_each(|fallback| nodes.extend(self.by_health(&fallback.data_center)));
        nodes.sort_by_cached_key(|node| node.is_lost());
        nodes
    }

    /// The nodes of the data center that gets requests now, the healthiest first.
    pub(super) fn nodes_in_use(&self) -> Vec<Arc<Node>> {
        self.by_health(self.fallback_in_use().map_or(&self.control_first, |fallback| &fallback.data_center))
    }

    /// The data center that stands in for the proxy's own, if that has no node left.
    pub(super) fn fallback_in_use(&self) -> Option<&EligibleNodes> {
        self.fallbacks.iter().find(|fallback| !self.is_lost(fallback)).filter(|_| self.is_lost(&self.eligible))
    }

    /// At LOCAL_SERIAL, Paxos in two data centers could let two conflicting writes both succeed.
    pub(super) fn fallback_for(&self, request: &CheckedRequest) -> Option<&EligibleNodes> {
        self.fallback_in_use().filter(|_| !request.is_local_serial())
    }

    pub(super) fn is_lost(&self, nodes: &EligibleNodes) -> bool {
        nodes.data_center.iter().all(|&node| self.nodes[usize::from(node)].is_lost())
    }

    fn by_health(&self, indices: &[u16]) -> Vec<Arc<Node>> {
        let mut nodes = Vec::from_iter(indices.iter().map(|&node| self.nodes[usize::from(node)].clone()));
        nodes.sort_by_cached_key(|node| node.health());
        nodes
    }

    pub(super) fn node_at(&self, address: &Address) -> Option<&Arc<Node>> {
        self.nodes.iter().find(|node| node.address == *address)
    }

    /// Whether `node` is at one of these `indices` into the snapshot's nodes.
    pub(super) fn is_among(&self, node: &Node, indices: &[u16]) -> bool {
        indices.iter().any(|&index| self.nodes[usize::from(index)].id == node.id)
    }
}

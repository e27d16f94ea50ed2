//! Each node's state, latency and share of the traffic.

use super::recent::{Period, Traffic, share, tidy};
use crate::admin::overview::Overview;
use crate::cluster::{Cluster, NodeReport};
use crate::net::Address;
use crate::observe::NodeMeter;
use crate::seam::{HashMap, HashSet};
use serde_json::{Value, json};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Nodes {
    /// Holding the meter keeps its totals from starting again when a reload replaces the cluster.
    nodes: HashMap<Address, (Arc<NodeMeter>, Traffic)>,
    /// Whether a node of a primary cluster answered in the last period.
    pub are_answering: bool,
}

impl Nodes {
    pub fn advance(&mut self, overview: &Overview, period: Period) {
        let addresses = |clusters: Vec<Arc<Cluster>>| -> HashSet<_> {
            clusters.iter().flat_map(|cluster| cluster.nodes()).map(|node| node.address).collect()
        };
        let (all, primary) = (addresses(overview.clusters()), addresses(overview.primary_clusters()));
        self.nodes.retain(|address, _| all.contains(address));
        self.are_answering = false;
        for address in all {
            let entry = self.nodes.entry(address.clone());
            let (meter, traffic) =
                entry.or_insert_with(|| (overview.services.meters.node(&address), Traffic::default()));
            let answered = traffic.advance(meter.latency(), meter.errors().map(|(_, count)| count).sum(), period);
            self.are_answering |= answered > 0.0 && primary.contains(&address);
        }
    }

    pub fn status(&self, overview: &Overview, span: f64) -> Vec<Value> {
        let mut clusters = overview.clusters();
        clusters.sort_by_cached_key(|cluster| cluster.chain());
        clusters.iter().map(|cluster| self.cluster_status(cluster, span)).collect()
    }

    fn cluster_status(&self, cluster: &Cluster, span: f64) -> Value {
        let mut reports = cluster.nodes();
        reports.sort_by_cached_key(|node| (node.rack.clone(), node.address.to_string()));
        let requests = |node: &NodeReport| self.nodes.get(&node.address).map_or(0.0, |it| it.1.latency.recent.count());
        let all_requests = reports.iter().map(requests).sum();
        let nodes = reports.iter().filter_map(|node| {
            let (meter, traffic) = self.nodes.get(&node.address)?;
            let mut status = traffic.status(span);
            status["address"] = node.address.to_string().into();
            status["data_center"] = node.data_center.clone().into();
            status["rack"] = node.rack.clone().into();
            status["in_own_rack"] = node.in_own_rack.into();
            status["is_up"] = node.is_up.into();
            status["share"] = tidy(share(requests(node), all_requests)).into();
            status["in_flight"] = meter.in_flight().into();
            status["connections"] = meter.connections().into();
            Some(status)
        });
        json!({"chain": cluster.chain(), "failure": cluster.failure(), "nodes": nodes.collect::<Vec<_>>()})
    }
}

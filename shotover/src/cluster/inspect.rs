//! What the status page and `/readyz` ask of the clusters that the process follows.

use super::link::{Link, LinkError};
use super::{Cluster, Scope, Snapshot};
use crate::message::{CheckedRequest, Outage};
use crate::net::Address;
use crate::net::tls::{CertificateFile, Connector};
use futures_util::future::{FutureExt, select_ok};
use shotover_cql::protocol::envelope::Version;
use shotover_cql::text::KeyColumn;
use shotover_ring::routing::Token;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// `/readyz` must fail within 3 s of an outage, and may rely on clients' recent replies for the first 2 s.
const PROBE_TIMEOUT: Duration = Duration::from_millis(900);

#[derive(Debug, Clone)]
pub(crate) struct NodeReport {
    pub address: Address,
    /// `None`, like `rack`, behind CassandraSinkSingle, which does not survey its cluster.
    pub data_center: Option<String>,
    pub rack: Option<String>,
    pub is_up: bool,
    pub in_own_rack: bool,
}

impl Cluster {
    pub fn chain(&self) -> String {
        self.policy.lock().chain.clone()
    }

    pub fn sink_name(&self) -> &'static str {
        self.settings.scope.sink_name()
    }

    pub fn certificate_files(&self) -> impl Iterator<Item = &CertificateFile> {
        self.settings.tls.iter().flat_map(Connector::certificate_files)
    }

    /// Why there is no control connection, if one has failed.
    pub fn failure(&self) -> Option<String> {
        self.state.borrow().failure.clone()
    }

    /// The nodes that may get requests.
    pub fn nodes(&self) -> Vec<NodeReport> {
        let Some(snapshot) = self.current_snapshot() else { return Vec::new() };
        let data_centers = [&snapshot.eligible].into_iter().chain(&snapshot.fallbacks);
        data_centers.flat_map(|nodes| &nodes.data_center).map(|&index| snapshot.report(index)).collect()
    }

    pub(super) fn outage(&self) -> Option<Outage> {
        let snapshot = self.current_snapshot()?;
        (snapshot.is_lost(&snapshot.eligible) && snapshot.fallback_in_use().is_none())
            .then(|| Outage { has_serving_sibling: self.siblings.any_is_serving() })
    }

    /// Whether the proxy can run statements of its own, as far as is known: it has a login, or needs none.
    pub fn has_own_access(&self) -> bool {
        self.settings.credentials.is_some() || self.asks_for_login() != Some(true)
    }

    /// `None` until the schema has been read.
    pub fn has_table(&self, keyspace: &str, table: &str) -> Option<bool> {
        let snapshot = self.current_snapshot().filter(|snapshot| !snapshot.schema.replication.is_empty())?;
        Some(snapshot.schema.table(keyspace, table).is_some())
    }

    /// Whether running `request` twice provably leaves the same data, and the sink's keys allow it.
    pub fn may_resend(&self, request: &CheckedRequest) -> bool {
        self.policy.lock().resend_idempotent_writes
            && self.current_snapshot().is_some_and(|it| it.is_idempotent(request))
    }

    /// The columns of a table's partition key.
    pub fn key_columns(&self, keyspace: &str, table: &str) -> Option<Vec<KeyColumn>> {
        Some(self.current_snapshot()?.schema.table(keyspace, table)?.partition_key.clone())
    }

    /// The addresses of `token`'s replicas in the proxy's data center.
    pub fn replicas(&self, keyspace: &str, token: i64) -> Vec<String> {
        let Some(snapshot) = self.current_snapshot() else { return Vec::new() };
        let replicas = snapshot.ring.replicas(keyspace, Token(token)).iter();
        replicas.map(|&node| snapshot.nodes[usize::from(node)].address.to_string()).collect()
    }

    /// Whether any node answers now. Nodes are probed afresh, because an idle proxy is slow to notice a silent one.
    pub async fn is_reachable(&self) -> bool {
        let addresses: Vec<_> = match self.current_snapshot() {
            Some(snapshot) => {
                snapshot.nodes_to_ask().iter().filter(|it| it.is_up()).map(|it| it.address.clone()).collect()
            }
            // Discovery may be waiting to borrow a login, and no client comes until the proxy is ready.
            None if self.settings.credentials.is_none() && self.asks_for_login() == Some(true) => {
                self.settings.resolve_contact_points().await.0
            }
            None => Vec::new(),
        };
        self.any_answers(&addresses).await
    }

    pub(super) async fn any_answers(&self, addresses: &[Address]) -> bool {
        // One node is usually enough, so the probes are staggered over the first half of the timeout.
        let stagger = PROBE_TIMEOUT / 2 / addresses.len().max(1) as u32;
        let probe = async |(address, turn): (&Address, u32)| {
            sleep(stagger * turn).await;
            match Link::connect(address, &self.settings, Version::V4).await?.supported().await {
                Err(LinkError::Declined(reply)) if reply.as_error().is_some_and(|it| it.refuses_version()) => Ok(()),
                answer => answer.map(drop),
            }
        };
        let probes: Vec<_> = addresses.iter().zip(0..).map(|turn| probe(turn).boxed()).collect();
        !probes.is_empty() && matches!(timeout(PROBE_TIMEOUT, select_ok(probes)).await, Ok(Ok(_)))
    }
}

impl Snapshot {
    /// The first number of the oldest release that a node runs.
    pub fn major_version(&self) -> Option<u32> {
        self.topology.as_ref()?.lowest_release.split('.').next()?.parse().ok()
    }

    pub fn is_murmur3(&self) -> bool {
        self.ring.token(&[0]).is_some()
    }

    /// How many nodes each data center has.
    pub fn data_centers(&self) -> BTreeMap<String, usize> {
        let mut sizes = BTreeMap::new();
        for node_row in self.topology.iter().flat_map(|topology| &topology.node_rows) {
            *sizes.entry(node_row.data_center.clone()).or_default() += 1;
        }
        sizes
    }

    /// False for a keyspace that is not known.
    pub fn lacks_local_replicas(&self, keyspace: &str) -> bool {
        self.schema.replication.contains_key(keyspace) && self.ring.replicas(keyspace, Token(0)).is_empty()
    }

    pub(super) fn report(&self, index: u16) -> NodeReport {
        let node = &self.nodes[usize::from(index)];
        let node_row = self.topology.as_ref().map(|topology| &topology.node_rows[usize::from(index)]);
        NodeReport {
            address: node.address.clone(),
            data_center: node_row.map(|node_row| node_row.data_center.clone()),
            rack: node_row.map(|node_row| node_row.rack.clone()),
            is_up: node.is_up(),
            in_own_rack: self.eligible.rack.contains(&index),
        }
    }
}

impl Scope {
    pub fn sink_name(&self) -> &'static str {
        match self {
            Self::Cluster { .. } => "CassandraSinkCluster",
            Self::Single(_) => "CassandraSinkSingle",
        }
    }
}

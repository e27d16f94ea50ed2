//! Works out where a request would go, using the code that really routes it.

use super::route::Route;
use super::{Attempt, Dispatcher};
use crate::cluster::NodeReport;
use crate::message::{Call, CheckedRequest};
use anyhow::Context;
use futures_util::future::join_all;
use shotover_ring::routing::{RoutePreference, Token};
use std::collections::BTreeSet;
use tokio::time::Instant;

/// The choice among equal nodes is random or in turn, so it is repeated this often per node to show every outcome.
const TRIALS_PER_NODE: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RouteKind {
    AnyNode,
    QuickestReplica,
    /// The quickest replica of the first token of a scan.
    ReplicaOfRange,
    FirstReplica,
    ControlNode,
}

pub(crate) struct Explanation {
    pub route: RouteKind,
    /// The names of the partition key's columns, if the table is known.
    pub key_columns: Option<Vec<String>>,
    pub token: Option<i64>,
    pub replicas: Vec<NodeReport>,
    /// The nodes that the request could be sent to now.
    pub chosen: Vec<NodeReport>,
}

impl Dispatcher {
    /// Explains the route of a QUERY without sending it. The data center's nodes are probed to see which are up.
    pub async fn explain(&self, request: CheckedRequest) -> anyhow::Result<Explanation> {
        const UNROUTABLE: &str = "the statement cannot be routed";
        let (snapshot, settings) = (self.cluster.snapshot(None).await?, &self.cluster.settings);
        let probes = snapshot.nodes_to_ask().into_iter().map(async |node| {
            settings
                .try_node(&node.address, &node.expected)
                .await
                .unwrap_or_else(|connect_error| node.mark_down(connect_error));
        });
        join_all(probes).await;

        let view = self.view().context(UNROUTABLE)?;
        let attempt = Attempt { call: Call::awaited(request).0, sent_at: Instant::now(), history: None };
        let (snapshot, request) = (&view.snapshot, &attempt.call.request);
        let Route { preference, is_one_partition, .. } = self.route(request, &view).context(UNROUTABLE)?;
        let trials = 0..TRIALS_PER_NODE * view.node_views.len();
        let chosen: BTreeSet<_> =
            trials.filter_map(|_| self.choose(&attempt, preference, &view)).map(|it| it.node.id.0).collect();
        let chosen = (0..).zip(&snapshot.nodes).filter(|(_, node)| chosen.contains(&node.id.0) && node.is_up());

        let statement = request.executed().context(UNROUTABLE)?;
        let keyspace = statement.keyspace().unwrap_or_default();
        let table = statement.table().and_then(|table| snapshot.schema.table(&keyspace, &table));
        let mut key = Vec::new();
        let has_key = table.is_some_and(|it| {
            statement.outline().partition_key(statement.text(), &it.partition_key, &statement, &mut key)
        });
        let token = snapshot.ring.token(&key).filter(|_| has_key).or_else(|| statement.first_token().map(Token));
        let replicas = token.map_or(&[][..], |token| snapshot.ring.replicas(&keyspace, token));
        Ok(Explanation {
            route: match preference {
                RoutePreference::AnyNode => RouteKind::AnyNode,
                RoutePreference::Replica(_) if is_one_partition => RouteKind::QuickestReplica,
                RoutePreference::Replica(_) => RouteKind::ReplicaOfRange,
                RoutePreference::FirstOf(nodes) if std::ptr::eq(nodes, replicas) => RouteKind::FirstReplica,
                RoutePreference::FirstOf(_) => RouteKind::ControlNode,
            },
            key_columns: table.map(|table| table.partition_key.iter().map(|column| column.name.clone()).collect()),
            token: token.map(|token| token.0),
            replicas: replicas.iter().map(|&index| snapshot.report(index)).collect(),
            chosen: chosen.map(|(index, _)| snapshot.report(index)).collect(),
        })
    }
}

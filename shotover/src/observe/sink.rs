//! What happens in transforms, and between a sink and its nodes.

use super::histogram::{Buckets, Histogram};
use super::registry::Timing;
use super::sampler::Stratum;
use super::tally::{Own, PerThread, Tally};
use super::{Counter, Gauge, Latency};
use crate::net::Address;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use shotover_ring::routing::RoutePreference;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// The requests that pass through the transforms of one type, on one worker.
#[derive(Debug, Clone)]
pub(crate) struct TransformMeter {
    latency: Own<Buckets>,
    failures: Counter,
}

impl TransformMeter {
    pub const LATENCY: &str = "shotover_transform_latency_seconds";

    pub fn new(transform: &str) -> Self {
        let labels = &[("transform", transform)];
        Self {
            latency: Timing::new(Self::LATENCY, "Time in a transform, later transforms included.", labels).keep_own(),
            failures: Counter::new("shotover_transform_failures_count", "Requests that a transform failed.", labels),
        }
    }

    #[inline]
    pub fn record(&self, took: Latency, failed: bool) {
        self.latency.record(took, 1);
        if failed {
            self.failures.increment();
        }
    }
}

#[derive(Clone)]
pub(crate) struct SinkMeter {
    passes: TransformMeter,
    sending: Timing,
    routes: [Own<Tally>; 5],
    out_of_rack: Counter,
    pub retries: Counter,
    pub hedges: Counter,
    pub rescues: Counter,
    pub reprepares: Counter,
    pub pools: Gauge,
}

impl SinkMeter {
    pub const ROUTES: &str = "shotover_routed_requests_total";
    pub const RETRIES: &str = "shotover_retries_total";

    pub fn new(chain: &str, transform: &str) -> Self {
        let labels = &[("chain", chain)];
        let route =
            |route| Counter::new(Self::ROUTES, "Nodes chosen, by reason.", &[labels[0], ("route", route)]).keep_own();
        let sending = "From reading a request to encoding it for a node. Sampled.";
        let out_of_rack = "Requests with a partition key that left the proxy's rack.";
        let reprepares = "Times that a node had forgotten a statement, and the proxy prepared it again.";
        let duplicates = "Requests that were sent to a second node while the first had not answered.";
        let duplicate =
            |reason| Counter::new("shotover_hedged_requests_total", duplicates, &[labels[0], ("reason", reason)]);
        Self {
            passes: TransformMeter::new(transform),
            sending: Timing::new("shotover_source_to_sink_latency_seconds", sending, &[("sink", transform)]),
            routes: ["replica_in_rack", "replica_in_other_rack", "no_live_replica", "any_node", "agreed_node"]
                .map(route),
            out_of_rack: Counter::new(
                "shotover_out_of_rack_requests_count",
                out_of_rack,
                &[labels[0], ("transform", transform)],
            ),
            retries: Counter::new(Self::RETRIES, "Times that a request left one node to try another.", labels),
            hedges: duplicate("slow_read"),
            rescues: duplicate("quiet_node"),
            reprepares: Counter::new("shotover_repairs_total", reprepares, labels),
            pools: Gauge::new("shotover_pools", "Connection pools, summed over the workers.", labels),
        }
    }

    #[inline(always)]
    pub fn routed(&self, preference: RoutePreference, chosen: u16, in_rack: bool) {
        let [replica_in_rack, replica_in_other_rack, no_live_replica, any_node, agreed_node] = &self.routes;
        let route = match preference {
            RoutePreference::Replica(replicas) if !replicas.contains(&chosen) => no_live_replica,
            RoutePreference::Replica(_) if in_rack => replica_in_rack,
            RoutePreference::Replica(_) => replica_in_other_rack,
            RoutePreference::AnyNode => any_node,
            RoutePreference::FirstOf(_) => agreed_node,
        };
        route.add(1);
        if !in_rack && matches!(preference, RoutePreference::Replica(_)) {
            self.out_of_rack.increment();
        }
    }

    pub fn node_view(&self, node: Arc<NodeMeter>) -> SinkNodeMeter {
        SinkNodeMeter { cells: node.cells.keep_own(), node, passes: self.passes.clone(), sending: self.sending.clone() }
    }
}

/// The counts and latencies of one node, summed over every sink that uses its address.
pub(crate) struct NodeMeter {
    pub(super) address: Address,
    cells: PerThread<NodeCells>,
    connections: Gauge,
}

#[derive(Default)]
struct NodeCells {
    sent: Tally,
    in_flight: Tally,
    latency: Buckets,
    errors: [Tally; ErrorCode::NAMES.len()],
    lost: Tally,
    timed_out: Tally,
}

impl NodeMeter {
    pub(super) fn new(address: Address) -> Self {
        Self { address, cells: PerThread::new(), connections: Gauge::default() }
    }

    pub fn requests(&self) -> u64 {
        self.cells.sum(|cells| &cells.sent)
    }

    pub fn in_flight(&self) -> u64 {
        self.cells.sum(|cells| &cells.in_flight)
    }

    pub fn connections(&self) -> i64 {
        self.connections.get()
    }

    pub fn latency(&self) -> Histogram {
        Histogram::of(self.cells.iter().map(|cells| &cells.latency))
    }

    /// The node's errors by the name of their code, then the requests that it never answered.
    pub fn errors(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let answered = ErrorCode::NAMES.iter().enumerate();
        answered.map(|(index, (_, name))| (*name, self.cells.sum(|cells| &cells.errors[index]))).chain([
            ("connection_lost", self.cells.sum(|cells| &cells.lost)),
            ("no_answer", self.cells.sum(|cells| &cells.timed_out)),
        ])
    }
}

/// One sink's dealings with one node. Whatever is `sent` is later `answered`, `lost`, `timed_out` or `withdrawn`.
pub(crate) struct SinkNodeMeter {
    node: Arc<NodeMeter>,
    cells: Own<NodeCells>,
    passes: TransformMeter,
    sending: Timing,
}

impl SinkNodeMeter {
    #[inline(always)]
    pub fn sent(&self, received: Instant) {
        let cells = &self.cells;
        cells.sent.add(1);
        cells.in_flight.add(1);
        if let Some(weight) = Stratum::Sending.take() {
            self.sending.record(received.elapsed(), weight);
        }
    }

    #[inline(always)]
    pub fn answered(&self, reply: &Reply, took: Latency) {
        let cells = self.settle();
        cells.latency.record(took, 1);
        self.passes.record(took, false);
        if let Some(error) = reply.as_error() {
            cells.errors[error.code.index()].add(1);
        }
    }

    pub fn lost(&self, took: Duration) {
        self.settle().lost.add(1);
        self.passes.record(took.into(), true);
    }

    pub fn withdrawn(&self) {
        self.settle();
    }

    pub fn timed_out(&self, took: Duration) {
        let (cells, took) = (self.settle(), took.into());
        cells.timed_out.add(1);
        cells.latency.record(took, 1);
        self.passes.record(took, true);
    }

    #[inline]
    fn settle(&self) -> &NodeCells {
        let cells = &*self.cells;
        cells.in_flight.set(cells.in_flight.get() - 1);
        cells
    }

    /// Counts a connection for as long as the result lives.
    pub fn connection(&self) -> impl Drop + use<> {
        struct Open(Gauge);
        impl Drop for Open {
            fn drop(&mut self) {
                self.0.add(-1);
            }
        }
        self.node.connections.add(1);
        Open(self.node.connections.clone())
    }
}

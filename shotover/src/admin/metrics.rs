//! What `/metrics` serves. A test checks it against the list in `docs/metrics.md`.

use super::board::{self, Board};
use super::exposition::Exposition;
use super::overview::Overview;
use crate::cluster::{NodeReport, Services};
use crate::net::tls::Expiry;
use crate::observe::registry::{COUNTERS, GAUGES, TIMINGS};
use crate::observe::{Histogram, NodeMeter, SourceMeter, TransformMeter};
use std::collections::BTreeMap;

pub(super) fn render(overview: &Overview, board: &Board) -> String {
    let out = &mut Exposition::default();
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    out.gauge("shotover_build_info", "Always 1.", &version, 1.0);
    out.gauge("shotover_draining", "1 while the proxy sends its clients away.", &[], overview.is_draining().into());
    let dropped = overview.log.dropped_lines() as f64;
    out.counter(
        "shotover_log_lines_dropped_total",
        "Lines that came too often, or too fast for the log's reader.",
        &[],
        dropped,
    );
    for Expiry { file, subject, serial, seconds_since_1970 } in &overview.in_force().expiries {
        let labels = [("file", &**file), ("subject", subject), ("serial", serial)];
        let help = "When a certificate that is in force expires.";
        out.gauge("shotover_certificate_expiry_timestamp_seconds", help, &labels, *seconds_since_1970 as f64);
    }
    registered(out, board);
    let (clusters, Services { statements, meters, .. }) = (overview.clusters(), &overview.services);
    let evictions = statements.evictions() as f64;
    out.counter("shotover_prepared_evictions_total", "Times that a limit dropped prepared statements.", &[], evictions);
    for source in meters.sources() {
        let latency = source.latency();
        clients(out, &source, &latency);
        let cluster = clusters.iter().find(|cluster| cluster.chain() == source.name);
        inherited(out, board, &source, &latency, cluster.map(|cluster| cluster.sink_name()));
        if let Some(cluster) = cluster {
            let up = overview.leader_for(cluster.clone()).nodes().iter().filter(|node| node.is_up).count();
            let help = "Usable nodes of the cluster that answers the source's clients.";
            out.gauge("shotover_source_nodes_up", help, &[("source", &source.name)], up as f64);
        }
    }
    let nodes = clusters.iter().flat_map(|cluster| cluster.nodes());
    for (address, report) in nodes.map(|node| (node.address.to_string(), node)).collect::<BTreeMap<_, _>>() {
        node(out, &address, &report, &meters.node(&report.address));
    }
    std::mem::take(out).finish()
}

fn registered(out: &mut Exposition, board: &Board) {
    COUNTERS.each(|name, help, labels, counter| out.counter(name, help, labels, counter.get() as f64));
    GAUGES.each(|name, help, labels, gauge| out.gauge(name, help, labels, gauge.get() as f64));
    TIMINGS.each(|name, help, labels, timing| {
        let total = timing.get();
        out.summary(name, help, labels, [total.seconds, total.count()], board.quantiles(name, labels));
        if name == TransformMeter::LATENCY {
            out.counter("shotover_transform_total_count", "Requests through a transform.", labels, total.count());
        }
    });
}

fn clients(out: &mut Exposition, source: &SourceMeter, latency: &Histogram) {
    let labels = &[("source", source.name.as_str())];
    out.histogram("shotover_request_duration_seconds", "From reading a request to reading its reply.", labels, latency);
    out.counter(
        "shotover_request_bytes_total",
        "Of request bodies, uncompressed.",
        labels,
        source.request_bytes() as f64,
    );
    out.counter("shotover_reply_bytes_total", "Of reply bodies, uncompressed.", labels, source.reply_bytes() as f64);
    for (code, count) in source.errors() {
        out.counter("shotover_errors_total", "Errors sent to clients.", &[labels[0], ("code", code)], count as f64);
    }
}

/// The metrics named as in the original Shotover. Those that count passes over a chain count each request as one.
fn inherited(out: &mut Exposition, board: &Board, source: &SourceMeter, latency: &Histogram, sink: Option<&str>) {
    let (name, requests) = (source.name.as_str(), latency.count());
    let free = (source.connection_limit.get() - source.connections.get()).max(0);
    out.gauge("shotover_available_connections_count", "Room under connection_limit.", &[("source", name)], free as f64);

    let chain = &[("chain", name)];
    let server_errors = source.errors().find(|(code, _)| *code == "server_error").map_or(0, |(_, count)| count);
    out.counter("shotover_chain_total_count", "Requests answered.", chain, requests);
    out.counter("shotover_chain_failures_count", "Requests answered with a server error.", chain, server_errors as f64);
    let (totals, quantiles) = ([latency.seconds, requests], board.quantiles(board::CHAIN_LATENCY, chain));
    out.summary(board::CHAIN_LATENCY, "From reading a request to reading its reply.", chain, totals, quantiles);
    for batches in ["requests_batch_size", "responses_batch_size", "messages_per_batch_count"] {
        let help = "Always 1, since each request is a pass of its own.";
        out.summary(&format!("shotover_chain_{batches}"), help, chain, [requests; 2], |_| Some(1.0));
    }
    if let Some(sink) = sink {
        let (labels, failures) = ([chain[0], ("transform", sink)], source.failures() as f64);
        out.counter(
            "shotover_failed_requests_count",
            "Requests that the chain answered with an error.",
            &labels,
            failures,
        );
    }
}

fn node(out: &mut Exposition, address: &str, report: &NodeReport, meter: &NodeMeter) {
    let labels = &[("node", address)];
    let [data_center, rack] = [&report.data_center, &report.rack].map(|name| name.as_deref().unwrap_or_default());
    let placed = [labels[0], ("data_center", data_center), ("rack", rack)];
    out.gauge("shotover_node_up", "1 while the proxy uses the node.", &placed, report.is_up.into());
    out.counter("shotover_node_requests_total", "Requests sent, retries included.", labels, meter.requests() as f64);
    out.gauge("shotover_node_requests_in_flight", "Requests sent and not answered.", labels, meter.in_flight() as f64);
    out.gauge("shotover_node_connections", "Shared connections.", labels, meter.connections() as f64);
    out.histogram("shotover_node_request_duration_seconds", "From sending to the reply.", labels, &meter.latency());
    // Few codes ever occur, and each would cost a series for every node.
    for (code, count) in meter.errors().filter(|(code, count)| *count > 0 || *code == "connection_lost") {
        let help = "Errors from the node, and requests that it never answered.";
        out.counter("shotover_node_errors_total", help, &[labels[0], ("code", code)], count as f64);
    }
}

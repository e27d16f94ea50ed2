//! One run: fresh nodes, a fresh proxy, and connections that keep their requests in flight.
//!
//! The load and the nodes must cost less than the proxies that they measure. So neither builds or
//! parses a message: they patch a template, and answer all that one read brought with one write.

use crate::contender::{Contender, Kind};
use crate::meter::{Meter, Sample, Timing};
use crate::sender::Sender;
use crate::workload::Workload;
use anyhow::Result;
use std::sync::Mutex;
use std::time::Duration;
use test_helpers::certificates::Authority;
use test_helpers::scripted::{KEYSPACE, ScriptedCluster};
use test_helpers::wire::{Client, Prepared};
use tokio::task::JoinSet;

const RACKS: [&str; 3] = ["rack1", "rack2", "rack3"];

/// The p99.9 of half a second is its one worst stall, which is luck. A paced run has to be long enough to meet several.
const PACED_TIMES_LONGER: u32 = 6;

/// `rate` is the requests a second of a workload that is paced.
pub async fn run(
    workload: &Workload,
    contender: &Contender,
    nodes_per_rack: usize,
    timing: Timing,
    rate: f64,
) -> Result<Sample> {
    let authority = workload.tls.then(|| Authority::new("benchmark"));
    let cluster = start_nodes(workload, nodes_per_rack, authority.as_ref());
    let rack = cluster.nodes().iter().filter(|node| node.rack == RACKS[0]);
    let rack: Vec<_> = rack.map(|node| node.address).collect();
    let proxy = contender.start(&rack, RACKS[0], authority.as_ref()).await?;

    let mut connector = Client::to(proxy.address).max_wait(Duration::from_secs(10));
    connector = connector.version(workload.version).compression(workload.compression);
    if let Some(authority) = &authority {
        connector = connector.tls(authority.client_config(None));
    }
    let (meter, mut senders) = (Meter::default(), Vec::new());
    for _ in 0..workload.connections {
        senders.push(Sender::new(connector.connect().await?, workload, meter.clone()).await?);
    }

    let mut connections = JoinSet::new();
    for sender in senders {
        match workload.is_paced {
            true => connections.spawn(sender.keep_pace(rate / workload.connections as f64)),
            false => connections.spawn(sender.keep_busy()),
        };
    }
    let timing = Timing { seconds: timing.seconds * if workload.is_paced { PACED_TIMES_LONGER } else { 1 }, ..timing };
    let sample = tokio::select! {
        sample = meter.measure(proxy.pid, timing, connections) => sample,
        Err(error) = proxy.watch(), if contender.kind == Kind::Watched => Err(error),
    };
    proxy.stop().await;
    sample
}

fn start_nodes(workload: &Workload, per_rack: usize, tls: Option<&Authority>) -> ScriptedCluster {
    // Only the length of the ids matters: it decides where a request's tag is.
    let ids = Prepared { id: vec![0; 16], result_metadata_id: vec![0; 16], ..Prepared::default() };
    let (request, reply) = (workload.request(&ids), Mutex::new(workload.reply()));
    let spec = ScriptedCluster::racks(&RACKS.repeat(per_rack)).keyspace(KEYSPACE, RACKS.len());
    let spec = spec.shortcut(move |received, encoder| {
        let Some(tag) = request.tag_in(received) else { return false };
        let mut reply = reply.lock().expect("filling a template cannot panic");
        let (header, body) = reply.fill(received.header.stream, tag);
        encoder.push(header, body);
        true
    });
    tls.into_iter().fold(spec, |spec, authority| spec.tls(authority)).start()
}

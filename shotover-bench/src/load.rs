//! One run: fresh nodes, a fresh proxy, and connections that keep their requests in flight.
//!
//! The load and the nodes must cost less than the proxies that they measure. So neither builds or
//! parses a message: they patch a template, and answer all that one read brought with one write.

use crate::contender::Contender;
use crate::meter::{Meter, Sample, Timing};
use crate::workload::{Tag, Template, Workload, tag};
use anyhow::{Context, Result, ensure};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use test_helpers::certificates::Authority;
use test_helpers::scripted::{KEYSPACE, ScriptedCluster};
use test_helpers::wire::{Client, Prepared, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

const RACKS: [&str; 3] = ["rack1", "rack2", "rack3"];

pub async fn run(workload: &Workload, contender: &Contender, nodes_per_rack: usize, timing: Timing) -> Result<Sample> {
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
    let mut clients = Vec::new();
    for _ in 0..workload.connections {
        let mut client = connector.connect().await?;
        let request = workload.request(&client.prepare(workload.statement()).await?);
        clients.push((client, request));
    }

    let meter = Meter::default();
    let mut connections = JoinSet::new();
    for (client, request) in clients {
        let (in_flight, reply) = (workload.in_flight, workload.reply());
        connections.spawn(keep_busy(client, in_flight, request, reply, meter.clone()));
    }
    meter.measure(proxy.pid, timing, connections).await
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

/// Sends a new request for each reply until the meter stops, then waits for the last replies.
async fn keep_busy(
    client: Client,
    in_flight: usize,
    mut request: Template,
    mut expected: Template,
    meter: Meter,
) -> Result<()> {
    let (mut socket, mut encoder, mut decoder) = client.into_parts();
    let mut random = fastrand::Rng::new();
    let mut waiting: Vec<Option<(Tag, Instant)>> = vec![None; in_flight];
    let mut idle: Vec<usize> = (0..in_flight).collect();
    loop {
        if !meter.has_stopped() {
            let now = Instant::now();
            for stream in idle.drain(..) {
                let tag = tag(random.u64(..));
                let (header, body) = request.fill(stream as i16, &tag);
                encoder.push(header, body);
                waiting[stream] = Some((tag, now));
            }
            socket.write_all(encoder.output()).await?;
            socket.flush().await?;
            encoder.output().clear();
        } else if idle.len() == in_flight {
            return Ok(());
        }

        ensure!(socket.read_buf(decoder.input()).await? > 0, "the connection was closed");
        let now = Instant::now();
        let mut tally = meter.tally();
        while let Some(reply) = decoder.next_envelope()? {
            let stream = reply.header.stream;
            let slot = waiting.get_mut(stream as usize).and_then(Option::take);
            let (tag, sent) = slot.with_context(|| format!("a reply on idle stream {stream}"))?;
            let (header, body) = expected.fill(stream, &tag);
            if reply.header.opcode == header.opcode && reply.body == body {
                tally.success(now - sent);
            } else {
                tally.error(|| format!("{:?}", Reply::parse(reply.into_owned())));
            }
            idle.push(stream as usize);
        }
    }
}

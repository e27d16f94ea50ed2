//! Finds out which node got a request, by a timestamp that no other request has.

use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::UNIX_EPOCH;
use test_helpers::cluster::Cluster;
use test_helpers::wire::{Client, Reply, Request};

const IN_FLIGHT: usize = 64;

/// A timestamp that is later than all before it.
pub fn mark() -> i64 {
    static NEXT: LazyLock<AtomicI64> = LazyLock::new(|| (UNIX_EPOCH.elapsed().unwrap().as_micros() as i64).into());
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn marked(request: impl Into<Request>) -> (Request, i64) {
    let mark = mark();
    (request.into().timestamp(mark), mark)
}

/// The node that each request went to. All must succeed, and none may visit two nodes.
pub async fn route(
    cluster: &Cluster,
    client: &mut Client,
    requests: impl IntoIterator<Item = impl Into<Request>>,
) -> Result<Vec<usize>> {
    let requests: Vec<Request> = requests.into_iter().map(Into::into).collect();
    let mut nodes = Vec::new();
    for some in requests.chunks(IN_FLIGHT) {
        for (request, (node, reply)) in some.iter().zip(pipeline(cluster, client, some).await?) {
            reply.ok().with_context(|| format!("{request:?}"))?;
            nodes.push(node);
        }
    }
    Ok(nodes)
}

/// The node that a request went to, and its reply, which may be an error.
pub async fn route_one(cluster: &Cluster, client: &mut Client, request: impl Into<Request>) -> Result<(usize, Reply)> {
    Ok(pipeline(cluster, client, &[request.into()]).await?.remove(0))
}

async fn pipeline(cluster: &Cluster, client: &mut Client, requests: &[Request]) -> Result<Vec<(usize, Reply)>> {
    let (requests, marks): (Vec<_>, Vec<_>) = requests.iter().cloned().map(marked).unzip();
    let tap = cluster.tap();
    let replies = client.pipeline(requests).await?;
    let mut visits: HashMap<i64, Vec<usize>> = HashMap::new();
    for received in tap.take() {
        if let Some(mark) = received.request().ok().and_then(|request| request.parameters.timestamp) {
            visits.entry(mark).or_default().push(received.node);
        }
    }
    let locate = |(mark, reply)| {
        let nodes = visits.get(mark).with_context(|| format!("no node got the request answered by {reply:?}"))?;
        ensure!(nodes.iter().all(|&node| node == nodes[0]), "one request went to nodes {nodes:?}");
        Ok((nodes[0], reply))
    };
    marks.iter().zip(replies).map(locate).collect()
}

/// How many requests each node got.
pub fn shares(nodes: &[usize]) -> BTreeMap<usize, usize> {
    let mut shares = BTreeMap::new();
    nodes.iter().for_each(|&node| *shares.entry(node).or_default() += 1);
    shares
}

//! Brings a node back after it was taken out: probe it, teach it the statements in use, then prefer it again.

use super::Cluster;
use super::backoff::Backoff;
use super::link::LinkError;
use super::node::Node;
use crate::protocol::envelope::{Opcode, Version};
use crate::protocol::request::prepare_body;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tracing::debug;

/// The rest are repaired when they are first executed.
const MOST_WARMED: usize = 1000;
/// Nodes of other data centers only matter to schema agreement, and a firewall may hide them for good.
const LONGEST_PAUSE_ELSEWHERE: Duration = Duration::from_secs(30);

/// Runs until the node leaves the cluster.
pub(super) async fn watch(cluster: Arc<Cluster>, node: Arc<Node>) {
    until_down(&cluster, &node).await;
    let is_near =
        cluster.current_snapshot().is_none_or(|snapshot| snapshot.is_among(&node, &snapshot.reach.data_center));
    let mut backoff = Backoff::up_to(if is_near { Backoff::LONGEST } else { LONGEST_PAUSE_ELSEWHERE });
    while !node.has_left() {
        tokio::time::sleep(backoff.next_pause()).await;
        match probe(&cluster, &node).await {
            Ok(warmed) => node.mark_up(format_args!("it answers again, and has prepared {warmed} statements")),
            // Without a login there is no more to find out, and the login says nothing about the node.
            Err(LinkError::LoginNeeded | LinkError::LoginRejected(_)) => node.mark_up("it asks for a login"),
            Err(error) => debug!("Node {} is still down: {error}", node.address),
        }
        let since = Instant::now();
        until_down(&cluster, &node).await;
        backoff.note_success(since.elapsed());
    }
}

/// Gossip can be wrong, so a node that it calls dead is tried and not just taken out. Without gossip, the death of
/// a node that is not in use would go unseen.
async fn until_down(cluster: &Cluster, node: &Node) {
    loop {
        tokio::select! {
            () = node.until_down() => return,
            () = node.suspected.notified() => {}
        }
        if let Err(LinkError::Broken(cause)) = cluster.open_own_link(node).await {
            node.mark_down(cause);
        }
    }
}

/// Returns how many statements the node prepared.
async fn probe(cluster: &Cluster, node: &Node) -> Result<usize, LinkError> {
    let mut link = cluster.open_own_link(node).await?;
    link.schema_version().await?;
    if !should_know_statements(cluster, node) {
        return Ok(0);
    }
    let in_use = cluster.statements.most_recently_used().into_iter().filter_map(|it| it.form(cluster.id));
    let mut definitions: Vec<_> = in_use.take(MOST_WARMED).map(|form| form.definition.clone()).collect();
    // Those with no keyspace come first, because a connection's keyspace can never be cleared.
    definitions.sort_by(|a, b| a.prepared_in.cmp(&b.prepared_in));
    let mut warmed = 0;
    for group in definitions.chunk_by(|a, b| a.prepared_in == b.prepared_in) {
        if let Some(keyspace) = &group[0].prepared_in
            && !unless_declined(link.use_keyspace(keyspace).await)?
        {
            continue;
        }
        for definition in group {
            let body = prepare_body(Version::V4, &definition.text);
            warmed += usize::from(unless_declined(link.expect(Opcode::PREPARE, &body, Opcode::RESULT).await)?);
        }
    }
    Ok(warmed)
}

fn should_know_statements(cluster: &Cluster, node: &Node) -> bool {
    cluster.current_snapshot().is_some_and(|it| it.is_among(node, cluster.settings.prepare_on.nodes(&it.reach)))
}

/// Whether it worked. A statement whose table has been dropped is no fault of the node's.
fn unless_declined<T>(outcome: Result<T, LinkError>) -> Result<bool, LinkError> {
    match outcome {
        Err(LinkError::Declined(_)) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

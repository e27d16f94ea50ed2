//! Probes a node that is quiet or down. One that comes back prepares the statements in use before it is marked up.

use super::Cluster;
use super::backoff::Backoff;
use super::link::LinkError;
use super::liveness::{DEAD_AFTER, SILENCE_TIMEOUT};
use super::node::{Health, Node};

use crate::throttle::warn_throttled;
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::request::prepare_body;

use std::time::Duration;
use tokio::time::{Instant, sleep};
use tracing::debug;

/// How many statements a returning node prepares before it is marked up. The rest are reprepared on first use.
const MAX_WARMED: usize = 1000;
/// Nodes of other data centers only matter to schema agreement, and a firewall may hide them for good.
const MAX_PAUSE_ELSEWHERE: Duration = Duration::from_secs(30);

/// Runs until the node leaves the cluster.
pub(super) async fn watch(cluster: &Cluster, node: &Node) {
    until_down(cluster, node).await;
    let is_near = cluster.current_snapshot().is_none_or(|it| it.nodes_to_ask().iter().any(|near| near.id == node.id));
    let mut backoff = Backoff::up_to(if is_near { Backoff::MAX_PAUSE } else { MAX_PAUSE_ELSEWHERE });
    while !node.has_left() {
        sleep(backoff.next_pause()).await;
        match probe(cluster, node).await {
            Ok(warmed) => node.mark_up(format_args!("it answers again, and has prepared {warmed} statements")),
            // The probe can go no further without a login, and a refused login says nothing about the node's health.
            Err(error) if error.refuses_login() => {
                node.mark_up("it asks for a login");
                if let LinkError::LoginRejected(..) = error {
                    let (address, advice) = (&node.address, "If others take that login, it may be of another cluster");
                    warn_throttled!(node = %address, "Node {address} is back, but {error}. {advice}");
                }
            }
            // The node may have gone down for another reason, which is the only one that the log has given.
            Err(error @ LinkError::Unfit(_)) => {
                warn_throttled!(node = %node.address, "Node {} stays down: {error}", node.address)
            }
            Err(error) => debug!(node = %node.address, "Node {} is still down: {error}", node.address),
        }
        let since = Instant::now();
        until_down(cluster, node).await;
        backoff.note_success(since.elapsed());
    }
}

/// Returns once `node` is down, probing it whenever it is suspected. Gossip can be wrong, so its events only
/// prompt a probe. Without them, the death or the restart of an unused node would go unseen.
async fn until_down(cluster: &Cluster, node: &Node) {
    loop {
        let changed = node.changed();
        let looking_after = async {
            match node.health() {
                Health::Well => {
                    node.suspected.notified().await;
                    try_node(cluster, node).await;
                }
                Health::Quiet | Health::Silent => tokio::select! {
                    biased;
                    () = time_silence(node) => {}
                    () = keep_trying(cluster, node) => {}
                },
                Health::Down => {}
            }
        };
        tokio::select! {
            biased;
            () = changed => {}
            () = looking_after => {}
        }
        if !node.is_up() {
            return;
        }
    }
}

async fn time_silence(node: &Node) {
    sleep(SILENCE_TIMEOUT).await;
    node.mark_silent();
    sleep(DEAD_AFTER - SILENCE_TIMEOUT).await;
    node.mark_down(format_args!("it has answered nothing for {} s", DEAD_AFTER.as_secs()));
}

/// A quiet node is usually heard again on its open connections, but it may have none that work.
async fn keep_trying(cluster: &Cluster, node: &Node) {
    loop {
        sleep(Backoff::MAX_PAUSE).await;
        try_node(cluster, node).await;
    }
}

async fn try_node(cluster: &Cluster, node: &Node) {
    match cluster.open_link(node).await {
        Err(error) if error.is_unreachable() => node.note_failure(&error),
        _ => node.mark_heard(),
    }
}

/// Returns how many statements the node prepared.
async fn probe(cluster: &Cluster, node: &Node) -> Result<usize, LinkError> {
    let mut link = cluster.open_link(node).await?;
    if !should_know_statements(cluster, node) {
        return Ok(0);
    }
    let in_use =
        cluster.services.statements.most_recently_used().into_iter().filter(|it| it.form(cluster.id).is_some());
    let mut statements: Vec<_> = in_use.take(MAX_WARMED).collect();
    // Statements with no keyspace come first, because a connection's keyspace can never be cleared.
    statements.sort_by(|a, b| a.definition.prepared_in.cmp(&b.definition.prepared_in));

    let mut warmed = 0;
    for group in statements.chunk_by(|a, b| a.definition.prepared_in == b.definition.prepared_in) {
        if let Some(keyspace) = &group[0].definition.prepared_in
            && unless_declined(link.use_keyspace(keyspace).await)?.is_none()
        {
            continue;
        }
        for statement in group {
            let body = prepare_body(link.version, &statement.definition.text, None);
            let Some(reply) = unless_declined(link.expect(Opcode::PREPARE, &body, Opcode::RESULT).await)? else {
                continue;
            };
            // The node will no longer say UNPREPARED, so a change of types or columns must be noticed here.
            warmed += usize::from(statement.learn_from((cluster.id, Some(node.id)), &reply, link.version).is_ok());
        }
    }
    Ok(warmed)
}

fn should_know_statements(cluster: &Cluster, node: &Node) -> bool {
    let prepare_on = cluster.policy.lock().prepare_on;
    cluster.current_snapshot().is_some_and(|it| it.is_among(node, prepare_on.nodes(&it.eligible)))
}

/// Turns an error reply into `None`: a statement whose table has been dropped is no fault of the node's.
fn unless_declined<T>(outcome: Result<T, LinkError>) -> Result<Option<T>, LinkError> {
    match outcome {
        Err(LinkError::Declined(_) | LinkError::KeyspaceRefused(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

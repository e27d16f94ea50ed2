//! Brings back a node that was marked down: probes it, reprepares the statements in use on it, then marks it up.

use super::Cluster;
use super::backoff::Backoff;
use super::link::{Link, LinkError};
use super::node::Node;

use crate::throttle::warn_throttled;
use shotover_cql::protocol::envelope::{Opcode, Version};
use shotover_cql::protocol::request::prepare_body;

use std::time::Duration;
use tokio::time::Instant;
use tracing::debug;

/// How many statements a returning node prepares before it is marked up. The rest are reprepared on first use.
const MAX_WARMED: usize = 1000;
/// Nodes of other data centers only matter to schema agreement, and a firewall may hide them for good.
const MAX_PAUSE_ELSEWHERE: Duration = Duration::from_secs(30);

/// Runs until the node leaves the cluster.
pub(super) async fn watch(cluster: &Cluster, node: &Node) {
    until_down(cluster, node).await;
    let is_near =
        cluster.current_snapshot().is_none_or(|snapshot| snapshot.is_among(node, &snapshot.eligible.data_center));
    let mut backoff = Backoff::up_to(if is_near { Backoff::MAX_PAUSE } else { MAX_PAUSE_ELSEWHERE });
    while !node.has_left() {
        tokio::time::sleep(backoff.next_pause()).await;
        match probe(cluster, node).await {
            Ok(warmed) => node.mark_up(format_args!("it answers again, and has prepared {warmed} statements")),
            // The probe can go no further without a login, and a refused login says nothing about the node's health.
            Err(error) if error.refuses_login() => node.mark_up("it asks for a login"),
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

/// Returns once `node` is down, probing it whenever it is suspected. Gossip can be wrong, so its DOWN event only
/// prompts a probe. Without that event, the death of an unused node would go unseen.
async fn until_down(cluster: &Cluster, node: &Node) {
    loop {
        tokio::select! {
            biased;
            () = node.until_down() => return,
            () = node.suspected.notified() => {}
        }
        if let Err(error) = open(cluster, node).await {
            node.note_failure(&error);
        }
    }
}

async fn open(cluster: &Cluster, node: &Node) -> Result<Link, LinkError> {
    let login = cluster.own_login();
    let error = match cluster.open_link(node, Version::V4, login.as_ref()).await {
        Err(error) if error.refuses_login() => error,
        opened => return opened,
    };
    match cluster.others_accept(login.as_ref(), node).await {
        Some(true) => {
            return Err(LinkError::Unfit(format!(
                "{error}, unlike other nodes, so it may be of another cluster, or check logins differently"
            )));
        }
        Some(false) => cluster.forget_login(login.as_ref()),
        None => {}
    }
    Err(error)
}

/// Returns how many statements the node prepared.
async fn probe(cluster: &Cluster, node: &Node) -> Result<usize, LinkError> {
    let mut link = open(cluster, node).await?;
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
            let body = prepare_body(Version::V4, &statement.definition.text, None);
            let Some(reply) = unless_declined(link.expect(Opcode::PREPARE, &body, Opcode::RESULT).await)? else {
                continue;
            };
            // The node will no longer say UNPREPARED, so a change of types or columns must be noticed here.
            warmed += usize::from(statement.learn_from(cluster.id, &reply, Version::V4).is_ok());
        }
    }
    Ok(warmed)
}

fn should_know_statements(cluster: &Cluster, node: &Node) -> bool {
    cluster.current_snapshot().is_some_and(|it| it.is_among(node, cluster.settings.prepare_on.nodes(&it.eligible)))
}

/// Turns an error reply into `None`: a statement whose table has been dropped is no fault of the node's.
fn unless_declined<T>(outcome: Result<T, LinkError>) -> Result<Option<T>, LinkError> {
    match outcome {
        Err(LinkError::Declined(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

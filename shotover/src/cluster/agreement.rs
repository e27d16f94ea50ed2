//! Makes a driver's wait for schema agreement mean what it says.
//!
//! After DDL a driver polls `schema_version` until all rows match, and the proxies' rows always do. So that read is
//! held until the live nodes really agree. They are asked afresh, because the DDL may have come through a sibling. One
//! round of questions serves every client that was waiting when it began.
//!
//! If the nodes do not agree in time, the read fails, because drivers take any single row for agreement, even a null.

use super::Cluster;
use super::link::{Link, LinkError};
use super::membership::host_id;
use super::node::{Health, Node};
use crate::prepared::NodeId;
use crate::seam::{HashMap, HashSet};
use crate::throttle::warn_throttled;
use crate::watched::Watched;
use futures_util::FutureExt;
use futures_util::future::join_all;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

const AGREEMENT_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_EVERY: Duration = Duration::from_millis(100);
/// A node that could not be asked may be overloaded, and each attempt may cost it a login.
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// Links are kept this long after a round, since a driver's polls and DDL statements come in runs.
const LINGER: Duration = Duration::from_secs(1);
/// How long an agreed round waits for the proxy's own picture of the schema to catch up.
const CATCH_UP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Agreement {
    wanted: Notify,
    /// When the last round that found agreement began.
    agreed_as_of: Watched<Option<Instant>>,
}

#[derive(Debug, thiserror::Error)]
#[error("The nodes still disagree about the schema after {} s, or cannot be asked", AGREEMENT_TIMEOUT.as_secs())]
pub(crate) struct NoAgreement;

impl Cluster {
    /// Returns once the live nodes of every data center have one schema, or fails after ten seconds.
    pub async fn schema_agreement(&self) -> Result<(), NoAgreement> {
        let (asked, agreed_as_of) = (Instant::now(), &self.agreement.agreed_as_of);
        self.agreement.wanted.notify_one();
        if timeout(AGREEMENT_TIMEOUT, agreed_as_of.wait_for(|&began| began >= Some(asked))).await.is_ok() {
            return Ok(());
        }
        warn_throttled!("{NoAgreement}");
        Err(NoAgreement)
    }
}

pub(super) async fn run(cluster: &Cluster) {
    let Agreement { wanted, agreed_as_of } = &cluster.agreement;
    let (mut links, mut silent) = (HashMap::default(), HashSet::default());
    loop {
        if timeout(LINGER, wanted.notified()).await.is_err() {
            links.clear();
            wanted.notified().await;
        }
        let mut last_wanted = Instant::now();
        while last_wanted.elapsed() < AGREEMENT_TIMEOUT {
            let began = Instant::now();
            let versions = ask_live_nodes(cluster, &mut links, &mut silent).await;
            if let Some([first, rest @ ..]) = versions.as_deref()
                && rest.iter().all(|version| version == first)
            {
                catch_up(cluster, first).await;
                agreed_as_of.modify(|as_of| *as_of = Some(began));
                break;
            }
            sleep(if versions.is_some() { POLL_EVERY } else { RETRY_EVERY }).await;
            if wanted.notified().now_or_never().is_some() {
                last_wanted = Instant::now();
            }
        }
    }
}

/// Waits briefly for a snapshot of schema `version`, so that a new table is routed by token from its first request.
async fn catch_up(cluster: &Cluster, version: &[u8]) {
    let is_current = |state: &super::ClusterState| {
        state.snapshot.as_ref().is_some_and(|it| it.schema_version.as_deref() == Some(version))
    };
    if !is_current(&cluster.state.borrow()) {
        cluster.look_again.notify_one();
        let _ = timeout(CATCH_UP, cluster.state.wait_for(is_current)).await;
    }
}

/// The schema version of each live node. `None` if any of them is unknown. A node that stays `silent` when asked is
/// left out until it is heard again.
async fn ask_live_nodes(
    cluster: &Cluster,
    links: &mut HashMap<NodeId, Link>,
    silent: &mut HashSet<NodeId>,
) -> Option<Vec<Vec<u8>>> {
    let snapshot = cluster.current_snapshot()?;
    let is_live = |node: &Node| match node.health() {
        Health::Well => true,
        Health::Quiet => !silent.contains(&node.id),
        Health::Silent | Health::Down => false,
    };
    let live: Vec<_> = snapshot.nodes.iter().filter(|node| is_live(node)).collect();
    let answers = join_all(live.iter().map(|node| ask(cluster, node, links.remove(&node.id)))).await;
    let (mut versions, mut unasked) = (Vec::new(), Vec::new());
    for (node, answer) in live.into_iter().zip(answers) {
        silent.remove(&node.id);
        let error = match answer {
            Ok((link, version)) => {
                links.insert(node.id, link);
                versions.push(version);
                continue;
            }
            Err(error) => error,
        };
        node.note_failure(&error);
        match error {
            _ if !node.is_up() => {}
            LinkError::Silent | LinkError::TimedOut(_) => drop(silent.insert(node.id)),
            LinkError::Declined(_) if snapshot.is_among(node, &snapshot.eligible.data_center) => {
                let address = &node.address;
                warn_throttled!(node = %address, "Cannot ask node {address} for its schema version: {error}");
                versions.push(None);
            }
            // The node takes no more connections or not this login, or the role has no access to its data center.
            _ => unasked.extend(node.host_id()),
        }
    }
    if !unasked.is_empty() {
        versions.extend(ask_gossip(links, &unasked).await?);
    }
    versions.into_iter().collect()
}

async fn ask(cluster: &Cluster, node: &Node, link: Option<Link>) -> Result<(Link, Option<Vec<u8>>), LinkError> {
    let mut link = match link {
        Some(link) => link,
        None => cluster.open_link(node).await?,
    };
    let version = link.schema_version().await?;
    Ok((link, version))
}

/// The schema versions of `nodes`, from the `system.peers` of a node that could be asked.
async fn ask_gossip(links: &mut HashMap<NodeId, Link>, nodes: &[Uuid]) -> Option<Vec<Option<Vec<u8>>>> {
    let peers = links.values_mut().next()?.select("SELECT host_id, schema_version FROM system.peers").await.ok()?;
    let version = |id| Some(peers.records().find(|&row| host_id(row) == Some(id))?.bytes("schema_version")?.into());
    Some(nodes.iter().copied().map(version).collect())
}

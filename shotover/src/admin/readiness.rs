//! Whether a load balancer should send clients here.

use crate::cluster::Cluster;
use crate::observe::SourceMeter;
use futures_util::future::join_all;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// However often the port is asked, the nodes are asked no more often than this.
const VERDICT_LASTS: Duration = Duration::from_millis(500);

static IS_DRAINING: AtomicBool = AtomicBool::new(false);

/// From now on `/readyz` fails.
pub(crate) fn set_draining() {
    IS_DRAINING.store(true, Relaxed);
}

pub(super) fn is_draining() -> bool {
    IS_DRAINING.load(Relaxed)
}

/// The clusters that answer clients. A mirror is not among them: losing it must not take the proxy out.
pub(super) fn primary_clusters() -> Vec<Arc<Cluster>> {
    let sources = SourceMeter::all();
    let is_primary = |cluster: &Arc<Cluster>| sources.iter().any(|source| source.name == cluster.chain());
    let (primary, nested): (Vec<_>, Vec<_>) = Cluster::all().into_iter().partition(is_primary);
    if primary.is_empty() { nested } else { primary }
}

#[derive(Default)]
pub(super) struct Readiness(tokio::sync::Mutex<Option<(Instant, bool)>>);

impl Readiness {
    /// If nodes are answering clients' requests, there is no need to ask them.
    pub async fn check(&self, is_being_answered: bool) -> Result<(), String> {
        if is_draining() {
            return Err("the proxy is draining".into());
        }
        let clusters = primary_clusters();
        let has_live_node = clusters.iter().flat_map(|cluster| cluster.nodes()).any(|node| node.is_up);
        if clusters.is_empty() || has_live_node && is_being_answered || self.any_is_reachable(&clusters).await {
            return Ok(());
        }
        let cause = clusters.iter().find_map(|cluster| cluster.failure());
        Err(cause.map_or("no node is reachable".into(), |cause| format!("no node is reachable ({cause})")))
    }

    async fn any_is_reachable(&self, clusters: &[Arc<Cluster>]) -> bool {
        let mut last = self.0.lock().await;
        if let Some((_, verdict)) = last.filter(|(reached_at, _)| reached_at.elapsed() < VERDICT_LASTS) {
            return verdict;
        }
        let verdict = join_all(clusters.iter().map(|cluster| cluster.is_reachable())).await.contains(&true);
        *last = Some((Instant::now(), verdict));
        verdict
    }
}

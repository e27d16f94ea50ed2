//! Whether a load balancer should send clients here.

use super::overview::Overview;
use crate::cluster::Cluster;
use crate::supervisor::Dead;
use futures_util::future::join_all;
use std::sync::Arc;

use std::time::Duration;
use tokio::time::Instant;

/// How long a probe's result is reused, so that frequent calls of `/readyz` do not load the nodes.
const VERDICT_LASTS: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub(super) enum NotReady {
    #[error(transparent)]
    Dead(#[from] Dead),
    #[error("the proxy is draining")]
    Draining,
    #[error("no node is reachable{}", .0.as_ref().map_or(String::new(), |cause| format!(" ({cause})")))]
    NoNode(Option<String>),
}

#[derive(Default)]
pub(super) struct Readiness(tokio::sync::Mutex<Option<(Instant, bool)>>);

impl Readiness {
    /// Probes the nodes, unless one is up and `is_being_answered` says that clients' requests are getting replies.
    pub async fn check(&self, overview: &Overview, is_being_answered: bool) -> Result<(), NotReady> {
        overview.services.supervisor.check()?;
        if overview.is_draining() {
            return Err(NotReady::Draining);
        }
        let clusters = overview.primary_clusters();
        let has_live_node = clusters.iter().flat_map(|cluster| cluster.nodes()).any(|node| node.is_up);
        if clusters.is_empty() || has_live_node && is_being_answered || self.any_is_reachable(&clusters).await {
            return Ok(());
        }
        Err(NotReady::NoNode(clusters.iter().find_map(|cluster| cluster.failure())))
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

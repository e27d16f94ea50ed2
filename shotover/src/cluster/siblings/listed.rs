//! The siblings of `shotover_nodes`.
//!
//! One is removed only when it reports that it is leaving: one that cannot be reached from here may be healthy.

use super::prober::{POLL_EVERY, Prober};
use crate::cluster::Cluster;
use futures_util::future::join_all;
use shotover_cql::protocol::presence::Presence;
use shotover_ring::system_tables::Proxy;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tracing::info;

/// A sibling that left is listed again after this long, in case it has come back where we cannot see it.
const MAX_ABSENCE: Duration = Duration::from_secs(300);

pub(super) async fn run(cluster: &Cluster) {
    let Some((own, proxies)) = cluster.proxies() else { return };
    join_all(proxies.iter().filter(|proxy| proxy.address != own.address).map(|proxy| watch(cluster, proxy))).await;
}

async fn watch(cluster: &Cluster, proxy: &Proxy) {
    let sibling = proxy.address;
    let (mut prober, mut left_at) = (Prober::new(sibling), None::<Instant>);
    loop {
        let presence = prober.ask(&cluster.settings).await.ok().map(|answer| answer.presence);
        let is_serving = presence == Some(Presence::Serving);
        match left_at {
            None if presence == Some(Presence::Leaving) => {
                info!(%sibling, "Sibling {sibling} is leaving");
                left_at = Some(Instant::now());
            }
            Some(since) if is_serving || since.elapsed() > MAX_ABSENCE => {
                info!(%sibling, "Sibling {sibling} is {}", if is_serving { "back" } else { "listed again, though not seen" });
                left_at = None;
            }
            _ => {}
        }
        cluster.show_sibling(sibling, left_at.is_none().then(|| proxy.clone()));
        cluster.note_presence(sibling, presence);
        sleep(POLL_EVERY).await;
    }
}

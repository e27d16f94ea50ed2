//! Sends drivers to the other proxies before this one stops.

use super::workers::Workers;
use crate::cluster::RunningCluster;
use crate::source::Source;
use futures_util::future::join_all;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tracing::info;

/// Long enough for every sibling to have polled this proxy and changed its peers tables.
const SIBLINGS_NOTICE: Duration = Duration::from_millis(600);
/// Long enough for drivers to have read the event that removes this proxy.
const DRIVERS_NOTICE: Duration = Duration::from_millis(200);

/// With no live sibling it announces nothing: drivers must never be told that their only node is gone.
pub(super) async fn leave(workers: &Workers, clusters: &[Arc<RunningCluster>], is_balanced: bool, max_wait: Duration) {
    if max_wait.is_zero() {
        return;
    }
    join_all(clusters.iter().map(|running| running.cluster.until_drivers_know_siblings())).await;
    let with_siblings = Vec::from_iter(clusters.iter().map(|it| &it.cluster).filter(|it| it.has_live_sibling()));
    // Removing an address that another proxy serves would make the Python driver repeat the writes that run there.
    let is_shared = async || join_all(with_siblings.iter().map(|it| it.shares_address())).await.contains(&true);
    if !(with_siblings.is_empty() || is_balanced && is_shared().await) {
        send_to_siblings(workers, clusters, max_wait).await;
    } else if is_balanced {
        info!("Closing clients one at a time, so that they reconnect through the load balancer");
        drop(timeout(max_wait, workers.await_each_source(move |source| source.dismiss_clients(max_wait))).await);
    }
}

async fn send_to_siblings(workers: &Workers, clusters: &[Arc<RunningCluster>], max_wait: Duration) {
    info!("Sending drivers to the other proxies");
    clusters.iter().for_each(|running| running.cluster.begin_leaving());
    let steps = async {
        // The Python driver answers a removal by sending its requests in flight again elsewhere. So those that
        // run here must finish before the removal is announced.
        drop(timeout(max_wait / 2, workers.await_each_source(Source::turn_clients_away)).await);
        workers.each_source(Source::announce_leaving).await;
        sleep(SIBLINGS_NOTICE).await;
        clusters.iter().for_each(|running| running.cluster.announce_own_removal());
        sleep(DRIVERS_NOTICE).await;
        workers.await_each_source(Source::see_clients_off).await;
    };
    if timeout(max_wait, steps).await.is_err() {
        info!("Some clients were still connected after {} s", max_wait.as_secs());
    }
}

//! Tells this proxy's drivers when a sibling leaves and returns.
//!
//! A driver hears events on one connection, which may be to any of the proxies, so each watches all its siblings. A
//! sibling is removed only when it reports that it is leaving: one that cannot be reached from here may be healthy.

use super::backoff::Backoff;
use super::link::{Link, LinkError};
use super::{Cluster, Notice, ProxyLocation, Scope};
use futures_util::future::join_all;
use parking_lot::Mutex;
use shotover_cql::protocol::event::{Event, EventKind};
use shotover_cql::protocol::presence::Presence;
use shotover_ring::system_tables::Proxy;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

const POLL_EVERY: Duration = Duration::from_millis(200);
/// A sibling that left is listed again after this long, in case it has come back where we cannot see it.
const MAX_ABSENCE: Duration = Duration::from_secs(300);
/// Drivers take up to 2 s to act on a node's return, and then need a moment to connect to it.
const DRIVERS_LEARN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Siblings {
    /// Siblings that said that they were leaving, and have not been seen serving since.
    absent: Mutex<BTreeSet<SocketAddr>>,
    /// Siblings that answered the last poll as serving.
    serving: Mutex<BTreeSet<SocketAddr>>,
    /// When drivers were last told that a sibling is back.
    last_return: Mutex<Option<Instant>>,
    /// Whether this proxy is leaving. It then removes no more siblings, or drivers could be left with no node at all.
    is_leaving: AtomicBool,
}

fn set_member(set: &Mutex<BTreeSet<SocketAddr>>, address: SocketAddr, is_member: bool) {
    let _was = if is_member { set.lock().insert(address) } else { set.lock().remove(&address) };
}

impl Siblings {
    pub fn absent(&self) -> Vec<SocketAddr> {
        self.absent.lock().iter().copied().collect()
    }

    pub fn any_is_serving(&self) -> bool {
        !self.serving.lock().is_empty()
    }
}

impl Cluster {
    /// Whether drivers have a sibling in this data center to go to.
    pub fn has_live_sibling(&self) -> bool {
        let Some((own, proxies)) = self.proxies() else { return false };
        let serving = self.siblings.serving.lock();
        proxies.iter().any(|proxy| proxy.data_center == own.data_center && serving.contains(&proxy.address))
    }

    /// A driver that loses this proxy before it has added a returning sibling has no node left to ask for others.
    pub async fn until_drivers_know_siblings(&self) {
        if !self.siblings.absent().is_empty() {
            // One may have returned since the last poll.
            sleep(2 * POLL_EVERY).await;
        }
        let since = self.siblings.last_return.lock().map_or(DRIVERS_LEARN, |at| at.elapsed());
        sleep(DRIVERS_LEARN.saturating_sub(since)).await;
    }

    pub fn begin_leaving(&self) {
        self.siblings.is_leaving.store(true, Relaxed);
    }

    /// Tells this proxy's own drivers that it is gone, unless that would leave them with no node.
    pub fn announce_own_removal(&self) {
        if let Some((own, _)) = self.proxies().filter(|_| self.has_live_sibling()) {
            self.announce(EventKind::Topology, "REMOVED_NODE", own.address);
        }
    }

    /// This proxy's entry and the whole list of proxies. `None` if no list is configured.
    pub fn proxies(&self) -> Option<(&Proxy, &[Proxy])> {
        let Scope::Cluster { location: ProxyLocation::Listed { proxies, own }, .. } = &self.settings.scope else {
            return None;
        };
        Some((&proxies[*own], proxies))
    }

    fn announce(&self, kind: EventKind, change: &str, proxy: SocketAddr) {
        self.notify(Notice::Event(Arc::new(Event::node_change(kind, change, proxy))));
    }

    /// Removes or restores `sibling` in the peers tables, and only then sends the event that makes drivers read them.
    async fn set_absent(&self, sibling: SocketAddr, is_absent: bool) {
        set_member(&self.siblings.absent, sibling, is_absent);

        self.look_again.notify_one();
        let shown =
            self.state.wait_for(|it| it.snapshot.as_ref().is_none_or(|it| it.absent.contains(&sibling) == is_absent));
        let _ = timeout(Backoff::MAX_PAUSE, shown).await;
        self.announce(EventKind::Topology, if is_absent { "REMOVED_NODE" } else { "NEW_NODE" }, sibling);
    }
}

pub(super) async fn run(cluster: &Cluster) {
    let Some((own, proxies)) = cluster.proxies() else { return };
    let siblings = proxies.iter().filter(|proxy| proxy.address != own.address);
    join_all(siblings.map(|sibling| watch(cluster, sibling.address))).await;
}

async fn watch(cluster: &Cluster, sibling: SocketAddr) {
    let (mut link, mut left_at, mut was_lost) = (None, None::<Instant>, false);
    loop {
        let presence = poll(cluster, sibling, &mut link).await;
        let is_serving = presence == Some(Presence::Serving);
        set_member(&cluster.siblings.serving, sibling, is_serving);
        match left_at {
            _ if cluster.siblings.is_leaving.load(Relaxed) => {}
            None if presence == Some(Presence::Leaving) => {
                info!(%sibling, "Sibling {sibling} is leaving");
                left_at = Some(Instant::now());
                cluster.set_absent(sibling, true).await;
            }
            Some(since) if is_serving || since.elapsed() > MAX_ABSENCE => {
                info!(
                    %sibling,
                    "Sibling {sibling} is {}",
                    if is_serving { "back" } else { "listed again, though not seen" }
                );
                (left_at, was_lost) = (None, true);
                *cluster.siblings.last_return.lock() = Some(Instant::now());
                cluster.set_absent(sibling, false).await;
            }
            _ => {}
        }
        // An UP event spares drivers the rest of their reconnection delay.
        if is_serving && was_lost {
            cluster.announce(EventKind::Status, "UP", sibling);
        }
        was_lost = !is_serving && (was_lost || presence.is_none());
        sleep(POLL_EVERY).await;
    }
}

/// `None` if `sibling` cannot be reached. An upgrade closes the link, so a failure is retried on a fresh one.
async fn poll(cluster: &Cluster, sibling: SocketAddr, link: &mut Option<Link>) -> Option<Presence> {
    async fn ask(mut link: Link) -> Result<(Link, Presence), LinkError> {
        let presence = link.presence().await?;
        Ok((link, presence))
    }
    let answer = match link.take() {
        Some(link) => ask(link).await.ok(),
        None => None,
    };
    let (used, presence) = match answer {
        Some(answer) => answer,
        None => ask(Link::to_sibling(sibling, &cluster.settings).await.ok()?).await.ok()?,
    };
    *link = Some(used);
    Some(presence)
}

//! Tells this proxy's drivers when a sibling comes and goes.
//!
//! A driver hears events on one connection, which may be to any of the proxies, so each watches all its siblings. They
//! are either `listed` in the file, or `named` by DNS.

mod listed;
mod named;
mod prober;

use super::{Cluster, Notice, ProxyLocation, Scope};
use crate::watched::Watched;
use parking_lot::Mutex;
use prober::{POLL_EVERY, Prober};
use shotover_cql::protocol::event::{Event, EventKind};
use shotover_cql::protocol::presence::Presence;
use shotover_ring::system_tables::Proxy;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// Drivers take up to 2 s to act on a node's return, and then need a moment to connect to it.
const DRIVERS_LEARN: Duration = Duration::from_secs(5);
const ARRIVALS_APART: Duration = Duration::from_secs(3);
const FIRST_ROUND_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Siblings {
    /// The siblings that drivers are to see, by the address at which each is probed.
    shown: Mutex<BTreeMap<SocketAddr, Sibling>>,
    /// Where siblings were probed before a reload or an upgrade.
    inherited: Mutex<Vec<SocketAddr>>,
    /// Whether drivers may be shown the list. One that is incomplete would make them drop the proxies that it lacks.
    is_settled: Watched<bool>,
    /// When drivers were last told of a sibling that is new or back.
    last_arrival: Mutex<Option<Instant>>,
    /// Whether this proxy is leaving. It then removes no more siblings, or drivers could be left with no node at all.
    is_leaving: AtomicBool,
}

struct Sibling {
    proxy: Proxy,
    /// Whether it answered the last poll as serving.
    is_serving: bool,
    /// Whether it has been out of reach since it last served.
    was_lost: bool,
}

impl Siblings {
    pub fn new(scope: &Scope) -> Self {
        let siblings = Self::default();
        if let Some((own, proxies)) = scope.listed_proxies() {
            let others = proxies.iter().filter(|proxy| proxy.address != own.address).cloned();
            let entry = |proxy: Proxy| (proxy.address, Sibling { proxy, is_serving: false, was_lost: false });
            siblings.shown.lock().extend(others.map(entry));
        }
        siblings.is_settled.modify(|is_settled| *is_settled = scope.siblings_name().is_none());
        siblings
    }

    /// In the order of their addresses. A proxy that is probed at two addresses comes once.
    pub fn shown(&self) -> Vec<Proxy> {
        let by_address = BTreeMap::from_iter(self.shown.lock().values().map(|it| (it.proxy.address, it.proxy.clone())));
        by_address.into_values().collect()
    }

    pub fn probed_addresses(&self) -> Vec<SocketAddr> {
        self.shown.lock().keys().copied().collect()
    }

    pub fn inherit(&self, addresses: &[SocketAddr]) {
        self.inherited.lock().extend(addresses);
    }

    pub fn any_is_serving(&self) -> bool {
        self.shown.lock().values().any(|sibling| sibling.is_serving)
    }

    /// Whether a new sibling must wait its turn. The Python driver builds a pool twice if it adds two nodes at once,
    /// and repeats the writes that were in flight on the first.
    fn is_too_soon(&self) -> bool {
        *self.is_settled.borrow()
            && self.any_is_serving()
            && self.last_arrival.lock().is_some_and(|at| at.elapsed() < ARRIVALS_APART)
    }

    pub async fn until_settled(&self) {
        let _ = timeout(FIRST_ROUND_TIMEOUT, self.is_settled.wait_for(|&is_settled| is_settled)).await;
        self.is_settled.modify(|is_settled| *is_settled = true);
    }
}

impl Cluster {
    /// Whether drivers have a sibling in this data center to go to.
    pub fn has_live_sibling(&self) -> bool {
        let Some(own) = self.own_proxy() else { return false };
        self.siblings.shown.lock().values().any(|it| it.is_serving && it.proxy.data_center == own.data_center)
    }

    /// A driver that loses this proxy before it has added a new sibling has no node left to ask for others.
    pub async fn until_drivers_know_siblings(&self) {
        // One may have come since the last poll.
        if self.proxies().is_some_and(|(_, listed)| self.siblings.shown().len() + 1 < listed.len()) {
            sleep(2 * POLL_EVERY).await;
        } else if self.settings.scope.siblings_name().is_some() {
            sleep(named::LOOK_UP_EVERY + 2 * POLL_EVERY).await;
        }
        let since = self.siblings.last_arrival.lock().map_or(DRIVERS_LEARN, |at| at.elapsed());
        sleep(DRIVERS_LEARN.saturating_sub(since)).await;
    }

    /// Whether another proxy serves at the address that this one advertises. Ask it once the port is closed.
    pub async fn shares_address(&self) -> bool {
        let Some(address) = self.advertised() else { return false };
        Prober::new(address).ask(&self.settings).await.is_ok_and(|answer| answer.presence == Presence::Serving)
    }

    pub fn begin_leaving(&self) {
        self.siblings.is_leaving.store(true, Relaxed);
    }

    /// Tells this proxy's own drivers that it is gone, unless that would leave them with no node.
    pub fn announce_own_removal(&self) {
        if let Some(address) = self.advertised().filter(|_| self.has_live_sibling()) {
            self.announce(EventKind::Topology, "REMOVED_NODE", address);
        }
    }

    /// This proxy's entry and the whole of `shotover_nodes`, if the sink has that.
    pub fn proxies(&self) -> Option<(&Proxy, &[Proxy])> {
        self.settings.scope.listed_proxies()
    }

    /// The address that drivers are given for this proxy.
    pub fn advertised(&self) -> Option<SocketAddr> {
        match &self.settings.scope {
            Scope::Cluster { location: ProxyLocation::Discovered { address, .. }, .. } => Some(*address),
            _ => self.proxies().map(|(own, _)| own.address),
        }
    }

    /// `None` while the proxy has yet to find its data center and rack.
    pub(super) fn own_proxy(&self) -> Option<Proxy> {
        let found = || Some(self.current_snapshot()?.origin.as_ref()?.1.own.clone());
        self.proxies().map(|(own, _)| own.clone()).or_else(found)
    }

    fn announce(&self, kind: EventKind, change: &str, proxy: SocketAddr) {
        self.notify(Notice::Event(Arc::new(Event::node_change(kind, change, proxy))));
    }

    fn sibling_at(&self, probed: SocketAddr) -> Option<Proxy> {
        self.siblings.shown.lock().get(&probed).map(|sibling| sibling.proxy.clone())
    }

    /// Changes who is shown for `probed` in the peers tables, and sends the event that makes drivers read them.
    fn show_sibling(&self, probed: SocketAddr, proxy: Option<Proxy>) {
        let Siblings { shown, is_settled, is_leaving, last_arrival, inherited } = &self.siblings;
        if self.sibling_at(probed) == proxy || is_leaving.load(Relaxed) {
            return;
        }
        let (before, is_news) = (self.siblings.shown(), *is_settled.borrow() || !inherited.lock().contains(&probed));
        match proxy {
            Some(proxy) => shown.lock().insert(probed, Sibling { proxy, is_serving: false, was_lost: is_news }),
            None => shown.lock().remove(&probed),
        };
        if !is_news {
            return;
        }
        let after = self.siblings.shown();
        if after.iter().any(|proxy| !before.contains(proxy)) {
            *last_arrival.lock() = Some(Instant::now());
        }
        self.look_again.notify_one();
        for (change, these, those) in [("REMOVED_NODE", &before, &after), ("NEW_NODE", &after, &before)] {
            let changed = these.iter().filter(|proxy| !those.contains(proxy));
            changed.for_each(|proxy| self.announce(EventKind::Topology, change, proxy.address));
        }
    }

    /// `presence` is `None` if the sibling could not be reached.
    fn note_presence(&self, probed: SocketAddr, presence: Option<Presence>) {
        let mut shown = self.siblings.shown.lock();
        let Some(Sibling { proxy, is_serving, was_lost }) = shown.get_mut(&probed) else { return };
        *is_serving = presence == Some(Presence::Serving);
        // An UP event spares drivers the rest of their reconnection delay.
        if *is_serving && *was_lost {
            self.announce(EventKind::Status, "UP", proxy.address);
        }
        *was_lost = !*is_serving && (*was_lost || presence.is_none());
    }
}

pub(super) async fn run(cluster: &Cluster) {
    match cluster.settings.scope.siblings_name() {
        Some(name) => named::run(cluster, name).await,
        None => listed::run(cluster).await,
    }
}

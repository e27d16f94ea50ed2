//! The siblings that a DNS name leads to.
//!
//! The name only says where to ask. A proxy is shown once it serves, and has introduced itself as of this cluster.

use super::prober::{POLL_EVERY, Prober};
use crate::cluster::Cluster;
use crate::cluster::link::LinkError;
use crate::net::Address;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use shotover_cql::protocol::presence::{Introduction, Presence, ProbeAnswer};
use shotover_ring::system_tables::Proxy;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

pub(super) const LOOK_UP_EVERY: Duration = Duration::from_secs(1);
/// Each probes all the others, five times a second.
const MAX_PROXIES: usize = 128;
/// How long a sibling stays while it refuses connections, or while it serves though the name lacks it. Kubernetes takes
/// a pod out of DNS as it stops it, and the Python driver sends again what is in flight on a node that is removed. So
/// this outlasts the wait with which a proxy begins to leave.
const GRACE: Duration = Duration::from_secs(7);
/// How many of the cluster's nodes an introduction vouches for. One that both proxies know is enough.
const MARKS: usize = 8;

pub(super) async fn run(cluster: &Cluster, name: &Address) {
    cluster.state.wait_for(|state| state.greeting.is_some()).await;
    if !cluster.has_own_access() && cluster.own_login().is_none() {
        warn!("No sibling lists this proxy until a client has logged in here. Give it credentials of its own");
    }
    cluster.state.wait_for(|state| state.membership.is_some()).await;
    let known = [cluster.siblings.probed_addresses(), cluster.siblings.inherited.lock().clone()].concat();
    let fleet = Fleet { cluster, name, named: BTreeSet::from_iter(known).into(), complaint: RefCell::default() };

    let mut watched = fleet.named.borrow().clone();
    fleet.look_up().await;
    watched.extend(fleet.named.borrow().iter());
    let mut first = Vec::from_iter(watched.iter().map(|&address| Watcher::new(&fleet, address)));
    join_all(first.iter_mut().map(Watcher::poll)).await;
    cluster.siblings.is_settled.modify(|is_settled| *is_settled = true);

    let mut watchers = FuturesUnordered::from_iter(first.into_iter().map(Watcher::run));
    loop {
        let mut looking_up = pin!(async {
            sleep(LOOK_UP_EVERY).await;
            fleet.look_up().await;
        });
        loop {
            tokio::select! {
                biased;
                () = &mut looking_up => break,
                Some(address) = watchers.next() => drop(watched.remove(&address)),
            }
        }
        let named = fleet.named.borrow();
        watchers.extend(named.iter().filter(|it| watched.insert(**it)).map(|&it| Watcher::new(&fleet, it).run()));
    }
}

struct Fleet<'a> {
    cluster: &'a Cluster,
    name: &'a Address,
    /// The result of the last lookup that succeeded.
    named: RefCell<BTreeSet<SocketAddr>>,
    complaint: RefCell<Option<String>>,
}

impl Fleet<'_> {
    async fn look_up(&self) {
        let name = self.name;
        let complaint = match name.resolve_in_time().await {
            Ok(found) => {
                let others = BTreeSet::from_iter(found.filter(|&it| Some(it) != self.cluster.advertised()));
                self.named.replace(others.iter().copied().take(MAX_PROXIES).collect());
                (others.len() > MAX_PROXIES)
                    .then(|| format!("{name} has over {MAX_PROXIES} addresses; the rest are ignored"))
            }
            Err(error) => Some(format!("Cannot look up the siblings at {name}, so those that are known stay: {error}")),
        };
        if self.complaint.replace(complaint.clone()) != complaint {
            complaint.inspect(|news| warn!("{news}"));
        }
    }
}

/// Why an address has no sibling to show.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
enum Absence {
    #[error("it is not ready")]
    Unready,
    #[error("it is leaving")]
    Leaving,
    #[error("it cannot be asked: {0}")]
    Unreachable(String),
    #[error("the name no longer leads to it")]
    Unnamed,
    #[error("it is not a proxy with `siblings`, or has yet to read its cluster")]
    Unintroduced,
    #[error("it serves another cluster")]
    OtherCluster,
    #[error("it advertises this proxy's address")]
    SameAddress,
}

struct Watcher<'a> {
    fleet: &'a Fleet<'a>,
    prober: Prober,
    /// When the sibling last gave no cause to remove it.
    last_sound: Instant,
    absence: Option<Absence>,
}

impl<'a> Watcher<'a> {
    fn new(fleet: &'a Fleet, address: SocketAddr) -> Self {
        Self { fleet, prober: Prober::new(address), last_sound: Instant::now(), absence: Some(Absence::Unready) }
    }

    fn is_named(&self) -> bool {
        self.fleet.named.borrow().contains(&self.prober.address)
    }

    /// Returns the address once it is neither named nor shown.
    async fn run(mut self) -> SocketAddr {
        while self.is_named() || self.absence.is_none() {
            self.poll().await;
            sleep(POLL_EVERY).await;
        }
        self.prober.address
    }

    async fn poll(&mut self) {
        let (cluster, sibling) = (self.fleet.cluster, self.prober.address);
        let answer = self.prober.ask(&cluster.settings).await;
        let (presence, verdict) = (answer.as_ref().ok().map(|answer| answer.presence), self.judge(answer));
        match (std::mem::replace(&mut self.absence, verdict.clone().err()), &verdict) {
            (before, _) if before == self.absence => {}
            (_, Ok(Proxy { data_center, rack, .. })) => {
                info!(%sibling, "Sibling {sibling} has joined, for rack {rack:?} of {data_center:?}");
            }
            (_, Err(why @ Absence::OtherCluster)) => warn!(%sibling, "Not listing {sibling} as a sibling: {why}"),
            (None, Err(why)) => info!(%sibling, "Sibling {sibling} is removed: {why}"),
            (_, Err(why)) => info!(%sibling, "Not listing {sibling} as a sibling: {why}"),
        }
        cluster.show_sibling(sibling, verdict.ok());
        cluster.note_presence(sibling, presence);
    }

    fn judge(&mut self, answer: Result<ProbeAnswer, LinkError>) -> Result<Proxy, Absence> {
        let (cluster, is_named) = (self.fleet.cluster, self.is_named());
        let shown = cluster.sibling_at(self.prober.address);
        let is_in_doubt = match &answer {
            Ok(answer) => !is_named && answer.presence == Presence::Serving,
            // One that is only silent may be healthy, and out of reach from here alone.
            Err(error) => matches!(error, LinkError::Broken(_)),
        };
        if !is_in_doubt {
            self.last_sound = Instant::now();
        }
        let is_overdue = self.last_sound.elapsed() > GRACE;
        let ProbeAnswer { presence, introduction } = match answer {
            Ok(answer) => answer,
            Err(error) => {
                return shown
                    .filter(|_| is_named && !is_overdue)
                    .ok_or_else(|| Absence::Unreachable(error.to_string()));
            }
        };
        match (presence, introduction.map(|it| cluster.recognise(it)).transpose()?) {
            (Presence::Leaving, _) => Err(Absence::Leaving),
            (Presence::Unready, _) => shown.ok_or(Absence::Unready),
            (Presence::Serving, _) if is_overdue => Err(Absence::Unnamed),
            (Presence::Serving, Some(_)) if shown.is_none() && cluster.siblings.is_too_soon() => Err(Absence::Unready),
            (Presence::Serving, proxy) => proxy.ok_or(Absence::Unintroduced),
        }
    }
}

impl Cluster {
    /// What this proxy tells the siblings that find it through DNS.
    pub(in crate::cluster) fn introduction(&self) -> Option<Introduction> {
        self.settings.scope.siblings_name()?;
        let Proxy { address, data_center, rack, host_id } = self.own_proxy()?;
        let cluster_marks = self.state.borrow().membership.as_ref()?.marks().take(MARKS).collect();
        Some(Introduction { address, data_center, rack, host_id, cluster_marks })
    }

    fn recognise(&self, introduction: Introduction) -> Result<Proxy, Absence> {
        let Introduction { address, data_center, rack, host_id, cluster_marks } = introduction;
        let state = self.state.borrow();
        if !state.membership.iter().flat_map(|it| it.marks()).any(|mark| cluster_marks.contains(&mark)) {
            return Err(Absence::OtherCluster);
        }
        (Some(address) != self.advertised())
            .then_some(Proxy { address, data_center, rack, host_id })
            .ok_or(Absence::SameAddress)
    }
}

//! The part of a server's state that the operator's port shows.

use crate::cluster::{Cluster, Services};
use crate::migrate::{Side, Sides};
use crate::net::tls::Expiry;
use crate::observe::StatusTable;
use crate::transforms::RuleListing;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tokio::time::Instant;

/// The log of the process that a server runs in.
pub(crate) trait Log: Send + Sync {
    /// Replaces the filter with these directives, whatever the file and `RUST_LOG` say.
    fn set_filter(&self, directives: &str) -> anyhow::Result<()>;

    fn dropped_lines(&self) -> usize;
}

pub(crate) struct Overview {
    pub(super) log: Arc<dyn Log>,
    pub(super) services: Services,
    in_force: Mutex<Arc<InForce>>,
    /// When and why the last reload failed, unless one has succeeded since.
    reload_failure: Mutex<Option<(Instant, String)>>,
    is_draining: AtomicBool,
}

/// The configuration that is serving.
#[derive(Default)]
pub(crate) struct InForce {
    pub clusters: Vec<Arc<Cluster>>,
    pub tees: Vec<Arc<Sides>>,
    pub tables: Vec<Arc<StatusTable>>,
    pub rules: Vec<Arc<RuleListing>>,
    /// The type of each transform and sink, after the name of its chain.
    pub entries: Vec<(String, &'static str)>,
    pub expiries: BTreeSet<Expiry>,
    pub since: Option<Instant>,
}

impl Overview {
    pub fn new(services: Services, log: Arc<dyn Log>) -> Self {
        let (in_force, reload_failure, is_draining) = Default::default();
        Self { log, services, in_force, reload_failure, is_draining }
    }

    pub fn put_in_force(&self, configuration: InForce) {
        *self.in_force.lock() = configuration.into();
    }

    pub(super) fn set_reload_failure(&self, cause: Option<String>) {
        *self.reload_failure.lock() = cause.map(|cause| (Instant::now(), cause));
    }

    pub(super) fn reload_failure(&self) -> Option<(Instant, String)> {
        self.reload_failure.lock().clone()
    }

    /// Makes `/readyz` fail from now on.
    pub fn set_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub(super) fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.in_force().clusters.clone()
    }

    pub(super) fn in_force(&self) -> Arc<InForce> {
        self.in_force.lock().clone()
    }

    /// The cluster that answers in place of `cluster`: itself, unless it is behind a Tee whose mirror leads.
    pub(super) fn leader_for(&self, cluster: Arc<Cluster>) -> Arc<Cluster> {
        let tees = &self.in_force().tees;
        let ahead = tees.iter().filter(|tee| tee.cluster(Side::Regular).is_some_and(|it| Arc::ptr_eq(it, &cluster)));
        let mut leading = ahead.filter(|tee| tee.mirror.leader() == Side::Tee);
        leading.find_map(|tee| tee.cluster(Side::Tee).cloned()).unwrap_or(cluster)
    }

    /// The clusters that answer clients. A follower is not among them: losing it must not make the proxy unready.
    pub(super) fn primary_clusters(&self) -> Vec<Arc<Cluster>> {
        let sources = self.services.meters.sources();
        let is_primary = |cluster: &Arc<Cluster>| sources.iter().any(|source| source.name == cluster.chain());
        let (primary, nested): (Vec<_>, Vec<_>) = self.clusters().into_iter().partition(is_primary);
        if primary.is_empty() { nested } else { primary.into_iter().map(|it| self.leader_for(it)).collect() }
    }
}

//! The part of a server's state that the operator's port shows.

use crate::cluster::{Cluster, Services};
use crate::migrate::{Side, Sides};
use crate::observe::StatusTable;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The log of the process that a server runs in.
pub(crate) trait Log: Send + Sync {
    /// Replaces the filter with these directives, whatever the file and `RUST_LOG` say.
    fn set_filter(&self, directives: &str) -> anyhow::Result<()>;

    fn dropped_lines(&self) -> usize;
}

pub(crate) struct Overview {
    pub(super) log: Arc<dyn Log>,
    pub(super) services: Services,
    /// The clusters of the configuration in force.
    clusters: Mutex<Vec<Arc<Cluster>>>,
    tees: Mutex<Vec<Arc<Sides>>>,
    tables: Mutex<Vec<Arc<StatusTable>>>,
    is_draining: AtomicBool,
}

impl Overview {
    pub fn new(services: Services, log: Arc<dyn Log>) -> Self {
        let (clusters, tees, tables, is_draining) = Default::default();
        Self { log, services, clusters, tees, tables, is_draining }
    }

    pub fn set_running(&self, clusters: Vec<Arc<Cluster>>, tees: Vec<Arc<Sides>>, tables: Vec<Arc<StatusTable>>) {
        *self.clusters.lock() = clusters;
        *self.tees.lock() = tees;
        *self.tables.lock() = tables;
    }

    /// Makes `/readyz` fail from now on.
    pub fn set_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub(super) fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.clusters.lock().clone()
    }

    pub(super) fn tees(&self) -> Vec<Arc<Sides>> {
        self.tees.lock().clone()
    }

    pub(super) fn tables(&self) -> Vec<Arc<StatusTable>> {
        self.tables.lock().clone()
    }

    /// The cluster that answers in place of `cluster`: itself, unless it is behind a Tee whose mirror leads.
    pub(super) fn leader_for(&self, cluster: Arc<Cluster>) -> Arc<Cluster> {
        let tees = self.tees.lock();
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

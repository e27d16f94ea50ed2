//! Starts and stops following a cluster, and carries what was learnt of it across a reload or an upgrade.

use super::membership::Membership;
use super::survey::Topology;
use super::{Cluster, ProxyLocation, Scope, Services, Settings, SinkSettings};
use crate::message::Login;

use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::task::AbortHandle;

/// What has been learnt of a cluster and must outlast a reload or an upgrade. It can hold a password.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClusterMemory {
    /// See [`Settings::name`].
    pub(super) name: String,
    pub(super) chain: String,
    /// Whether a node answered just now. Only `probed_memory` finds out.
    pub(super) is_reachable: bool,
    pub(super) shown_name: Option<String>,
    borrowed_login: Option<Login>,
    membership: Option<Membership>,
    /// The data center and rack, if the proxy was left to find them.
    place: Option<(String, String)>,
    /// Where the siblings were, in case their name cannot be looked up now.
    siblings: Vec<SocketAddr>,
}

impl ClusterMemory {
    /// Whether drivers saw another name than the cluster's own.
    pub(super) fn is_renamed(&self) -> bool {
        self.shown_name.as_ref() != self.membership.as_ref().map(|membership| &membership.cluster_name)
    }

    /// The index of a node in the proxy's former data center, and rack if possible. `None` if the cluster is another.
    pub(super) fn neighbour_in(&self, topology: &Topology) -> Option<usize> {
        self.membership.as_ref().filter(|it| it.is_same_cluster(&topology.membership()))?;
        let (data_center, rack) = self.place.as_ref()?;
        let neighbours = topology.node_rows.iter().enumerate().filter(|(_, it)| it.data_center == *data_center);
        neighbours.min_by_key(|(_, it)| it.rack != *rack).map(|(index, _)| index)
    }
}

/// Keeps a cluster's background tasks running until it is dropped.
pub(crate) struct RunningCluster {
    pub cluster: Arc<Cluster>,
    following: AbortHandle,
}

impl RunningCluster {
    /// Must be called on the control thread. `memories` come from the clusters followed before a reload or an upgrade.
    pub fn start(settings: SinkSettings, services: Services, memories: &[ClusterMemory]) -> Arc<Self> {
        let cluster = Cluster::new(settings, services);
        memories.iter().for_each(|memory| cluster.inherit(memory));
        Arc::new(Self { following: tokio::task::spawn_local(cluster.clone().follow()).abort_handle(), cluster })
    }

    pub fn has_settings(&self, settings: &Settings) -> bool {
        self.cluster.settings == *settings
    }
}

impl Drop for RunningCluster {
    fn drop(&mut self) {
        self.following.abort();
    }
}

impl Cluster {
    pub fn name(&self) -> String {
        self.settings.name()
    }

    fn finds_own_place(&self) -> bool {
        matches!(self.settings.scope, Scope::Cluster { location: ProxyLocation::Discovered { .. }, .. })
    }

    pub fn memory(&self) -> ClusterMemory {
        let (shown_name, state) = (self.shown_name(), self.state.borrow());
        let place = || {
            let snapshot = state.snapshot.as_ref().filter(|_| self.finds_own_place())?;
            let neighbour =
                snapshot.report(*snapshot.eligible.rack.iter().chain(&snapshot.eligible.data_center).next()?);
            neighbour.data_center.zip(neighbour.rack)
        };
        ClusterMemory {
            name: self.name(),
            chain: self.chain(),
            is_reachable: false,
            shown_name,
            borrowed_login: self.borrowed_login.borrow().clone(),
            membership: state.membership.clone(),
            place: place().or_else(|| state.predecessor.as_ref()?.place.clone()),
            siblings: self.siblings.probed_addresses(),
        }
    }

    pub async fn probed_memory(&self) -> ClusterMemory {
        let probe = async || match self.current_snapshot() {
            Some(_) => self.is_reachable().await,
            None => self.any_answers(&self.settings.resolve_contact_points().await.0).await,
        };
        // On a busy machine one probe can be late.
        let is_reachable = probe().await || probe().await;
        ClusterMemory { is_reachable, ..self.memory() }
    }

    fn inherit(&self, memory: &ClusterMemory) {
        if memory.name == self.name() {
            self.siblings.inherit(&memory.siblings);
            self.borrow_login_if_needed(memory.borrowed_login.as_ref());
            self.state.modify(|it| it.membership = memory.membership.clone().or(it.membership.take()));
        }
        if self.finds_own_place() && memory.place.is_some() {
            self.state.modify(|state| state.predecessor = Some(memory.clone()));
        }
    }
}

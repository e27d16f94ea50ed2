//! A Tee as one configuration has it: its mirror, its port, and the cluster that each side ends in.

use super::mirror::Mirror;
use super::port::SwitchPort;
use super::side::Side;
use crate::cluster::{Cluster, RunningCluster, Snapshot};
use std::num::NonZeroU16;
use std::sync::{Arc, OnceLock};

pub(crate) struct Sides {
    pub mirror: Arc<Mirror>,
    /// The side that leads according to the file.
    pub configured: Side,
    pub port: Option<Arc<SwitchPort>>,
    /// Each is set once its sink has been built, which for the regular chain is after the Tee.
    clusters: [OnceLock<Arc<RunningCluster>>; 2],
}

impl Sides {
    pub fn new(mirror: Arc<Mirror>, configured: Side, port: Option<Arc<SwitchPort>>) -> Arc<Self> {
        Arc::new(Self { mirror, configured, port, clusters: Default::default() })
    }

    pub fn port_number(&self) -> Option<NonZeroU16> {
        self.port.as_ref().map(|port| port.number)
    }

    pub fn set_cluster(&self, side: Side, cluster: Arc<RunningCluster>) {
        side.of(&self.clusters).get_or_init(|| cluster);
    }

    /// `None` if the side's chain ends in no Cassandra sink.
    pub fn cluster(&self, side: Side) -> Option<&Arc<Cluster>> {
        side.of(&self.clusters).get().map(|running| &running.cluster)
    }

    /// The leader's view of the tables, else the follower's, else one that knows none.
    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        let leader = self.mirror.leader();
        [leader, leader.other()].iter().find_map(|side| self.cluster(*side)?.current_snapshot()).unwrap_or_default()
    }

    /// The old cluster and the new, if each is behind CassandraSinkCluster, as a migration needs.
    pub(super) fn clusters(&self) -> Option<[&Arc<Cluster>; 2]> {
        let [old, new] = Side::BOTH.map(|side| self.cluster(side).filter(|cluster| cluster.proxies().is_some()));
        Some([old?, new?])
    }
}

//! Starts a configuration's clusters and Tees, or reuses those of the configuration before it.

use crate::chain::{ExitHook, Kept};
use crate::cluster::{ClusterMemory, Policy, RunningCluster, Services, SinkSettings};
use crate::migrate::{Mirror, Side, Sides, SwitchPort};
use crate::net::http::Http;
use futures_util::future::join_all;
use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;

/// The clusters that a configuration follows, its Tees, and what its transforms keep.
#[derive(Clone, Default)]
pub(crate) struct Launched {
    pub clusters: Vec<Arc<RunningCluster>>,
    /// One for each cluster. A cluster that is kept from the configuration before has its old one until the commit.
    policies: Vec<Policy>,
    pub tees: Vec<Arc<Sides>>,
    pub kept: Kept,
    pub transforms: Vec<Arc<dyn ExitHook>>,
    /// The type of each transform and sink, after the name of its chain.
    pub entries: Vec<(String, &'static str)>,
}

impl Launched {
    pub fn memories(&self) -> Vec<ClusterMemory> {
        self.clusters.iter().map(|running| running.cluster.memory()).collect()
    }

    pub async fn probed_memories(&self) -> Vec<ClusterMemory> {
        join_all(self.clusters.iter().map(|running| running.cluster.probed_memory())).await
    }

    pub fn apply_policies(&self) {
        self.clusters.iter().zip(&self.policies).for_each(|(running, it)| running.cluster.set_policy(it.clone()));
    }

    /// A Tee stays as it was switched, unless its file or its port has changed and no migration has switched it.
    pub fn apply_result_sources(&self, earlier: &Self) {
        for tee in &self.tees {
            let is_alike = |it: &&Arc<Sides>| (it.configured, it.port_number()) == (tee.configured, tee.port_number());
            let on_same_port = earlier.tees.iter().filter(is_alike).find(|it| it.port.is_some());
            tee.mirror.set_leader(
                tee.mirror.switched_to().or(on_same_port.map(|it| it.mirror.leader())).unwrap_or(tee.configured),
            );
        }
    }

    pub fn follows(&self, cluster: &Arc<RunningCluster>) -> bool {
        self.clusters.iter().any(|running| Arc::ptr_eq(running, cluster))
    }
}

pub(crate) struct Launcher {
    pub services: Services,
    pub http: Http,
    /// The clusters and Tees of the configuration in force, which the new one may reuse.
    pub earlier: Launched,
    /// What is known of the clusters that this process, or the one that it replaces, has followed.
    pub memories: Vec<ClusterMemory>,
    pub launched: Launched,
}

impl Launcher {
    /// Equal sinks share one running cluster. A sink that connects as an earlier one did takes over its connections.
    pub fn sink(&mut self, sink: SinkSettings) -> Arc<RunningCluster> {
        let Launched { clusters, policies, .. } = &self.launched;
        let mut started = clusters.iter().zip(policies);
        if let Some((shared, _)) =
            started.find(|(it, policy)| it.has_settings(&sink.cluster) && **policy == sink.policy)
        {
            return shared.clone();
        }
        let free =
            self.earlier.clusters.iter().filter(|it| it.has_settings(&sink.cluster) && !self.launched.follows(it));
        let kept = free.min_by_key(|running| running.cluster.chain() != sink.policy.chain).cloned();
        self.launched.policies.push(sink.policy.clone());
        let running = kept.unwrap_or_else(|| RunningCluster::start(sink, self.services.clone(), &self.memories));
        self.launched.clusters.push(running.clone());
        running
    }

    /// A Tee that keeps its label keeps its mirror, and so its queue's order and what it has to repair.
    pub fn tee(&mut self, label: &str, configured: Side, port: Option<NonZeroU16>) -> io::Result<Arc<Sides>> {
        let is_free = |it: &&Arc<Sides>| self.launched.tees.iter().all(|taken| !Arc::ptr_eq(&taken.mirror, &it.mirror));
        let earlier = self.earlier.tees.iter().filter(is_free).find(|it| it.mirror.label == label);
        let mirror = earlier.map_or_else(|| Mirror::new(label, configured), |it| it.mirror.clone());
        let kept_port = earlier.and_then(|it| it.port.clone()).filter(|it| Some(it.number) == port);
        let port =
            port.map(|number| kept_port.map_or_else(|| SwitchPort::open(number, mirror.clone(), &self.http), Ok));
        let sides = Sides::new(mirror, configured, port.transpose()?);
        self.launched.tees.push(sides.clone());
        Ok(sides)
    }
}

//! Starts a configuration's clusters and Tee switches, or reuses those of the configuration before it.

use crate::cluster::{ClusterMemory, Policy, RunningCluster, Services, SinkSettings};
use crate::message::SinkFactory;
use crate::migrate::{Side, Switch, UnfinishedWrites};
use crate::net::http::Http;
use futures_util::future::join_all;
use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;

/// The clusters that a configuration follows, and the switches that it serves.
#[derive(Clone, Default)]
pub(crate) struct Launched {
    pub clusters: Vec<Arc<RunningCluster>>,
    /// One for each cluster. A cluster that is kept from the configuration before has its old one until the commit.
    policies: Vec<Policy>,
    pub switches: Vec<Switch>,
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

    pub fn follows(&self, cluster: &Arc<RunningCluster>) -> bool {
        self.clusters.iter().any(|running| Arc::ptr_eq(running, cluster))
    }
}

pub(crate) struct Launcher {
    pub services: Services,
    pub http: Http,
    pub unfinished_writes: UnfinishedWrites,
    /// The clusters and switches of the configuration in force, which the new one may reuse.
    pub earlier: Launched,
    /// What is known of the clusters that this process, or the one that it replaces, has followed.
    pub memories: Vec<ClusterMemory>,
    pub launched: Launched,
}

impl Launcher {
    /// Equal sinks share one running cluster. A sink that connects as an earlier one did takes over its connections.
    pub fn sink(&mut self, sink: SinkSettings) -> SinkFactory {
        let Launched { clusters, policies, .. } = &self.launched;
        let mut started = clusters.iter().zip(policies);
        if let Some((shared, _)) =
            started.find(|(it, policy)| it.has_settings(&sink.cluster) && **policy == sink.policy)
        {
            return shared.clone().into_sink();
        }
        let free =
            self.earlier.clusters.iter().filter(|it| it.has_settings(&sink.cluster) && !self.launched.follows(it));
        let kept = free.min_by_key(|running| running.cluster.chain() != sink.policy.chain).cloned();
        self.launched.policies.push(sink.policy.clone());
        let running = kept.unwrap_or_else(|| RunningCluster::start(sink, self.services.clone(), &self.memories));
        self.launched.clusters.push(running.clone());
        running.into_sink()
    }

    /// A reload that keeps the port and the configured side gets the switch that is running, as it is set now.
    pub fn switch(&mut self, configured: Side, port: NonZeroU16, label: &str) -> io::Result<Switch> {
        let kept = self.earlier.switches.iter().find(|it| it.port() == Some(port) && it.configured() == configured);
        let switch = kept.cloned().map_or_else(|| Switch::serve(configured, port, label, &self.http), Ok)?;
        self.launched.switches.push(switch.clone());
        Ok(switch)
    }
}

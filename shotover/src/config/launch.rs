//! Starts a configuration's clusters and Tee switches, or reuses those of the configuration before it.

use crate::cluster::{ClusterMemory, RunningCluster, Services, Settings};
use crate::message::SinkFactory;
use crate::migrate::{Side, Switch, UnfinishedWrites};
use crate::net::http::Http;
use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;

/// The clusters that a configuration follows, and the switches that it serves.
#[derive(Clone, Default)]
pub(crate) struct Launched {
    pub clusters: Vec<Arc<RunningCluster>>,
    pub switches: Vec<Switch>,
}

impl Launched {
    pub fn memories(&self) -> Vec<ClusterMemory> {
        self.clusters.iter().map(|running| running.cluster.memory()).collect()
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
    /// Sinks with equal settings share one running cluster, which is how a reload keeps its pools.
    pub fn sink(&mut self, settings: Settings) -> SinkFactory {
        let find = |among: &Launched| among.clusters.iter().find(|running| running.has_settings(&settings)).cloned();
        if let Some(shared) = find(&self.launched) {
            return shared.into_sink();
        }
        let kept = find(&self.earlier);
        let running = kept.unwrap_or_else(|| RunningCluster::start(settings, self.services.clone(), &self.memories));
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

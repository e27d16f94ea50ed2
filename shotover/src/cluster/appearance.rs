//! Lets drivers go on seeing the cluster that they first saw, when another has taken its place.
//!
//! The Java driver will not use a node whose cluster name changes, and every driver remembers its data center.

use super::snapshot::ProxyList;
use super::{Cluster, ClusterMemory, SinkSettings, Snapshot};
use shotover_ring::system_tables::Facade;
use std::sync::{Arc, Weak};
use tracing::warn;

#[derive(PartialEq)]
struct Appearance {
    proxies: ProxyList,
    cluster_name: Option<String>,
}

/// The facade that was last built with another appearance than its snapshot's own.
pub(super) struct OtherFacade {
    of: Weak<Snapshot>,
    appearance: Appearance,
    facade: Arc<Facade>,
}

impl Cluster {
    /// The `cluster_name` that this sink's drivers see.
    pub fn shown_name(&self) -> Option<String> {
        let state = self.state.borrow();
        let real = state.membership.as_ref().map(|membership| &membership.cluster_name);
        self.name_in_policy().or_else(|| real.or(state.reported_name.as_ref()).cloned())
    }

    /// Gives the cluster's name, for as long as it cannot be asked.
    pub fn report_name(&self, name: &str) {
        if self.state.borrow().reported_name.as_deref() != Some(name) {
            self.state.modify(|state| state.reported_name = Some(name.into()));
        }
    }

    fn name_in_policy(&self) -> Option<String> {
        let policy = self.policy.lock();
        policy.cluster_name.clone().or_else(|| policy.former_name.clone())
    }

    pub fn warn_of_former_name(&self) {
        let real = self.state.borrow().membership.as_ref().map(|membership| membership.cluster_name.clone());
        if let Some(former) = self.policy.lock().former_name.as_ref().filter(|it| real.is_some_and(|real| real != **it))
        {
            warn!(
                "Drivers still see the former cluster's name. To keep it at a restart, give the sink cluster_name: {former:?}"
            );
        }
    }

    /// This cluster's tables, with the name and the proxies that the drivers of `front` know.
    pub(super) fn facade(&self, snapshot: &Arc<Snapshot>, front: &Cluster) -> Option<Arc<Facade>> {
        // A change of siblings must show at once, and a new snapshot has to wait for a node.
        let siblings = front.siblings.shown();
        if std::ptr::eq(self, front) && self.name_in_policy().is_none() && snapshot.shows(&siblings) {
            return snapshot.facade.clone();
        }
        let (discovery, proxies) = snapshot.origin.as_ref()?;
        let proxies = front.own_proxy().map_or_else(|| proxies.clone(), |own| ProxyList { own, siblings });
        let appearance = Appearance { proxies, cluster_name: front.shown_name() };
        let mut last = self.other_facade.lock();
        last.take_if(|last| last.of.as_ptr() != Arc::as_ptr(snapshot) || last.appearance != appearance);
        let built = last.get_or_insert_with(|| {
            let facade = discovery.facade(&appearance.proxies, appearance.cluster_name.as_deref());
            OtherFacade { of: Arc::downgrade(snapshot), appearance, facade }
        });
        Some(built.facade.clone())
    }
}

impl SinkSettings {
    /// Keeps the name that the source's drivers have seen, if the sink may have another.
    pub fn inherit_name(&mut self, memories: &[ClusterMemory]) {
        let earlier = memories.iter().find(|memory| memory.chain == self.policy.chain);
        let may_differ = |it: &&ClusterMemory| it.name != self.cluster.name() || it.is_renamed();
        self.policy.former_name = earlier
            .filter(may_differ)
            .and_then(|it| it.shown_name.clone())
            .filter(|_| self.policy.cluster_name.is_none());
    }
}

//! What the proxies last said of themselves.

use crate::cluster::Cluster;
use crate::migrate::records::{ANY_TABLE, ProxyRecord};
use crate::migrate::side::Side;
use anyhow::{Result, bail};
use futures_util::future::join_all;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;
use tokio::time::timeout;

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub(in crate::migrate) struct Proxy {
    pub record: ProxyRecord,
    has_lease: bool,
}

impl Proxy {
    pub fn is_live(&self) -> bool {
        self.has_lease && !self.record.has_stopped
    }

    pub fn was_killed(&self) -> bool {
        !self.has_lease && !self.record.has_stopped
    }

    pub fn key_of_death(&self) -> String {
        format!("{} killed", self.record.id)
    }
}

/// Every process that has taken part, by address and then oldest first.
pub(in crate::migrate) struct Proxies(pub Vec<Proxy>);

impl Proxies {
    /// Takes the later of a process's two records. It is alive if either cluster has its lease.
    pub(super) fn of(records: impl Iterator<Item = (ProxyRecord, bool)>) -> Self {
        let mut by_id = BTreeMap::new();
        for (record, has_lease) in records {
            let known = by_id.entry(record.id).or_insert_with(|| Proxy { record: record.clone(), has_lease });
            known.has_lease |= has_lease;
            if record.beat > known.record.beat {
                known.record = record;
            }
        }
        let mut proxies = Vec::from_iter(by_id.into_values());
        proxies.sort_by_key(|proxy| (proxy.record.address, proxy.is_live(), proxy.record.beat));
        Self(proxies)
    }

    pub fn live(&self) -> impl Iterator<Item = &ProxyRecord> {
        self.0.iter().filter(|proxy| proxy.is_live()).map(|proxy| &proxy.record)
    }

    /// The side that leads on every live proxy. `None` if there is none.
    pub fn leader(&self) -> Result<Option<Side>> {
        let Some(first) = self.live().next() else { return Ok(None) };
        if let Some(other) = self.live().find(|other| other.leader != first.leader) {
            bail!(
                "the {} cluster leads on proxy {}, and the {} one on {}",
                first.leader.name(),
                first.address,
                other.leader.name(),
                other.address
            );
        }
        Ok(Some(first.leader))
    }

    pub fn longest_lag(&self) -> u32 {
        self.0.iter().map(|proxy| proxy.record.longest_lag).max().unwrap_or(0)
    }

    /// The events that may have left `table` unequal with no repair to come: each one's key, as a verdict stores it,
    /// and its description.
    pub fn losses(&self, table: &str) -> BTreeMap<String, String> {
        let mut losses = BTreeMap::new();
        for proxy @ Proxy { record: ProxyRecord { id, address, lost, .. }, .. } in &self.0 {
            if proxy.was_killed() {
                losses.insert(proxy.key_of_death(), format!("proxy {address} was killed"));
            }
            if let count @ 1.. = [table, ANY_TABLE].iter().filter_map(|name| lost.get(*name)).sum::<u64>() {
                losses.insert(
                    format!("{id} lost {count}"),
                    format!("proxy {address} has lost writes that it cannot repair"),
                );
            }
        }
        losses
    }

    /// Describes a loss in `table` whose key is not among those `covered`.
    pub fn new_loss(&self, table: &str, covered: &BTreeSet<String>) -> Option<String> {
        self.losses(table).into_iter().find(|(key, _)| !covered.contains(key)).map(|(_, what)| what)
    }

    /// The proxies in `shotover_nodes` that take no part, and are not known to have ended.
    pub async fn absent(&self, old: &Cluster) -> Vec<SocketAddr> {
        let listed = old.proxies().map_or(&[][..], |(_, listed)| listed);
        let unheard = listed.iter().filter(|it| self.live().all(|live| live.host_id != it.host_id));
        let probes = unheard.map(async |listed| {
            let (address, has_taken_part) =
                (listed.address, self.0.iter().any(|it| it.record.host_id == listed.host_id));
            let probe =
                async || timeout(PROBE_TIMEOUT, crate::seam::connect(&address.ip().to_string(), address.port())).await;
            (!has_taken_part || matches!(probe().await, Ok(Ok(_)))).then_some(address)
        });
        join_all(probes).await.into_iter().flatten().collect()
    }
}

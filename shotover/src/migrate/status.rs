//! Where a migration stands, for `migrate status` and the status page.

use super::records::{Control, Handover, TableProgress, ToRepair, Verdict};
use super::side::Side;
use super::state::{Proxies, State, kind};
use anyhow::Result;
use futures_util::future::join4;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

#[derive(Serialize)]
pub(super) struct Status {
    pub phase: &'static str,
    pub proxies: Vec<ProxyStatus>,
    pub tables: Vec<TableStatus>,
}

#[derive(Serialize)]
pub(super) struct ProxyStatus {
    pub address: SocketAddr,
    pub state: &'static str,
    pub leader: &'static str,
    pub unfinished_writes: usize,
}

#[derive(Serialize)]
pub(super) struct TableStatus {
    pub table: String,
    /// From 0 to 1, once a copy has begun.
    pub copied: Option<f64>,
    pub rows: u64,
    pub verified: &'static str,
    pub to_repair: ToRepair,
}

const EQUAL: &str = "equal";

impl Status {
    /// Covers the tables that are `wanted`, and that a command or a repair has dealt with.
    pub async fn read(state: &State, control: &Control, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let store = state.main();
        let (proxies, handovers, progress, verdicts) =
            join4(state.proxies(), state.handovers(), store.values(kind::PROGRESS), store.values(kind::VERDICT)).await;
        // Only the new cluster keeps the progress and the verdicts.
        let (proxies, knows_progress) = (proxies?, progress.is_ok());
        let verdicts = verdicts.unwrap_or_default();
        let mut tables = tables(&proxies, &handovers?, &progress.unwrap_or_default(), &verdicts);
        tables.retain(|it| wanted(&it.table));
        let phase = match control {
            Control { is_paused: true, .. } => "switching",
            Control { leader: Some(Side::Tee), .. } => "switched",
            _ if !knows_progress => "unknown",
            _ if !tables.is_empty() && tables.iter().all(|it| it.verified == EQUAL) => "verified",
            _ if tables.iter().all(|it| it.copied.is_none()) => "mirroring",
            _ if tables.iter().all(|it| it.copied.is_none_or(|share| share >= 1.0)) => "copied",
            _ => "copying",
        };
        Ok(Self { phase, proxies: proxies_to_show(&proxies, &verdicts), tables })
    }
}

fn tables(
    proxies: &Proxies,
    handovers: &BTreeMap<String, Handover>,
    progress: &BTreeMap<String, TableProgress>,
    verdicts: &BTreeMap<String, Verdict>,
) -> Vec<TableStatus> {
    let mut to_repair = BTreeMap::<&String, ToRepair>::new();
    let marked = proxies.live().flat_map(|proxy| &proxy.to_repair).map(|(table, more)| (table, *more));
    let left = handovers.values().map(|Handover { table, tokens, .. }| {
        (table, ToRepair { partitions: tokens.iter().flatten().count(), whole_table: tokens.contains(&None) })
    });
    for (table, more) in marked.chain(left) {
        let total = to_repair.entry(table).or_default();
        total.partitions += more.partitions;
        total.whole_table |= more.whole_table;
    }
    let status = |name: &String| TableStatus {
        table: name.clone(),
        copied: progress.get(name).map(|it| it.copied),
        rows: progress.get(name).map_or(0, |it| it.rows),
        verified: match verdicts.get(name) {
            None => "not yet",
            Some(verdict) if !verdict.is_equal => "unequal",
            Some(verdict) if proxies.new_loss(name, &verdict.covers).is_none() => EQUAL,
            Some(_) => "outdated by a loss",
        },
        to_repair: to_repair.get(name).copied().unwrap_or_default(),
    };
    let names = BTreeSet::from_iter(progress.keys().chain(verdicts.keys()).chain(to_repair.keys().copied()));
    names.into_iter().map(status).collect()
}

/// A process that has ended is shown until another has its address, and a verify has covered its death.
fn proxies_to_show(Proxies(all): &Proxies, verdicts: &BTreeMap<String, Verdict>) -> Vec<ProxyStatus> {
    let is_covered = |key: String| !verdicts.is_empty() && verdicts.values().all(|it| it.covers.contains(&key));
    let is_replaced =
        |index: usize| all.get(index + 1).is_some_and(|next| next.record.address == all[index].record.address);
    let shown = all.iter().enumerate().filter(|(index, it)| {
        it.is_live() || !is_replaced(*index) || it.was_killed() && !is_covered(it.key_of_death())
    });
    let shown = shown.map(|(_, proxy)| ProxyStatus {
        address: proxy.record.address,
        state: match (proxy.is_live(), proxy.was_killed()) {
            (true, _) => "recording",
            (_, true) => "killed",
            _ => "stopped",
        },
        leader: proxy.record.leader.name(),
        unfinished_writes: proxy.record.unfinished_writes,
    });
    shown.collect()
}

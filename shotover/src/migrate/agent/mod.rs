//! A proxy's part in a migration. It obeys the state, reports to it, and repairs what its Tee has recorded.
//!
//! Until the clusters' schemas show that there is a state, it sends them nothing.

mod repair;

use super::clock::unique_micros;
use super::mirror::{Mirror, Phase};
use super::records::{Handover, MAX_HOLD, ProxyRecord};
use super::side::Side;
use super::sides::Sides;
use super::state::{LEASE, NewerFormat, State, kind};
use super::status::Status;
use crate::cluster::Transient;
use crate::seam::random_uuid;
use crate::throttle::warn_throttled;
use anyhow::Result;
use futures_util::future::{join, join_all};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

const POLL_EVERY: Duration = Duration::from_millis(200);
/// Holds come in series, and clients wait through each, so the state is polled this often for a while after one.
const POLL_QUICKLY_EVERY: Duration = Duration::from_millis(30);
const POLL_QUICKLY_FOR: Duration = Duration::from_secs(3);
const REPORT_EVERY: Duration = Duration::from_secs(1);
const LOOK_AROUND_EVERY: Duration = Duration::from_secs(2);
/// At a start, the old cluster's copy of the state is believed only if the new cluster takes this long.
const HEAD_START: Duration = Duration::from_secs(2);
/// A switch that has not ended after this long has lost its command.
const ABANDONED_AFTER: Duration = MAX_HOLD.saturating_mul(2);
const TOKENS_PER_HANDOVER: usize = 5000;

pub(super) struct Agent {
    mirror: Arc<Mirror>,
    state: Rc<State>,
    /// When a cluster last took this proxy's record.
    reported: Cell<Option<Instant>>,
}

/// What the loop that follows one cluster remembers.
#[derive(Default)]
struct Contact {
    sent: Option<(Instant, ProxyRecord)>,
    last_order: Option<Instant>,
    has_failed: bool,
}

impl Agent {
    /// `None` if the Tee's sinks cannot take part in a migration.
    pub fn new(sides: &Sides) -> Option<Self> {
        Some(Self { mirror: sides.mirror.clone(), state: State::new(sides.clusters()?), reported: Cell::new(None) })
    }

    pub async fn run(&self) {
        let new = self.state.client(Side::Tee).cluster();
        let follow_old = async {
            let began = Instant::now();
            while !self.mirror.knows_leader() && new.failure().is_none() && began.elapsed() < HEAD_START {
                sleep(POLL_QUICKLY_EVERY).await;
            }
            self.follow(Side::Regular).await
        };
        let take_part = async {
            self.mirror.phase.wait_for(|phase| matches!(phase, Phase::Recording(_))).await;
            tokio::join!(self.look_around(), repair::run(&self.mirror, &self.state))
        };
        tokio::join!(self.follow(Side::Tee), follow_old, take_part);
    }

    async fn follow(&self, side: Side) {
        let (store, mut contact) = (self.state.store(side), Contact::default());
        loop {
            let changed = store.client.cluster().changed();
            let has_access = Side::BOTH.iter().all(|side| self.state.client(*side).cluster().has_own_access());
            if store.exists() == Some(true) && has_access {
                match self.exchange(side, &mut contact).await {
                    Ok(()) => contact.has_failed = false,
                    // A node lists a new table a moment before it can read it.
                    Err(error) if std::mem::replace(&mut contact.has_failed, true) => self.complain(side, error),
                    Err(_) => {}
                }
                let is_busy = contact.last_order.is_some_and(|at| at.elapsed() < POLL_QUICKLY_FOR);
                sleep(match side {
                    Side::Regular => REPORT_EVERY / 2,
                    Side::Tee if is_busy => POLL_QUICKLY_EVERY,
                    Side::Tee => POLL_EVERY,
                })
                .await;
                continue;
            }
            if store.exists() == Some(true) {
                warn_throttled!(
                    "Tee {:?} cannot take part in the migration: both its sinks need credentials",
                    self.mirror.label
                );
            }
            if store.exists().is_some() || !has_access {
                self.find_no_state();
            }
            contact = Contact::default();
            changed.await;
        }
    }

    fn find_no_state(&self) {
        let is_gone = Side::BOTH.iter().all(|side| self.state.store(*side).exists() == Some(false));
        if *self.mirror.phase.borrow() == Phase::Unknown || is_gone {
            self.mirror.stop_recording();
        }
    }

    fn complain(&self, side: Side, error: anyhow::Error) {
        warn_throttled!(
            "Tee {:?} cannot use the migration's state in the {} cluster: {error:#}",
            self.mirror.label,
            side.name()
        );
        if (error.is::<NewerFormat>() || error.is::<serde_json::Error>()) && !self.mirror.knows_leader() {
            self.mirror.phase.modify(|phase| *phase = Phase::Unreadable(error.to_string()));
        } else if !error.is::<Transient>() {
            self.find_no_state();
        }
    }

    async fn exchange(&self, side: Side, contact: &mut Contact) -> Result<()> {
        let store = self.state.store(side);
        let (Some(mut control), mut holds) = store.orders().await? else {
            self.find_no_state();
            return Ok(());
        };
        if contact.sent.is_none() {
            // Holders wait only for the proxies that they know, so this one is made known before it looks for holds.
            self.report(side, contact).await?;
            let again = store.orders().await?;
            (control, holds) = (again.0.unwrap_or(control), again.1);
        }
        if !holds.is_empty() || control.value.is_paused {
            contact.last_order = Some(Instant::now());
        }
        if side == Side::Tee {
            self.mirror.traffic.lock().set_holds(holds);
        }
        let stored_version = control.value.version;
        self.state.client(Side::Regular).cluster().report_name(&control.value.old_cluster_name);
        self.mirror.adopt(control.value);
        self.report(side, contact).await?;

        let is_abandoned = self.mirror.traffic.lock().paused_for().is_some_and(|time| time > ABANDONED_AFTER);
        match (self.mirror.control(), side) {
            (Some(known), Side::Tee) if is_abandoned => self.state.advance(&known, known.leader, false).await.map(drop),
            (Some(known), Side::Regular) if known.version > stored_version && !known.is_paused => {
                store.put_control(&known).await
            }
            _ => Ok(()),
        }
    }

    /// Stores this proxy's record if it is time to, or somebody is waiting for what has changed in it.
    async fn report(&self, side: Side, contact: &mut Contact) -> Result<()> {
        let now = Instant::now();
        if self.reported.get().is_some_and(|at| now - at > LEASE) {
            self.reported.set(None);
            // The others took this proxy for dead, so it may have written to partitions that they held.
            self.mirror.ledger.lock().lose(None);
        }
        let record = self.record();
        let is_known = |(at, sent): &(Instant, ProxyRecord)| {
            now - *at < REPORT_EVERY
                && (&sent.granted, sent.version, sent.leader) == (&record.granted, record.version, record.leader)
        };
        if !contact.sent.as_ref().is_some_and(is_known) {
            self.state.store(side).put_proxy(&record).await?;
            self.reported.set(Some(now).max(self.reported.get()));
            contact.sent = Some((now, record));
        }
        Ok(())
    }

    fn record(&self) -> ProxyRecord {
        let (mirror, control) = (&self.mirror, self.mirror.control());
        let (own, _) =
            self.state.client(Side::Regular).cluster().proxies().expect("a migration's sinks list their proxies");
        let (traffic, ledger) = (mirror.traffic.lock(), mirror.ledger.lock());
        ProxyRecord {
            id: mirror.id,
            host_id: own.host_id,
            address: own.address,
            beat: unique_micros(),
            leader: mirror.leader(),
            version: control.map(|control| control.version).filter(|_| !traffic.is_pausing(&ledger)),
            granted: traffic.granted(&ledger),
            unfinished_writes: traffic.unfinished_writes(),
            to_repair: ledger.summary(),
            lost: ledger.lost.clone(),
            longest_lag: mirror.longest_lag.load(Relaxed),
            has_stopped: false,
        }
    }

    /// Takes over what stopped proxies left to repair, and keeps the status page and the metrics up to date.
    async fn look_around(&self) {
        let mirror = &self.mirror;
        loop {
            let oldest = mirror.ledger.lock().oldest();
            mirror
                .meters
                .repair_lag
                .set(oldest.map_or(0, |write| mirror.traffic.lock().age_of(write).as_secs() as i64));
            if let Some(control) = mirror.control() {
                let (status, _) = join(
                    Status::read(&self.state, &control, |_| true),
                    join_all(Side::BOTH.map(|side| self.take_over(side))),
                )
                .await;
                *mirror.status.lock() = status.ok().and_then(|status| serde_json::to_value(status).ok());
            }
            sleep(LOOK_AROUND_EVERY).await;
        }
    }

    async fn take_over(&self, side: Side) -> Result<()> {
        let store = self.state.store(side);
        for entry in store.read::<Handover>(kind::HANDOVER).await? {
            self.mirror.take_over(&entry.value);
            store.remove(kind::HANDOVER, &entry.name).await?;
        }
        Ok(())
    }

    /// Leaves the remaining repairs to other proxies. If no cluster takes them, this process will count as killed.
    pub async fn leave(&self) {
        if !self.mirror.is_recording() {
            return;
        }
        let (leader, marks) = (self.mirror.leader(), self.mirror.ledger.lock().marks(..));
        let parts =
            marks.iter().flat_map(|(table, tokens)| tokens.chunks(TOKENS_PER_HANDOVER).map(move |it| (table, it)));
        let handover =
            |(table, tokens): (&String, &[_])| Handover { leader, table: table.clone(), tokens: tokens.into() };
        let handovers = Vec::from_iter(parts.map(|part| (random_uuid().to_string(), handover(part))));
        let (granted, to_repair) = Default::default();
        let record = ProxyRecord { has_stopped: true, unfinished_writes: 0, granted, to_repair, ..self.record() };
        let leave = async |side: Side| {
            for (name, handover) in &handovers {
                self.state.store(side).put(kind::HANDOVER, name, handover).await?;
            }
            self.state.store(side).put_proxy(&record).await
        };
        let outcomes = join_all(Side::BOTH.map(|side| timeout(LEASE, leave(side)))).await;
        match outcomes.iter().any(|outcome| matches!(outcome, Ok(Ok(())))) {
            true if marks.is_empty() => {}
            true => {
                info!("Tee {:?} has left its repairs of {} tables to another proxy", self.mirror.label, marks.len())
            }
            false => warn!(
                "Tee {:?} could not store that it has stopped, so a switch will want a new verify",
                self.mirror.label
            ),
        }
    }
}

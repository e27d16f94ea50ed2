//! What one Tee knows of the difference between its sides. All workers share it, and it outlives a reload.

mod ledger;
mod meters;
mod order;
mod traffic;
mod write;

pub(super) use meters::Loss;
pub(super) use write::{Fate, Write};

use super::records::{Control, Handover};
use super::side::Side;
use crate::cluster::Partition;
use crate::watched::Watched;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

/// How long a request waits, after a start, for the proxy to learn which side leads.
const LEADER_TIMEOUT: Duration = Duration::from_secs(5);

/// What the proxy knows of a migration's state.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Unknown,
    /// There is no state, so losses are only counted.
    Counting,
    Recording(Control),
    /// The state cannot be used, for this reason, and it may name another leader than the file does.
    Unreadable(String),
}

pub(crate) struct Mirror {
    /// Names the Tee in metrics and in the log.
    pub label: String,
    pub(super) id: Uuid,
    tee_leads: AtomicBool,
    pub(super) phase: Watched<Phase>,
    pub(super) order: order::Order,
    pub(super) traffic: Mutex<traffic::Traffic>,
    /// Whoever locks both takes `traffic` first.
    pub(super) ledger: Mutex<ledger::Ledger>,
    pub(super) queued_bytes: AtomicUsize,
    /// Set while the follower is too slow for clients to wait for it.
    pub(super) is_lagging: AtomicBool,
    /// In seconds.
    pub(super) longest_lag: AtomicU32,
    pub(super) meters: meters::Meters,
    /// What the status page shows of the migration.
    pub status: Mutex<Option<serde_json::Value>>,
}

impl Mirror {
    pub fn new(label: &str, leader: Side) -> Arc<Self> {
        Arc::new(Self {
            label: label.into(),
            id: crate::seam::random_uuid(),
            tee_leads: (leader == Side::Tee).into(),
            phase: Watched::default(),
            order: Default::default(),
            traffic: Mutex::default(),
            ledger: Mutex::default(),
            queued_bytes: 0.into(),
            is_lagging: false.into(),
            longest_lag: 0.into(),
            meters: meters::Meters::new(label),
            status: Mutex::default(),
        })
    }

    #[inline]
    pub fn leader(&self) -> Side {
        if self.tee_leads.load(Acquire) { Side::Tee } else { Side::Regular }
    }

    pub fn set_leader(&self, side: Side) {
        let mut ledger = self.ledger.lock();
        if side != self.leader() {
            // A repair would now take from the old leader what only it has.
            ledger.give_up();
            info!("The result source of Tee {:?} is now {}", self.label, side.of(&["regular-chain", "tee-chain"]));
        }
        self.tee_leads.store(side == Side::Tee, Release);
        self.meters.tee_leads.set(side as i64);
    }

    pub(super) fn knows_leader(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Counting | Phase::Recording(_))
    }

    /// Fails with the reason why the leader is not known.
    pub(super) async fn until_leader_is_known(&self) -> Result<(), String> {
        if !self.knows_leader() {
            drop(timeout(LEADER_TIMEOUT, self.phase.wait_for(|phase| *phase != Phase::Unknown)).await);
        }
        match &*self.phase.borrow() {
            Phase::Counting | Phase::Recording(_) => Ok(()),
            Phase::Unknown => Err("neither of the Tee's clusters has answered".into()),
            Phase::Unreadable(why) => Err(why.clone()),
        }
    }

    pub(super) fn is_recording(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Recording(_))
    }

    pub(super) fn control(&self) -> Option<Control> {
        if let Phase::Recording(control) = &*self.phase.borrow() { Some(control.clone()) } else { None }
    }

    /// The side that `migrate switch` last chose.
    pub fn switched_to(&self) -> Option<Side> {
        self.control()?.leader
    }

    /// Puts `control` in force, unless a later one is.
    pub(super) fn adopt(&self, control: Control) {
        if self.control().is_some_and(|known| known.version >= control.version) {
            return;
        }
        control.leader.inspect(|leader| self.set_leader(*leader));
        self.traffic.lock().set_paused(control.is_paused);
        if !matches!(
            self.phase.modify(|phase| std::mem::replace(phase, Phase::Recording(control))),
            Phase::Recording(_)
        ) {
            info!("Tee {:?} takes part in a migration, and will repair what its follower misses", self.label);
        }
    }

    /// There is no state, or there is none any longer. The leader stays as it is.
    pub(super) fn stop_recording(&self) {
        self.phase.modify(|phase| *phase = Phase::Counting);
        let mut traffic = self.traffic.lock();
        traffic.set_holds(Vec::new());
        traffic.set_paused(false);
        *self.ledger.lock() = Default::default();
        *self.status.lock() = None;
    }

    /// The marks count as older than any write of this proxy's own.
    pub(super) fn take_over(&self, Handover { leader, table, tokens }: &Handover) {
        let partition = |token: &Option<i64>| Partition { table: table.clone(), token: *token, ..Partition::default() };
        self.record(&Vec::from_iter(tokens.iter().map(partition)), 0, *leader);
    }

    pub(super) fn note_lag(&self, lag: Duration) {
        self.longest_lag.fetch_max(lag.as_secs() as u32, Relaxed);
    }

    pub(super) async fn until_idle(&self) {
        while self.traffic.lock().unfinished_writes() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Counts every write that is still under way as lost, and returns how many there were.
    pub(super) fn give_up_writes(&self) -> u64 {
        let writes = self.traffic.lock().take_writes();
        writes.iter().for_each(|(number, partitions)| self.record(partitions, *number, self.leader()));
        let count = writes.len() as u64;
        if count > 0 {
            self.count_stopped(count);
            warn!("Tee {:?} lost {count} queued writes: the proxy is stopping", self.label);
        }
        count
    }

    /// Counts writes that this process, or the one that it replaced, had not finished when it ended.
    pub fn count_stopped(&self, count: u64) {
        self.meters.lost_writes[Loss::Stopped as usize].add(count);
    }

    fn record(&self, partitions: &[Partition], write: u64, leader: Side) {
        if !self.is_recording() {
            return;
        }
        let mut ledger = self.ledger.lock();
        for Partition { table, token, .. } in partitions {
            if leader == self.leader() { ledger.mark(table, *token, write) } else { ledger.lose(Some(table)) }
        }
        if partitions.is_empty() {
            ledger.lose(None);
        }
    }
}

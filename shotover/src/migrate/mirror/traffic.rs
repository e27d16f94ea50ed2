//! The writes that are under way, and the holds that make new ones wait.
//!
//! Writes and holds are numbered from one series. A write waits only for holds that came before it, and a hold is
//! granted once the writes that came before it have finished, so neither can starve the other.

use super::ledger::Ledger;
use crate::cluster::Partition;
use crate::migrate::records::{Demand, HoldRecord, MAX_HOLD, Tokens};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

/// What a delayed write waits at.
#[derive(Clone)]
pub(super) struct Gate {
    number: u64,
    pub lapses: Instant,
    /// It has no permits, and is closed to let the writes go.
    lifted: Arc<Semaphore>,
}

impl Gate {
    /// Whether the gate was lifted before `deadline`.
    pub async fn wait_until(&self, deadline: Instant) -> bool {
        timeout_at(deadline, self.lifted.acquire()).await.is_ok()
    }
}

pub(in crate::migrate) struct Traffic {
    began: Instant,
    last_number: u64,
    writes: BTreeMap<u64, Arc<[Partition]>>,
    holds: BTreeMap<Uuid, (HoldRecord, Gate)>,
    pub(super) pause: Option<Gate>,
}

impl Default for Traffic {
    fn default() -> Self {
        Self { began: Instant::now(), last_number: 0, writes: BTreeMap::new(), holds: BTreeMap::new(), pause: None }
    }
}

impl Demand {
    fn delays(&self, partitions: &[Partition]) -> bool {
        let Self::Hold { table, tokens, .. } = self else { return false };
        let is_held = |token| tokens.iter().any(|range| range.contains(&token));
        partitions.iter().any(|it| it.table == *table && it.token.is_none_or(is_held))
    }
}

impl Traffic {
    /// The numbers are microseconds, so that each also tells its age.
    pub fn next_number(&mut self) -> u64 {
        self.last_number = (self.last_number + 1).max(self.began.elapsed().as_micros() as u64);
        self.last_number
    }

    pub fn age_of(&self, number: u64) -> Duration {
        self.began.elapsed().saturating_sub(Duration::from_micros(number))
    }

    fn new_gate(&mut self) -> Gate {
        Gate { number: self.next_number(), lapses: Instant::now() + MAX_HOLD, lifted: Semaphore::new(0).into() }
    }

    /// Returns the write's number, and the holds that it must wait for, each with the time at which it began.
    pub(super) fn begin_write(&mut self, partitions: Arc<[Partition]>) -> (u64, Vec<(Gate, i64)>) {
        let holds = self.holds.values().filter(|(hold, _)| hold.demand.delays(&partitions));
        let (gates, number) = (holds.map(|(hold, gate)| (gate.clone(), hold.began)).collect(), self.next_number());
        self.writes.insert(number, partitions);
        (number, gates)
    }

    pub(super) fn is_under_way(&self, write: u64) -> bool {
        self.writes.contains_key(&write)
    }

    pub(super) fn end_write(&mut self, write: u64) {
        self.writes.remove(&write);
    }

    pub(super) fn take_writes(&mut self) -> BTreeMap<u64, Arc<[Partition]>> {
        std::mem::take(&mut self.writes)
    }

    pub fn unfinished_writes(&self) -> usize {
        self.writes.len()
    }

    /// Lifts the holds that are not among these.
    pub fn set_holds(&mut self, holds: Vec<HoldRecord>) {
        let mut earlier = std::mem::take(&mut self.holds);
        for hold in holds {
            let (id, known) = (hold.id, earlier.remove(&hold.id));
            let entry = known.unwrap_or_else(|| (hold, self.new_gate()));
            self.holds.insert(id, entry);
        }
        earlier.values().for_each(|(_, gate)| gate.lifted.close());
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        match (is_paused, self.pause.take()) {
            (true, gate) => self.pause = gate.or_else(|| Some(self.new_gate())),
            (false, gate) => gate.iter().for_each(|gate| gate.lifted.close()),
        }
    }

    pub fn paused_for(&self) -> Option<Duration> {
        self.pause.as_ref().map(|gate| self.age_of(gate.number))
    }

    /// Whether somebody is waiting for this proxy's repairs.
    pub fn awaits_repairs(&self) -> bool {
        self.pause.is_some() || self.holds.values().any(|(hold, _)| hold.demand == Demand::Settle)
    }

    /// Whether a pause still waits for a write or a repair.
    pub fn is_pausing(&self, ledger: &Ledger) -> bool {
        self.pause.as_ref().is_some_and(|gate| !self.is_met(&Demand::Settle, gate, ledger))
    }

    /// The demands that are met, each with the marks that it asked for.
    pub fn granted(&self, ledger: &Ledger) -> BTreeMap<Uuid, Vec<Tokens>> {
        let met = self.holds.values().filter(|(hold, gate)| self.is_met(&hold.demand, gate, ledger));
        let marked = |demand: &Demand| match demand {
            Demand::Hold { table, tokens, asks_for_marks: true } => ledger.marked_among(table, tokens),
            _ => Vec::new(),
        };
        met.map(|(hold, _)| (hold.id, marked(&hold.demand))).collect()
    }

    fn is_met(&self, demand: &Demand, gate: &Gate, ledger: &Ledger) -> bool {
        let mut earlier = self.writes.range(..gate.number);
        match demand {
            Demand::Drain => earlier.next().is_none(),
            Demand::Settle => earlier.next().is_none() && ledger.oldest().is_none_or(|mark| mark > gate.number),
            Demand::Hold { .. } => !earlier.any(|(_, partitions)| demand.delays(partitions)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_waits_for_earlier_writes_to_its_tokens_and_delays_later_ones() {
        let (mut traffic, mut ledger) = (Traffic::default(), Ledger::default());
        let to = |token| Arc::from([Partition { table: "k.t".into(), token, ..Partition::default() }]);
        let [inside, unknown, outside] = [Some(5), None, Some(50)].map(|token| traffic.begin_write(to(token)).0);
        let demands = [
            Demand::Hold { table: "k.t".into(), tokens: vec![0..=9], asks_for_marks: true },
            Demand::Drain,
            Demand::Settle,
        ];
        let holds = (0..).zip(demands).map(|(id, demand)| HoldRecord { id: Uuid::from_u128(id), began: 0, demand });
        traffic.set_holds(holds.collect());
        let [delayed, free] = [Some(9), Some(10)].map(|token| traffic.begin_write(to(token)).1);
        assert_eq!((delayed.len(), free.len()), (1, 0));

        ledger.mark("k.t", Some(5), inside);
        for (write, granted) in [(inside, 0), (unknown, 1), (outside, 2)] {
            traffic.end_write(write);
            assert_eq!(traffic.granted(&ledger).len(), granted);
        }
        assert_eq!(traffic.granted(&ledger)[&Uuid::nil()], [5..=5]);
        assert_eq!(traffic.granted(&Ledger::default()).len(), 3);
        traffic.set_holds(Vec::new());
        assert!(delayed[0].0.lifted.is_closed());
    }
}

//! Finds each table's most requested partitions in fixed memory, with a Space-Saving sketch.
//!
//! A sketch has a few slots. An unknown partition takes over the slot with the lowest count, and counts
//! on from there, so any partition with more than one slot's share of the requests ends up holding one.

use super::notes::Notes;
use crate::message::StatementRef;
use crate::seam::HashMap;
use smallvec::SmallVec;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const SLOTS: usize = 64;
/// How many tables a thread tracks in one period. Further tables go unseen until the next.
const MAX_TABLES: usize = 128;
const MAX_KEY_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct PartitionSamples {
    keeps_keys: AtomicBool,
    /// Each table's sketch, by a hash of the keyspace and the table.
    tables: Notes<HashMap<u64, Sketch>>,
}

#[derive(Default)]
pub(crate) struct Sketch {
    pub keyspace: String,
    pub table: String,
    pub requests: u64,
    pub slots: Vec<Slot>,
}

pub(crate) struct Slot {
    pub token: i64,
    /// The partition key. It is empty if keys are not kept, or it is longer than `MAX_KEY_BYTES`.
    pub key: SmallVec<[u8; 24]>,
    /// Requests since the partition took the slot, so never more than it really had.
    pub requests: u64,
    inherited: u64,
}

impl Sketch {
    fn record(&mut self, token: i64, key: &[u8], weight: u64) {
        self.requests += weight;
        let newcomer = |inherited| Slot { token, key: key.into(), requests: weight, inherited };
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.token == token) {
            slot.requests += weight;
        } else if self.slots.len() < SLOTS {
            self.slots.reserve_exact(SLOTS - self.slots.len());
            self.slots.push(newcomer(0));
        } else if let Some(lowest) = self.slots.iter_mut().min_by_key(|slot| slot.requests + slot.inherited) {
            *lowest = newcomer(lowest.requests + lowest.inherited);
        }
    }
}

impl PartitionSamples {
    pub(super) fn keep_keys(&self, keep: bool) {
        self.keeps_keys.store(keep, Relaxed);
    }

    pub fn keeps_keys(&self) -> bool {
        self.keeps_keys.load(Relaxed)
    }

    #[cold]
    pub(super) fn record(&self, statement: StatementRef, key: &[u8], token: i64, weight: u64) {
        let (Some(keyspace), Some(table)) = (statement.keyspace(), statement.table()) else { return };
        let mut tables = self.tables.own();
        let name = tables.hasher().hash_one((&keyspace, &table));
        if tables.len() < MAX_TABLES || tables.contains_key(&name) {
            let new_sketch = || Sketch { keyspace: keyspace.into(), table: table.into(), ..Sketch::default() };
            let key = if self.keeps_keys() && key.len() <= MAX_KEY_BYTES { key } else { &[] };
            tables.entry(name).or_insert_with(new_sketch).record(token, key, weight);
        }
    }

    pub(super) fn hand_over(&self) {
        self.tables.hand_over();
    }

    /// Passes `take` the sketches that have been handed over, and empties them.
    pub fn collect(&self, mut take: impl FnMut(&Sketch)) {
        self.tables.collect(|tables| {
            let was_crowded = tables.len() >= MAX_TABLES;
            tables.retain(|_, sketch| {
                let was_used = sketch.requests > 0;
                if was_used {
                    take(sketch);
                }
                sketch.slots.clear();
                sketch.requests = 0;
                was_used && !was_crowded
            });
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_hot_key_stands_out_of_a_million_others() {
        let mut sketch = Sketch::default();
        for token in 1..=1_000_000 {
            sketch.record(if token > 500_000 && token % 10 == 0 { 0 } else { token }, &[], 1);
        }
        sketch.slots.sort_by_key(|slot| std::cmp::Reverse(slot.requests));
        assert_eq!(sketch.slots.capacity(), SLOTS);
        assert_eq!((sketch.slots[0].token, sketch.slots[0].requests), (0, 50_000));
        assert_eq!(sketch.slots[1].requests, 1);
    }
}

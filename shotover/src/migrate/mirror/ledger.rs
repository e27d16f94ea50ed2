//! The partitions that may differ between the two sides, until they have been repaired.

use crate::migrate::records::{ANY_TABLE, RING, ToRepair, Tokens};
use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// Past this many, a table's partitions make way for one mark on the whole table.
const MAX_PARTITIONS: usize = 200_000;
/// How many of a hold's tokens are named as waiting for repair.
const MAX_NAMED: usize = 1000;

/// Each number is that of the oldest write that is the cause.
#[derive(Clone, Copy)]
struct Mark {
    since: u64,
    /// Set if the repair that is under way, if any, began too early to cover everything.
    uncovered: Option<u64>,
}

/// By token, of which `None` is the whole table.
type Marks = BTreeMap<Option<i64>, Mark>;

#[derive(Default)]
pub(in crate::migrate) struct Ledger {
    tables: BTreeMap<String, Marks>,
    pub lost: BTreeMap<String, u64>,
}

impl Ledger {
    pub fn mark(&mut self, table: &str, mut token: Option<i64>, mut write: u64) {
        let is_full = self.tables.values().map(Marks::len).sum::<usize>() >= MAX_PARTITIONS;
        let marks = self.tables.entry(table.into()).or_default();
        if is_full {
            (token, write) = (None, std::mem::take(marks).values().fold(write, |oldest, it| oldest.min(it.since)));
        }
        let mark = marks.entry(token).or_insert(Mark { since: write, uncovered: None });
        *mark = Mark { since: mark.since.min(write), uncovered: Some(mark.uncovered.unwrap_or(write).min(write)) };
    }

    /// Notes a difference that no repair will mend. Without a `table`, it may be in any.
    pub fn lose(&mut self, table: Option<&str>) {
        *self.lost.entry(table.unwrap_or(ANY_TABLE).into()).or_default() += 1;
    }

    /// Turns every mark into a loss.
    pub fn give_up(&mut self) {
        std::mem::take(&mut self.tables).keys().for_each(|table| self.lose(Some(table)));
    }

    /// Each table's marks that are within `range`, of which `None` is the least.
    pub fn marks(&self, range: impl RangeBounds<Option<i64>> + Clone) -> Vec<(String, Vec<Option<i64>>)> {
        let within = |marks: &Marks| marks.range(range.clone()).map(|(token, _)| *token).collect();
        self.tables.iter().map(|(table, marks)| (table.clone(), within(marks))).collect()
    }

    /// Call it before reading either side. A mark that comes later outlasts `end_repair`.
    pub fn begin_repair(&mut self, table: &str, tokens: &[Option<i64>]) {
        let Some(marks) = self.tables.get_mut(table) else { return };
        for token in tokens {
            marks.entry(*token).and_modify(|mark| mark.uncovered = None);
        }
    }

    pub fn end_repair(&mut self, table: &str, tokens: &[Option<i64>]) {
        let Some(marks) = self.tables.get_mut(table) else { return };
        for token in tokens {
            if let Some(since) = marks.remove(token).and_then(|mark| mark.uncovered) {
                marks.insert(*token, Mark { since, uncovered: Some(since) });
            }
        }
        if marks.is_empty() {
            self.tables.remove(table);
        }
    }

    /// The number of the oldest write that has left something to repair.
    pub fn oldest(&self) -> Option<u64> {
        self.tables.values().flat_map(Marks::values).map(|mark| mark.since).min()
    }

    pub fn marked_among(&self, table: &str, ranges: &[Tokens]) -> Vec<Tokens> {
        let Some(marks) = self.tables.get(table) else { return Vec::new() };
        if marks.contains_key(&None) {
            return vec![RING];
        }
        let ranges = ranges.iter().filter(|range| !range.is_empty());
        let marked = ranges.flat_map(|range| marks.range(Some(*range.start())..=Some(*range.end())));
        marked.filter_map(|(token, _)| token.map(|token| token..=token)).take(MAX_NAMED).collect()
    }

    pub fn summary(&self) -> BTreeMap<String, ToRepair> {
        let summarize = |marks: &Marks| {
            let whole_table = marks.contains_key(&None);
            ToRepair { partitions: marks.len() - usize::from(whole_table), whole_table }
        };
        self.tables.iter().map(|(table, marks)| (table.clone(), summarize(marks))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_outlasts_a_repair_that_began_before_it() {
        let (mut ledger, both) = (Ledger::default(), [Some(1), Some(2)]);
        ledger.mark("k.t", Some(1), 10);
        ledger.mark("k.t", Some(2), 11);
        ledger.begin_repair("k.t", &both);
        ledger.mark("k.t", Some(2), 20);
        assert_eq!(ledger.oldest(), Some(10));
        ledger.end_repair("k.t", &both);
        assert_eq!((ledger.oldest(), ledger.marked_among("k.t", &[0..=5])), (Some(20), vec![2..=2]));
    }

    #[test]
    fn too_many_partitions_become_their_table() {
        let mut ledger = Ledger::default();
        (0..=MAX_PARTITIONS as i64).for_each(|token| ledger.mark("k.t", Some(token), 7 + token as u64));
        assert_eq!(ledger.summary()["k.t"], ToRepair { partitions: 0, whole_table: true });
        assert_eq!((ledger.oldest(), ledger.marked_among("k.t", &[-9..=-5])), (Some(7), vec![RING]));
    }
}

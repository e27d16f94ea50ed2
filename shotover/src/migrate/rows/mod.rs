//! Makes part of a table on the follower equal to the leader's, or finds where it is not, beside live writes.
//!
//! The copy, the verify and a proxy's repairs are this one walk. It takes a page at a time, in three stages:
//!
//! 1. Read both sides, and write what the follower lacks, with the leader's write times. That can hurt no live write.
//! 2. Look again at what differed, since most of it was only on its way.
//! 3. Have every proxy hold its writes to what still differs. What is read then is true, and any change is safe.
//!
//! While most rows of a copy need the third stage, as those with lists or counters do, it goes straight there.

mod diff;
mod pace;
mod pair;
mod read;
mod span;
mod tally;
mod visit;
mod write;

pub(super) use pace::Pace;
pub(super) use pair::Pair;
pub(super) use span::{Span, range_of_ring, share_of_ring};
pub(super) use tally::Tally;

use super::catalog::{Form, Table};
use super::records::{Demand, MAX_HOLD, RING, Tokens};
use super::state::Hold;
use anyhow::Result;
use diff::{Kind, Tolerance};
use read::Reader;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use tokio::time::Instant;
use visit::{Counts, Errand, Visit, Visitor};
use write::{Force, Writer};

const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: std::ops::RangeInclusive<usize> = 2..=2000;
const FIRST_PAGE_ROWS: usize = 32;
const MAX_HELD_RANGES: usize = 64;
/// Once this many rows are proven to differ, a verify only counts the rest, and delays no more writes for it.
const MAX_PROVEN: usize = 1000;
/// TTLs are in whole seconds, and the two sides are not read at the same instant.
const TTL_ROUNDING: u32 = 3;
/// Allows for clients whose clocks are behind.
const EARLY_MICROS: i64 = 60_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// What the follower has too many may be left, and a row that it lacked is not read back.
    Copy,
    Verify,
    Repair,
}

pub(super) struct Walker {
    pair: Rc<Pair>,
    visitor: Visitor,
    goal: Goal,
    /// Whether the follower is taken for empty.
    is_blind: bool,
    page_rows: Cell<usize>,
    /// How many rows have been shown to differ under a hold.
    proven: Cell<usize>,
}

impl Walker {
    /// `tell_element_times` is for the leader and the follower.
    pub fn new(pair: Rc<Pair>, table: &Table, tell_element_times: [bool; 2], goal: Goal) -> Self {
        let (table, clients) =
            (Rc::new(table.clone()), [pair.leader, pair.leader.other()].map(|it| pair.state.client(it)));
        let readers = [0, 1].map(|side| Reader::new(clients[side].clone(), table.clone(), tell_element_times[side]));
        // Writing a list or a counter twice does not leave the same data.
        let is_blind = goal == Goal::Copy && !table.has(&Form::List) && !table.has(&Form::Counter);
        let writer = Writer::new(table.clone(), pair.started - EARLY_MICROS);
        let visitor = Visitor { table, readers, writer, follower: clients[1].clone(), pace: pair.pace.clone() };
        let walker = Self { pair, visitor, goal, is_blind, page_rows: Cell::new(0), proven: Cell::new(0) };
        walker.set_page_rows(FIRST_PAGE_ROWS);
        walker
    }

    fn set_page_rows(&self, rows: usize) {
        self.page_rows.set(rows.min(self.pair.pace.max_page_rows()).clamp(*PAGE_ROWS.start(), *PAGE_ROWS.end()));
    }

    /// Guesses how many rows the leader has, from how much of the ring its first few take up.
    pub async fn estimate_rows(&self) -> Result<u64> {
        let reader = &self.visitor.readers[0];
        let mut rows = 4 * FIRST_PAGE_ROWS;
        let sample = async || {
            rows = (rows / 2).max(2);
            reader.read(&Span::Partitions(RING), rows, false).await
        };
        let page = self.pair.retrying(sample).await?;
        let fields = reader.fields(&page)?;
        let keys = reader.keys(&page, &fields);
        let last = keys.rows.last().filter(|_| keys.has_more).map_or(i64::MAX, |row| span::token_of(row));
        Ok((keys.rows.len() as f64 / share_of_ring(i64::MIN..=last)) as u64)
    }

    /// Walks the spans, which are in order. After each step it reports what it found, and the next token if any is left.
    pub async fn walk(&self, mut spans: Vec<Span>, mut report: impl FnMut(Tally, Option<i64>)) -> Result<()> {
        spans.reverse();
        // Known while a copy finds that most rows need a hold.
        let mut tokens_per_row = None;
        while let Some(next) = spans.last().cloned() {
            let began = Instant::now();
            let step = async || {
                let page_rows = self.page_rows.get();
                let outcome = if let (Span::Partitions(tokens), Some(each)) = (&next, tokens_per_row) {
                    let visit = Visit::unseen(tokens, u64::saturating_mul(each, page_rows as u64));
                    self.finish(visit, page_rows).await.map(|done| (1, done))
                } else {
                    // Spans of whole partitions are taken several at a time, so that they can share a hold.
                    let is_whole = |span: &&Span| matches!(span, Span::Partitions(_));
                    let most = (page_rows / 16).clamp(1, MAX_HELD_RANGES);
                    let count = spans.iter().rev().take(most).take_while(is_whole).count().max(1);
                    let taken = Vec::from_iter(spans.iter().rev().take(count).cloned());
                    self.step(&taken, page_rows).await.map(|done| (count, done))
                };
                outcome.inspect_err(|_| self.set_page_rows(self.page_rows.get() / 4))
            };
            let (count, (tally, Visit { mut rest, counts, .. })) = self.pair.retrying(step).await?;
            spans.truncate(spans.len() - count);
            rest.sort_by_key(Span::first_token);
            spans.extend(rest.into_iter().rev());
            if tally.rewritten > 0 {
                self.pair.note_lag(began.elapsed().as_secs() as u32);
            }
            let next_token = spans.last().map(Span::first_token);
            tokens_per_row = next_token
                .filter(|_| self.goal == Goal::Copy && 2 * counts.to_hold > counts.rows)
                .and_then(|token| token.abs_diff(next.first_token()).checked_div(counts.rows))
                .filter(|each| *each > 0);
            report(tally, next_token);
            self.pair.pace.rest(counts.rows, began.elapsed()).await;
        }
        Ok(())
    }

    fn errand(&self, page_rows: usize) -> Errand<'static> {
        let seconds = (self.pair.longest_lag.get() + TTL_ROUNDING) as i32;
        // The later times that were accepted on a follower are the leader's after a switch.
        let is_earlier_allowed = self.goal == Goal::Verify && self.pair.has_switched;
        let tolerance = Tolerance { expiry: seconds, missing: seconds, is_earlier_allowed };
        Errand { page_rows, is_blind: self.is_blind, only: None, tolerance, fix: None, hold: None }
    }

    /// Deals with a page of each span.
    async fn step(&self, spans: &[Span], page_rows: usize) -> Result<(Tally, Visit)> {
        let mut errand = self.errand(page_rows);
        if self.goal != Goal::Verify {
            (errand.fix, errand.tolerance.missing) = (Some(Force::Unheld), 0);
        }
        self.finish(self.visitor.visit_all(spans, errand).await?, page_rows).await
    }

    /// The second and third stages.
    async fn finish(&self, mut visit: Visit, page_rows: usize) -> Result<(Tally, Visit)> {
        let (writes, mut tally, mut next_page_rows) = (self.goal != Goal::Verify, Tally::default(), 2 * page_rows);
        let only_counts = !writes && self.proven.get() >= MAX_PROVEN;
        if (only_counts || !visit.needs_hold) && !visit.doubtful.is_empty() {
            let suspects = ranges_of(&visit.suspects);
            // A later look has room for rows that have come since.
            self.revisit(&mut visit, Errand { only: Some(&suspects), ..self.errand(2 * page_rows) }).await?;
        }
        if only_counts {
            visit.differences.iter().for_each(|(_, kind)| tally.note(*kind, 1, None));
        } else if !visit.doubtful.is_empty() {
            let suspects = visit.unseen.take().map_or_else(|| ranges_of(&visit.suspects), |tokens| vec![tokens]);
            let work = async |hold: &Hold| {
                let granted = Instant::now();
                self.pair.note_lag(hold.longest_lag);
                self.under_hold(hold, &mut visit, Errand { only: Some(&suspects), ..self.errand(2 * page_rows) })
                    .await?;
                Ok(granted.elapsed())
            };
            let table = self.visitor.table.name();
            let demand = Demand::Hold { table, tokens: suspects.clone(), asks_for_marks: !writes };
            if self.pair.holder.hold(demand, work).await? > MAX_HOLD / 3 {
                next_page_rows = next_page_rows.min(FIRST_PAGE_ROWS.max(page_rows * 2 / 3));
            }
            visit.differences.iter().for_each(|(token, kind)| tally.note(*kind, 1, [*token]));
            self.proven.update(|proven| proven + visit.differences.len());
        }
        let Counts { rows, differing, row_bytes, .. } = visit.counts;
        self.set_page_rows(next_page_rows.min(PAGE_BYTES / row_bytes.max(1)));
        (tally.rows, tally.rewritten) = (rows, if writes { differing } else { 0 });
        Ok((tally, visit))
    }

    /// Leaves in `visit` the differences that are real and remain.
    async fn under_hold(&self, hold: &Hold, visit: &mut Visit, errand: Errand<'_>) -> Result<()> {
        let errand = Errand { hold: Some(hold), ..errand };
        if self.goal == Goal::Verify {
            self.revisit(visit, errand).await?;
            // The verify ends by waiting for those repairs.
            visit.differences.retain(|(token, _)| !hold.waiting_for_repair.iter().any(|it| it.contains(token)));
            return Ok(());
        }
        for fix in [Some(Force::Held(hold.began)), Some(Force::Overriding(hold.began)), None] {
            self.revisit(visit, Errand { fix, ..errand }).await?;
            if self.goal == Goal::Copy && visit.differences.iter().all(|(_, kind)| *kind == Kind::Missing) {
                visit.differences.clear();
            }
            if visit.differences.is_empty() {
                break;
            }
        }
        Ok(())
    }

    async fn revisit(&self, visit: &mut Visit, errand: Errand<'_>) -> Result<()> {
        let again = self.visitor.visit_all(&visit.doubtful, errand).await?;
        let earlier = std::mem::replace(visit, again);
        visit.rest.extend(earlier.rest);
        // The counts are those of the first look.
        if earlier.counts != Counts::default() {
            visit.counts = earlier.counts;
        }
        Ok(())
    }
}

/// Covers the tokens with few enough ranges, by closing the narrowest gaps between them.
fn ranges_of(tokens: &[i64]) -> Vec<Tokens> {
    let tokens = Vec::from_iter(BTreeSet::from_iter(tokens.iter().copied()));
    let mut gaps = Vec::from_iter(tokens.windows(2).map(|pair| pair[0].abs_diff(pair[1])));
    gaps.sort_unstable();
    let widest_closed = gaps.iter().rev().nth(MAX_HELD_RANGES - 1).copied().unwrap_or(0);
    tokens.chunk_by(|a, b| a.abs_diff(*b) <= widest_closed).map(|run| run[0]..=run[run.len() - 1]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_takes_single_tokens_while_it_can_and_never_spans_a_wide_gap() {
        assert_eq!(ranges_of(&[9, 1, 9, 2]), [1..=1, 2..=2, 9..=9]);
        assert_eq!(ranges_of(&Vec::from_iter((0..100).chain(5000..5100))), [0..=99, 5000..=5099]);
    }
}

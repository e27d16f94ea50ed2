//! Repairs the partitions that a Tee has marked, in rounds.

use crate::cluster::Transient;
use crate::migrate::catalog::{Comparison, Scope, Severity};
use crate::migrate::mirror::Mirror;
use crate::migrate::records::{Control, RING};
use crate::migrate::rows::{Goal, Pace, Pair, Span, Tally, Walker};
use crate::migrate::side::Side;
use crate::migrate::state::State;
use crate::seam::HashMap;
use crate::throttle::warn_throttled;
use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A partition that is written again and again is repaired once a round.
const ROUND_EVERY: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(20);
const TOKENS_PER_WALK: usize = 256;
/// A node scans about this many rows in the time that it takes to look one partition up.
const ROWS_PER_LOOKUP: u64 = 16;
/// How many walks run at once, if there is that much to repair.
const WALKS: usize = 4;

pub(super) async fn run(mirror: &Mirror, state: &Rc<State>) {
    // A whole table can take hours, and must not keep single partitions waiting.
    tokio::join!(rounds(mirror, state, None..=None), rounds(mirror, state, Some(i64::MIN)..=Some(i64::MAX)));
}

async fn rounds(mirror: &Mirror, state: &Rc<State>, which: RangeInclusive<Option<i64>>) {
    let mut kept = None::<Repairer>;
    loop {
        let began = Instant::now();
        sleep(CHECK_EVERY).await;
        while began.elapsed() < ROUND_EVERY && !mirror.traffic.lock().awaits_repairs() {
            sleep(CHECK_EVERY).await;
        }
        let (Some(control), leader, marks) =
            (mirror.control(), mirror.leader(), mirror.ledger.lock().marks(which.clone()))
        else {
            continue;
        };
        kept.take_if(|it| (it.pair.leader, it.generations) != (leader, generations(state)));
        let repairer = kept.get_or_insert_with(|| Repairer::new(state, &control, leader));
        for (table, tokens) in marks {
            if let Err(error) = repairer.repair_all(mirror, &table, &tokens).await {
                warn_throttled!("Tee {:?} cannot repair {table:?} yet: {error:#}", mirror.label);
                sleep(ROUND_EVERY).await;
            }
        }
    }
}

fn generations(state: &State) -> [u64; 2] {
    Side::BOTH.map(|side| state.client(side).cluster().generation())
}

/// It lasts until the leader, a schema or a ring changes.
struct Repairer {
    pair: Rc<Pair>,
    generations: [u64; 2],
    /// `None` for a table that is not one to migrate, or no longer exists.
    walkers: HashMap<String, Option<Rc<Walker>>>,
}

impl Repairer {
    fn new(state: &Rc<State>, control: &Control, leader: Side) -> Self {
        let pair = Pair::new(state.clone(), control, leader, Pace::new(None));
        Self { pair, generations: generations(state), walkers: HashMap::default() }
    }

    async fn repair_all(&mut self, mirror: &Mirror, table: &str, tokens: &[Option<i64>]) -> Result<()> {
        if tokens.is_empty() {
            return Ok(());
        }
        mirror.ledger.lock().begin_repair(table, tokens);
        let walker = match self.walker(table).await {
            Ok(Some(walker)) => walker,
            other => return self.conclude(mirror, table, tokens, other.map(drop)),
        };
        let max_gap = match tokens.len() > TOKENS_PER_WALK {
            true => (u64::MAX / walker.estimate_rows().await?.max(1)).saturating_mul(ROWS_PER_LOOKUP),
            false => 0,
        };
        let repair = async |tokens| {
            self.conclude(mirror, table, tokens, self.repair(mirror, &walker, spans_over(tokens, max_gap)).await)
        };
        let outcomes: Vec<_> =
            stream::iter(tokens.chunks(TOKENS_PER_WALK)).map(repair).buffer_unordered(WALKS).collect().await;
        outcomes.into_iter().collect()
    }

    /// What cannot be repaired becomes a loss, which stops a switch. It fails only with what may pass.
    fn conclude(&self, mirror: &Mirror, table: &str, tokens: &[Option<i64>], outcome: Result<()>) -> Result<()> {
        if let Err(error) = outcome {
            if error.is::<Transient>() || self.generations != generations(&self.pair.state) {
                return Err(error);
            }
            warn_throttled!("Tee {:?} cannot repair {table:?}, so its clusters may differ: {error:#}", mirror.label);
            mirror.ledger.lock().lose(Some(table));
        }
        mirror.ledger.lock().end_repair(table, tokens);
        Ok(())
    }

    async fn walker(&mut self, table: &str) -> Result<Option<Rc<Walker>>> {
        if !self.walkers.contains_key(table) {
            let schemas = Comparison::of_schemas(&self.pair.state, self.pair.leader, &Scope::of_table(table)).await?;
            schemas.ensure_none(Severity::StopsCopy)?;
            let walker = |table| Walker::new(self.pair.clone(), table, schemas.tell_element_times, Goal::Repair).into();
            self.walkers.insert(table.into(), schemas.tables.first().map(walker));
        }
        Ok(self.walkers[table].clone())
    }

    async fn repair(&self, mirror: &Mirror, walker: &Walker, spans: Vec<Span>) -> Result<()> {
        self.pair.note_lag(mirror.longest_lag.load(Relaxed));
        let mut tally = Tally::default();
        walker.walk(spans, |step, _| tally.add(step)).await?;
        mirror.meters.repaired_rows.add(tally.rewritten);
        mirror.longest_lag.fetch_max(self.pair.longest_lag.get(), Relaxed);
        ensure!(tally.unequal.is_empty(), "{}", tally.differences());
        Ok(())
    }
}

/// Tokens that are at most `max_gap` apart share a span, and the partitions between them are compared too.
fn spans_over(tokens: &[Option<i64>], max_gap: u64) -> Vec<Span> {
    let are_close = |a: &Option<i64>, b: &Option<i64>| a.zip(*b).is_some_and(|(a, b)| a.abs_diff(b) <= max_gap);
    let span = |run: &[Option<i64>]| {
        Span::Partitions(run[0].zip(run[run.len() - 1]).map_or(RING, |(first, last)| first..=last))
    };
    tokens.chunk_by(are_close).map(span).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn close_tokens_share_a_span() {
        let spans = spans_over(&[None, Some(-5), Some(0), Some(5), Some(11)], 5);
        assert_eq!(spans, [RING, -5..=5, 11..=11].map(Span::Partitions));
    }
}

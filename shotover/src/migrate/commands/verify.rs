//! `migrate verify`

use super::progress::{Forecast, TASKS, narrated, range_count};
use super::{Migration, forget_verdict};
use crate::migrate::catalog::Table;
use crate::migrate::records::{TableProgress, Verdict};
use crate::migrate::rows::{Goal, Pair, Span, Tally, Walker, range_of_ring, share_of_ring};
use crate::migrate::state::{DRAIN_TIMEOUT, kind};
use crate::report::{plural, say};
use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::cell::{Cell, RefCell};
use std::num::NonZeroU32;

impl Migration {
    pub async fn verify(&self, rate: Option<NonZeroU32>, repairs: bool) -> Result<()> {
        let (pair, schemas) = self.begin(rate).await?;
        let settle = async || {
            // Each try also waits for the writes since the last, so it gets longer.
            let mut limit = DRAIN_TIMEOUT / 2;
            let settling = pair.retrying(async || {
                limit *= 2;
                pair.holder.settle(limit).await
            });
            narrated(&pair, settling, async || {}).await.context("writes are still waiting for the follower")
        };
        let record = async |table: &Table, is_equal, covers| {
            let verdict = Verdict { is_equal, table_id: table.id, at: crate::seam::system_time().as_second(), covers };
            pair.retrying(async || self.state.main().put(kind::VERDICT, &table.name(), &verdict).await).await
        };
        let before = settle().await?;
        let copies = self.state.main().values::<TableProgress>(kind::PROGRESS).await?;
        pair.note_lag(copies.values().map(|it| it.longest_lag).fold(before.longest_lag(), u32::max));

        let (mut equal, mut unequal) = (Vec::new(), Vec::new());
        for table in &schemas.tables {
            let (name, goal) = (table.name(), if repairs { Goal::Repair } else { Goal::Verify });
            if repairs {
                forget_verdict(&pair, &name).await?;
            }
            let tally =
                compare(&pair, &name, Walker::new(pair.clone(), table, schemas.tell_element_times, goal)).await?;
            let rewritten = if repairs { format!(", {} rewritten", tally.rewritten) } else { String::new() };
            if tally.unequal.is_empty() {
                say(format_args!("equal    {name}: {}{rewritten}", plural(tally.rows, "row")));
                equal.push(table);
            } else {
                say(format_args!(
                    "UNEQUAL  {name}: {}{rewritten}; on the {} cluster, {}",
                    plural(tally.rows, "row"),
                    pair.leader.other().name(),
                    tally.differences()
                ));
                record(table, false, Default::default()).await?;
                unequal.push(name);
            }
        }
        // Differences in partitions that a proxy had marked were passed over.
        let after = settle().await?;
        let covered = |table: &Table| before.losses(&table.name()).into_keys().collect();
        for table in &equal {
            record(table, true, covered(table)).await?;
        }
        let advice = if repairs { "" } else { ". `migrate verify --repair` makes them equal" };
        ensure!(unequal.is_empty(), "the clusters differ in {}{advice}", unequal.join(", "));
        if let Some(loss) = equal.iter().find_map(|table| after.new_loss(&table.name(), &covered(table))) {
            bail!("meanwhile, {loss}. Verify again");
        }
        say("The clusters are equal.");
        Ok(())
    }
}

async fn compare(pair: &Pair, name: &str, walker: Walker) -> Result<Tally> {
    let count = range_count(walker.estimate_rows().await?);
    let (tally, done, forecast) = (RefCell::new(Tally::default()), Cell::new(0.0), Forecast::new(0.0));
    let walk = async |number| {
        let tokens = range_of_ring(number, count);
        let (end, mut left) = (*tokens.end(), share_of_ring(tokens.clone()));
        let report = |step, next: Option<i64>| {
            let earlier = std::mem::replace(&mut left, next.map_or(0.0, |next| share_of_ring(next..=end)));
            done.update(|done| done + earlier - left);
            tally.borrow_mut().add(step);
        };
        walker.walk(vec![Span::Partitions(tokens)], report).await
    };
    let report = async || {
        let (percent, rows) = ((100.0 * done.get()).floor(), tally.borrow().rows);
        say(format_args!("{name}: {percent}%, {rows} rows compared; {}", forecast.time_left(done.get())));
    };
    narrated(pair, stream::iter(0..count).map(walk).buffer_unordered(TASKS).try_collect::<()>(), report).await?;
    Ok(tally.take())
}

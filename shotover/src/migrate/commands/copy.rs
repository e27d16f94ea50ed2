//! `migrate copy`. Copiers share a table's ranges through leases. Two on one range would waste work, and do no harm.

use super::progress::{Forecast, TASKS, narrated, range_count};
use super::{Migration, forget_verdict};
use crate::migrate::catalog::{Severity, Table};
use crate::migrate::records::{CopyPlan, RangeProgress, TableProgress};
use crate::migrate::rows::{Goal, Pair, Span, Tally, Walker, range_of_ring, share_of_ring};
use crate::migrate::state::{LEASE, kind};
use crate::report::{Report, plural, say};
use crate::seam::random_uuid;
use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::cell::{Cell, RefCell};
use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const SAVE_EVERY: Duration = Duration::from_secs(1);

struct TableCopy {
    pair: Rc<Pair>,
    name: String,
    plan: CopyPlan,
    walker: Walker,
    owner: String,
    /// What this process has done.
    tally: RefCell<Tally>,
}

impl Migration {
    pub async fn copy(&self, rate: Option<NonZeroU32>, restarts: bool) -> Result<()> {
        let (pair, schemas) = self.begin(rate).await?;
        for finding in schemas.findings.iter().filter(|finding| finding.severity == Severity::Warning) {
            Report::default().warning(&finding.what, &finding.advice);
        }
        let (mut copies, mut shares) = (Vec::new(), Vec::new());
        for table in &schemas.tables {
            let walker = Walker::new(pair.clone(), table, schemas.tell_element_times, Goal::Copy);
            let (plan, owner) = (plan(&pair, table, &walker, restarts).await?, random_uuid().to_string());
            let copy =
                TableCopy { pair: pair.clone(), name: table.name(), plan, walker, owner, tally: RefCell::default() };
            shares.push(Cell::new(pair.retrying(async || copy.sum_up().await).await?.copied));
            copies.push(copy);
        }
        let weights = Vec::from_iter(copies.iter().map(|copy| copy.plan.estimated_rows.max(1) as f64));
        let done = || {
            shares.iter().zip(&weights).map(|(share, weight)| share.get() * weight).sum::<f64>()
                / weights.iter().sum::<f64>()
        };
        let forecast = Forecast::new(done());
        for (copy @ TableCopy { name, .. }, share) in copies.iter().zip(&shares) {
            if share.get() >= 1.0 {
                say(format_args!("{name}: already copied. --restart would copy it again"));
                continue;
            }
            forget_verdict(&pair, name).await?;
            let began = Instant::now();
            let report = async || {
                let Ok(TableProgress { copied, rows, .. }) = copy.sum_up().await else { return };
                share.set(copied);
                let (percent, rate) =
                    ((100.0 * copied).floor(), copy.tally.borrow().rows as f64 / began.elapsed().as_secs_f64());
                let remark = if pair.pace.is_backing_off() { ", backing off" } else { "" };
                say(format_args!(
                    "{name}: {percent}%, {rows} rows, {rate:.0} a second{remark}; {}",
                    forecast.time_left(done())
                ));
            };
            narrated(&pair, copy.run(), report).await?;
            let (total, own) = (pair.retrying(async || copy.sum_up().await).await?, copy.tally.take());
            share.set(1.0);
            say(format_args!("{name}: copied {}, {} by this process", plural(total.rows, "row"), own.rows));
            ensure!(own.unequal.is_empty(), "some rows of {name} cannot be made equal: {}", own.differences());
        }
        say("The copy is complete. Next, run `migrate verify`.");
        Ok(())
    }
}

async fn plan(pair: &Pair, table: &Table, walker: &Walker, restarts: bool) -> Result<CopyPlan> {
    let (store, name, id) = (pair.state.main(), table.name(), random_uuid());
    loop {
        let stored = pair.retrying(async || store.get::<CopyPlan>(kind::PLAN, &name).await).await?;
        if let Some(plan) =
            stored.as_ref().map(|it| &it.value).filter(|it| it.table_id == table.id && (!restarts || it.id == id))
        {
            return Ok(plan.clone());
        }
        let estimated_rows = walker.estimate_rows().await?;
        let plan = CopyPlan { id, table_id: table.id, ranges: range_count(estimated_rows), estimated_rows };
        pair.retrying(async || store.replace(kind::PLAN, &name, stored.as_ref(), &plan).await).await?;
    }
}

impl TableCopy {
    fn ranges_kind(&self) -> String {
        format!("ranges {}", self.plan.id)
    }

    fn untouched(&self, number: u32) -> RangeProgress {
        RangeProgress { next_token: Some(*range_of_ring(number, self.plan.ranges).start()), ..RangeProgress::default() }
    }

    /// Of every range, by its number.
    async fn progress(&self) -> Result<Vec<RangeProgress>> {
        let mut all = Vec::from_iter((0..self.plan.ranges).map(|number| self.untouched(number)));
        for entry in self.pair.state.main().read(&self.ranges_kind()).await? {
            if let Some(range) = entry.name.parse().ok().and_then(|number: usize| all.get_mut(number)) {
                *range = entry.value;
            }
        }
        Ok(all)
    }

    /// Adds up all copiers' progress, and stores the sum for `migrate status`.
    async fn sum_up(&self) -> Result<TableProgress> {
        let ranges = self.progress().await?;
        let left = |(number, range): (u32, &RangeProgress)| {
            Some(share_of_ring(range.next_token?..=*range_of_ring(number, self.plan.ranges).end()))
        };
        let left = (0..).zip(&ranges).filter_map(left).reduce(|a, b| a + b);
        let sum = TableProgress {
            copied: left.map_or(1.0, |left| (1.0 - left).clamp(0.0, 0.999)),
            rows: ranges.iter().map(|range| range.rows).sum(),
            longest_lag: ranges.iter().map(|range| range.longest_lag).max().unwrap_or(0),
        };
        self.pair.state.main().put(kind::PROGRESS, &self.name, &sum).await.map(|()| sum)
    }

    async fn run(&self) -> Result<()> {
        loop {
            let ranges = self.pair.retrying(async || self.progress().await).await?;
            let mut left =
                Vec::from_iter((0..).zip(ranges).filter(|(_, it)| it.next_token.is_some()).map(|(number, _)| number));
            if left.is_empty() {
                return Ok(());
            }
            fastrand::shuffle(&mut left);
            let copies = stream::iter(left).map(|number| self.copy_range(number)).buffer_unordered(TASKS);
            if !copies.try_fold(false, async |any, was_ours| Ok(any || was_ours)).await? {
                sleep(SAVE_EVERY).await;
            }
        }
    }

    /// Returns `false` if another copier has the range.
    async fn copy_range(&self, number: u32) -> Result<bool> {
        let (pair, store) = (&self.pair, self.pair.state.main());
        let (kind, name, lease) = (self.ranges_kind(), number.to_string(), format!("lease {} {number}", self.plan.id));
        if !pair.retrying(async || store.lease(&lease, &self.owner).await).await? {
            return Ok(false);
        }
        let stored = pair.retrying(async || store.get(&kind, &name).await).await?;
        let progress = Cell::new(stored.map_or(self.untouched(number), |entry| entry.value));
        let spans = progress
            .get()
            .next_token
            .map(|next| Span::Partitions(next..=*range_of_ring(number, self.plan.ranges).end()));
        let walking = self.walker.walk(Vec::from_iter(spans), |step, next_token| {
            progress.update(|it| RangeProgress {
                next_token,
                rows: it.rows + step.rows,
                longest_lag: it.longest_lag.max(pair.longest_lag.get()),
            });
            self.tally.borrow_mut().add(step);
        });
        let saving = async {
            let mut renewed = Instant::now();
            loop {
                sleep(SAVE_EVERY).await;
                if renewed.elapsed() > LEASE / 4 {
                    match store.lease(&lease, &self.owner).await {
                        Ok(true) => renewed = Instant::now(),
                        Ok(false) => return,
                        Err(_) => continue,
                    }
                }
                drop(store.put(&kind, &name, &progress.get()).await);
            }
        };
        tokio::select! {
            biased;
            outcome = walking => outcome?,
            () = saving => return Ok(false),
        }
        pair.retrying(async || store.put(&kind, &name, &progress.get()).await).await.map(|()| true)
    }
}

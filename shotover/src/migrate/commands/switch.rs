//! `migrate switch`
//!
//! Every proxy holds its writes and finishes those it has; the leader changes; and only when every proxy has seen that
//! do the writes go on. Each step is a conditional write, so if this command dies, a proxy can end the pause instead.

use super::Migration;
use crate::cluster::Transient;
use crate::migrate::catalog::{Comparison, Severity};
use crate::migrate::records::{Control, MAX_HOLD, Verdict};
use crate::migrate::side::Side;
use crate::migrate::state::{DRAIN_TIMEOUT, Holder, LEASE, Proxies, kind};
use crate::report::say;
use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const TRY_FOR: Duration = Duration::from_secs(45);
const POLL_EVERY: Duration = Duration::from_millis(10);
/// A forced switch must outrank the last steps of one that the cluster which is down may have stored.
const FORCED_STEP: i64 = 10;

impl Migration {
    pub async fn switch(&self, target: Side, is_forced: bool) -> Result<()> {
        let control = self.state.control().await?;
        let control =
            control.context("no verify has passed, since there is no migration yet. Begin with `migrate copy`")?;
        if is_forced || self.leader().await? == target {
            self.impose(control, target).await?;
        } else {
            self.ensure_both_answer().context("without both clusters, only --force can switch")?;
            self.switch_safely(target).await?;
        }
        say(format_args!("The {} cluster leads on every proxy.", target.name()));
        if self.scope.is_narrowed() {
            say("It leads for every table, and not only for those that were named.");
        }
        let [old, new] = Side::BOTH.map(|side| self.state.client(side).cluster().shown_name());
        if let Some(name) = old.filter(|old| target == Side::Tee && new.as_ref() != Some(old)) {
            say(format_args!(
                "When you remove the Tee, give the remaining sink the name that drivers know: cluster_name: {name:?}"
            ));
        }
        Ok(())
    }

    async fn switch_safely(&self, target: Side) -> Result<()> {
        let absent = self.state.proxies().await?.absent(self.state.client(Side::Regular).cluster()).await;
        ensure!(absent.is_empty(), "the proxies at {absent:?} take no part in the migration");
        let schemas = self.compare_all(target.other()).await?;
        schemas.ensure_none(Severity::StopsSwitch)?;
        let (verdicts, began) = (self.state.main().values(kind::VERDICT).await?, Instant::now());
        let ensure_verified = |proxies: &Proxies| ensure_verified(&schemas, &verdicts, proxies);
        ensure_verified(&self.state.proxies().await?)?;
        let holder = Holder::new(self.state.clone(), target.other());
        loop {
            match self.try_switch(target, &holder, ensure_verified).await {
                Err(error) if error.is::<Transient>() && began.elapsed() < TRY_FOR => {
                    say(format_args!("Trying again: {error:#}"))
                }
                outcome => return outcome,
            }
            sleep(MAX_HOLD).await;
        }
    }

    async fn try_switch(
        &self,
        target: Side,
        holder: &Holder,
        ensure_verified: impl Fn(&Proxies) -> Result<()>,
    ) -> Result<()> {
        let control = self.state.control().await?.context("the migration's state has gone")?;
        if control.leader == Some(target) && self.leader().await? == target {
            // The last try got that far.
            return self.impose(control, target).await;
        }
        ensure_verified(&*holder.settle(DRAIN_TIMEOUT).await?)?;
        let (began, leader) = (Instant::now(), control.leader.map(|_| target.other()));
        let paused = self.advance(&control, leader, true).await?;
        let drained = async {
            ensure_verified(&self.until_obeyed(&paused, began + MAX_HOLD * 3 / 4).await?)?;
            self.state.ensure_no_handover().await
        };
        if let Err(error) = drained.await {
            return self.advance(&paused, leader, false).await.and(Err(error));
        }
        let switched = self.advance(&paused, Some(target), true).await?;
        // A proxy that is late holds its conditional writes until it has seen the change.
        drop(self.until_obeyed(&switched, began + MAX_HOLD).await);
        let resumed = self.advance(&switched, Some(target), false).await?;
        self.state.store(Side::Regular).put_control(&resumed).await?;
        self.until_obeyed(&resumed, Instant::now() + 2 * LEASE).await.map(drop)
    }

    async fn advance(&self, seen: &Control, leader: Option<Side>, is_paused: bool) -> Result<Control> {
        let next = self.state.advance(seen, leader, is_paused).await?;
        next.ok_or_else(|| Transient("another process has changed the migration's state".into()).into())
    }

    /// Stores the leader in whichever cluster answers, with no pause and no question asked.
    async fn impose(&self, control: Control, target: Side) -> Result<()> {
        let seen = Control { version: control.version + FORCED_STEP, ..control };
        let next = Control { version: seen.version + 1, leader: Some(target), is_paused: false, ..seen.clone() };
        let (in_old, in_new) =
            join(self.state.store(Side::Regular).put_control(&next), self.advance(&seen, next.leader, false)).await;
        in_new.map(drop).or(in_old)?;
        self.until_obeyed(&next, Instant::now() + 2 * LEASE).await.map(drop)
    }

    async fn until_obeyed(&self, control: &Control, deadline: Instant) -> Result<Proxies> {
        loop {
            let proxies = self.state.proxies().await?;
            let late = proxies.live().find(|proxy| proxy.version < Some(control.version)).map(|proxy| proxy.address);
            if Instant::now() >= deadline {
                let who = late.map_or("the state".into(), |address| format!("proxy {address}"));
                bail!(Transient(format!("{who} has not caught up in time")));
            }
            if late.is_none() {
                return Ok(proxies);
            }
            sleep(POLL_EVERY).await;
        }
    }
}

fn ensure_verified(schemas: &Comparison, verdicts: &BTreeMap<String, Verdict>, proxies: &Proxies) -> Result<()> {
    for table in &schemas.tables {
        let name = table.name();
        let Some(verdict) = verdicts.get(&name).filter(|it| it.is_equal && it.table_id == table.id) else {
            bail!("no verify of {name} has passed. Run `migrate verify`");
        };
        if let Some(loss) = proxies.new_loss(&name, &verdict.covers) {
            bail!("since {name} was verified, {loss}. Run `migrate verify --repair`");
        }
    }
    Ok(())
}

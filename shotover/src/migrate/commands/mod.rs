//! The five `migrate` commands.

mod check;
mod copy;
mod progress;
mod status;
mod switch;
mod verify;

use super::catalog::{Comparison, Scope, Severity};
use super::rows::{Pace, Pair};
use super::side::Side;
use super::state::{State, kind};
use crate::cluster::{RunningCluster, Services, SinkSettings};
use crate::prepared::{Cache, CacheLimits};
use crate::report::say;
use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use progress::{REPORT_EVERY, narrated};
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A Tee as the file has it.
pub(crate) struct TeeSinks {
    pub label: String,
    pub configured: Side,
    /// The old cluster's and the new one's.
    pub sinks: [SinkSettings; 2],
}

/// A command's connection to both clusters.
pub(crate) struct Migration {
    state: Rc<State>,
    scope: Scope,
    configured: Side,
    /// Why each cluster cannot be used, if it cannot.
    failures: Vec<String>,
    _running: [Arc<RunningCluster>; 2],
}

impl Migration {
    /// Succeeds if either cluster answers.
    pub async fn connect(TeeSinks { label, configured, sinks }: TeeSinks, scope: Scope) -> Result<Self> {
        let services = Services::new(Cache::new(CacheLimits { statements: 1, bytes: 1 }));
        let running = sinks.map(|sink| RunningCluster::start(sink, services.clone(), &[]));
        let clusters = running.each_ref().map(|running| &running.cluster);
        ensure!(
            clusters.iter().all(|it| it.proxies().is_some()),
            "both sides of Tee {label:?} must end in CassandraSinkCluster with shotover_nodes, since a migration \
             has to know every proxy that may write"
        );
        let mut failures = Vec::new();
        for (side, found) in Side::BOTH.into_iter().zip(join_all(clusters.map(|cluster| cluster.snapshot(None))).await)
        {
            let advice = match side.of(&clusters).has_own_access() {
                true => "",
                false => ". Give its sink a credentials_file, or set SHOTOVER_USERNAME and SHOTOVER_PASSWORD",
            };
            failures.extend(
                found.err().map(|cause| format!("cannot use the {} cluster: {}{advice}", side.name(), cause.why())),
            );
        }
        ensure!(failures.len() < 2, "{}", failures.join("; "));
        ensure!(!clusters[0].is_same_as(clusters[1]), "both sides of Tee {label:?} are the same cluster");
        Ok(Self { state: State::new(clusters), scope, configured, failures, _running: running })
    }

    fn ensure_both_answer(&self) -> Result<()> {
        self.failures.first().map_or(Ok(()), |failure| Err(anyhow::anyhow!("{failure}")))
    }

    /// The side that leads on the proxies, or that would if they ran.
    async fn leader(&self) -> Result<Side> {
        let Some(control) = self.state.control().await? else { return Ok(self.configured) };
        Ok(self.state.proxies().await?.leader()?.or(control.leader).unwrap_or(self.configured))
    }

    async fn compare_schemas(&self, leader: Side) -> Result<Comparison> {
        let comparison = Comparison::of_schemas(&self.state, leader, &self.scope).await?;
        comparison.ensure_covers(&self.scope).map(|()| comparison)
    }

    /// Sets the state up if there is none, and waits until every proxy is recording what its follower misses.
    async fn begin(&self, rate: Option<NonZeroU32>) -> Result<(Rc<Pair>, Comparison)> {
        self.ensure_both_answer()?;
        let leader = self.leader().await?;
        let schemas = self.compare_schemas(leader).await?;
        schemas.ensure_none(Severity::StopsCopy)?;
        ensure!(!schemas.tables.is_empty(), "the {} cluster has no table to migrate", leader.name());
        let control = self.state.set_up().await?;
        let pair = Pair::new(self.state.clone(), &control, leader, Pace::new(rate));
        let mut next_remark = Instant::now() + REPORT_EVERY;
        loop {
            let proxies = narrated(&pair, pair.retrying(async || self.state.proxies().await), async || {}).await?;
            let absent = proxies.absent(self.state.client(Side::Regular).cluster()).await;
            if absent.is_empty() && proxies.live().all(|proxy| proxy.version.is_some()) {
                break;
            }
            if Instant::now() >= next_remark {
                say(format_args!(
                    "Waiting for the proxies at {absent:?}. Each must run with the Tee, and with credentials if the clusters ask for them."
                ));
                next_remark += 5 * REPORT_EVERY;
            }
            sleep(Duration::from_millis(100)).await;
        }
        // A write that began before its proxy was recording could be lost without a mark.
        narrated(&pair, pair.retrying(async || pair.holder.drain().await), async || {})
            .await
            .context("the proxies are behind")?;
        Ok((pair, schemas))
    }
}

/// Call it before writing to the table: if the command is cut short, an earlier verdict may no longer be true.
async fn forget_verdict(pair: &Pair, table: &str) -> Result<()> {
    pair.retrying(async || pair.state.main().remove(kind::VERDICT, table).await).await
}

//! The running proxy, and the command line that starts it.
//!
//! A [`Server`] owns all that is running. The process around it (`process`) adds signals, files and upgrades.
//! The main thread is the control thread: it accepts clients and follows clusters. Workers do the rest.

mod cli;
mod commands;
mod leaving;
mod log_rate;
mod logging;
mod plan;
mod process;
mod run;
mod sources;
mod stop;
mod upgrade;
mod watch;
mod workers;

pub(crate) use plan::Plan;
#[cfg(feature = "internals")]
pub(crate) use run::run_with;
pub use run::{run, run_as_version};

use crate::admin::{self, Admin, InForce, Log, Overview};
use crate::chain::ExitHook;
use crate::cluster::{Cluster, ClusterMemory, Services};
use crate::config::{Config, Launched, Launcher, ProcessLimits};
use crate::message::Budget;
use crate::migrate::Mirrors;
use crate::net::http::{Http, Token};
use crate::net::ports::Ports;
use crate::observe::Limit;
use crate::prepared::{Cache, CacheLimits};
use crate::seam;
use crate::source::{Listener, Source, SourceSettings};
use crate::supervisor::Dead;
use anyhow::{Context, Result, ensure};
use futures_util::future::{FutureExt, join_all, try_join_all};
use plan::SourcePlan;
use sources::Sources;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};
use workers::Workers;

/// How long after an upgrade's deadline the remaining clients may wait for replies before they are cut off.
const LAST_REPLIES_TIMEOUT: Duration = Duration::from_secs(2);
/// How long transforms have for [`Transform::on_exit`](crate::Transform::on_exit).
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The settings that are fixed at start, and that no reload can change.
pub(crate) struct ServerSettings {
    pub workers: usize,
    pub stack_size: usize,
    pub log: Arc<dyn Log>,
}

pub(crate) struct Server {
    services: Services,
    budget: Arc<Budget>,
    ports: Ports,
    http: Http,
    workers: Workers,
    sources: Sources,
    /// The clusters and Tees of the configuration in force.
    launched: Launched,
    /// Those of earlier configurations are among them for as long as they have calls.
    transforms: Vec<Weak<dyn ExitHook>>,
    mirrors: Mirrors,
    overview: Arc<Overview>,
    admin: Option<(SocketAddr, Admin)>,
}

/// A configuration that is ready to serve. Dropping it leaves the server as it was.
pub(crate) struct Built {
    config: Config,
    token: Option<Token>,
    sources: Vec<(Listener, SourceSettings)>,
    launched: Launched,
}

impl Built {
    fn overview(&self) -> InForce {
        let Launched { clusters, tees, kept, entries, .. } = &self.launched;
        let clusters = Vec::from_iter(clusters.iter().map(|running| running.cluster.clone()));
        let of_sources = self.sources.iter().flat_map(|(_, source)| &source.tls).flat_map(|tls| &tls.certificate_files);
        let files = of_sources.chain(clusters.iter().flat_map(|cluster| cluster.certificate_files()));
        let expiries = files.flat_map(|file| file.expiries()).collect();
        InForce {
            clusters,
            tees: tees.clone(),
            tables: kept.all(),
            rules: kept.all(),
            entries: entries.clone(),
            expiries,
            since: Some(Instant::now()),
        }
    }
}

impl Server {
    /// Starts the workers. No client is served until a configuration is committed.
    pub async fn start(settings: ServerSettings) -> Result<Self> {
        let services = Services::new(Cache::new(cache_limits(ProcessLimits::default())));
        let (budget, ports) = (Arc::new(Budget::new(|| Limit::BufferedBytes.note_refusal())), Ports::default());
        let workers = Workers::start(settings.workers, settings.stack_size, &budget, &services.supervisor).await?;
        Ok(Self {
            http: Http::new(ports.clone()),
            sources: Sources::new(workers.clone(), services.supervisor.clone()),
            overview: Arc::new(Overview::new(services.clone(), settings.log)),
            launched: Launched::default(),
            transforms: Vec::new(),
            mirrors: Mirrors::default(),
            admin: None,

            services,
            budget,
            ports,
            workers,
        })
    }

    /// Builds a configuration and warms it up, which is all that can fail in a start, a reload or an upgrade.
    /// `predecessor` is what the process that this one replaces knew of its clusters.
    pub async fn prepare(&self, plan: &Plan, predecessor: Option<&[ClusterMemory]>) -> Result<Built> {
        if self.sources.is_empty() {
            // A Tee opens its port before the commit.
            self.http.set_token(plan.token);
        }
        let built = self.build(plan, predecessor.unwrap_or_default())?;
        // At a first start there is nothing to lose, and the cluster may come up later.
        if predecessor.is_some() || !self.sources.is_empty() {
            let started = built.launched.clusters.iter().filter(|running| !self.launched.follows(running));
            try_join_all(started.map(|running| self.warm_up(&running.cluster, predecessor))).await?;
        }
        Ok(built)
    }

    /// Fails if `cluster` cannot be used although the one that it replaces can.
    async fn warm_up(&self, cluster: &Cluster, predecessor: Option<&[ClusterMemory]>) -> Result<()> {
        let Err(cause) = cluster.warm_up().await else { return Ok(()) };
        let earlier = [&self.launched.probed_memories().await, predecessor.unwrap_or_default()].concat();
        ensure!(
            cluster.replaces_a_lost_one(&earlier),
            "cannot use the cluster of {:?}: {}",
            cluster.chain(),
            cause.why()
        );
        warn!("Cannot reach the cluster, and will keep trying: {}", cause.why());
        Ok(())
    }

    /// Starts the plan's chains and binds its ports.
    fn build(&self, plan: &Plan, inherited: &[ClusterMemory]) -> Result<Built> {
        let mut launcher = Launcher {
            services: self.services.clone(),
            http: self.http.clone(),
            earlier: self.launched.clone(),
            memories: [&self.launched.memories(), inherited].concat(),
            launched: Launched::default(),
        };
        let mut build = |source: &SourcePlan| {
            let SourcePlan { address, connection_limit, is_hard_limit, .. } = source;
            let settings = source.build(&mut launcher)?;
            let listener =
                Listener::bind(&self.ports, settings.meter.clone(), *address, *connection_limit, *is_hard_limit)?;
            anyhow::Ok((listener, settings))
        };
        let sources = plan.sources.iter().map(|it| build(it).with_context(|| format!("source {:?}", it.name)));
        let sources = sources.collect::<Result<_>>()?;
        Ok(Built { config: plan.config.clone(), token: plan.token, sources, launched: launcher.launched })
    }

    pub async fn commit(&mut self, built: Built) {
        let overview = built.overview();
        let Built { config, token, sources, launched } = built;
        self.http.set_token(token);
        launched.apply_policies();
        launched.apply_result_sources(&self.launched);
        self.services.statements.set_limits(cache_limits(config.limits));
        self.budget.set_limit(config.limits.max_buffered_bytes.get());
        self.services.meters.samples.configure(&config.observability);
        self.sources.replace(sources).await;
        self.mirrors.replace(&launched.tees, &self.services.supervisor);
        for running in &launched.clusters {
            running.cluster.begin_notifying();
            running.cluster.warn_of_former_name();
        }
        self.overview.put_in_force(overview);
        self.transforms.retain(|transform| transform.strong_count() > 0);
        self.transforms.extend(launched.transforms.iter().map(Arc::downgrade));
        self.launched = launched;
        self.serve_admin(config.observability_interface);
    }

    /// Starts, moves or stops the admin endpoint. If its address is unchanged, the status page keeps its history.
    fn serve_admin(&mut self, address: Option<SocketAddr>) {
        if self.admin.as_ref().map(|(address, _)| *address) != address {
            let (workers, samples) = (self.workers.clone(), self.services.meters.samples.clone());
            let gather = async move || workers.hand_over(&samples).await;
            let start = |address| admin::start(address, &self.http, self.overview.clone(), gather);
            self.admin = address.and_then(|address| Some((address, start(address)?)));
        }
    }

    pub async fn until_a_worker_dies(&self) {
        self.services.supervisor.until_a_worker_dies().await;
    }

    /// Gives any load balancer its `notice`, stops accepting, and takes up to `limit` to send drivers elsewhere.
    pub async fn leave(&mut self, notice: Option<Duration>, limit: Duration) {
        self.overview.set_draining();
        let is_balanced = self.sources.is_behind_balancer(&self.launched.clusters);
        let notice = notice.unwrap_or(if is_balanced { limit } else { Duration::ZERO });
        if !notice.is_zero() {
            info!("Serving for {} s more, until the load balancer has noticed", notice.as_secs());
            sleep(notice).await;
        }
        self.sources.stop_accepting().await;
        leaving::leave(&self.workers, &self.launched.clusters, is_balanced || !notice.is_zero(), limit).await;
    }

    /// Closes the remaining clients one by one until `deadline`, once a successor has taken the ports.
    async fn make_way(&mut self, deadline: Instant, interruption: impl Future<Output = ()>) {
        self.admin = None;
        self.ports.set_accepting(false);
        self.http.stop_all();
        self.sources.stop_accepting().await;
        let duration = deadline.saturating_duration_since(Instant::now());
        let dismissing = self.workers.await_each_source(move |source| source.dismiss_clients(duration));
        tokio::select! {
            biased;
            _ = timeout_at(deadline, dismissing) => {}
            () = interruption => return,
        }
        drop(timeout(LAST_REPLIES_TIMEOUT, self.workers.await_each_source(Source::drain)).await);
        self.workers.each_source(Source::cut_clients_off).await;
    }

    /// Returns when every client has been answered and closed, and mirrors have had time to catch up. What
    /// they lost is reported to the process that now listens at `upgrade_socket`, if any does, for its metrics.
    pub async fn finish(self, upgrade_socket: Option<&Path>) -> Result<(), Dead> {
        self.workers.await_each_source(Source::drain).await;
        let lost = self.mirrors.finish().await;
        if let Some(path) = upgrade_socket.filter(|_| !lost.is_empty()) {
            upgrade::report_lost_writes(path, lost).await;
        }
        let exits = self.transforms.iter().filter_map(Weak::upgrade).map(|it| seam::off_thread(move || it.on_exit()));
        tokio::join!(timeout(EXIT_TIMEOUT, join_all(exits)).map(drop), self.http.finish());
        self.services.supervisor.check_workers()
    }
}

#[cfg(test)]
impl Server {
    /// The exact number of bytes that count against `max_buffered_bytes`.
    pub async fn buffered_bytes(&self) -> isize {
        self.workers.report_use().await;
        self.budget.used()
    }

    pub fn statements(&self) -> &Cache {
        &self.services.statements
    }

    /// Makes one worker panic, as a bug would.
    pub async fn kill_a_worker(&self) {
        let is_first = Arc::new(std::sync::atomic::AtomicBool::new(true));
        let kill = move |_: &Source| assert!(!is_first.swap(false, std::sync::atomic::Ordering::Relaxed), "killed");
        self.workers.each_source(kill).await;
    }
}

fn cache_limits(limits: ProcessLimits) -> CacheLimits {
    CacheLimits { statements: limits.max_prepared_statements.get(), bytes: limits.max_prepared_bytes.get() }
}

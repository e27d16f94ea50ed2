//! The life of the process: start, perhaps in another's place; reload; and stop, perhaps for another.

use super::cli::Cli;
use super::handover::{self, Channel, Door, Predecessor};
use super::leaving::leave;
use super::logging::Logging;
use super::plan::{Plan, SourcePlan};
use super::sources::Sources;
use super::watch::Watch;
use super::workers::Workers;
use crate::admin::{self, Admin};
use crate::config::{Config, ProcessLimits};
use crate::message::budget;
use crate::net::{http, ports};
use crate::prepared::{Cache, CacheLimits};
use crate::source::{Listener, Source};
use crate::throttle::warn_throttled;
use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{error, info, warn};

/// How long past an upgrade's deadline a client waits for what it has in flight.
const LAST_REPLIES: Duration = Duration::from_secs(2);

pub(super) struct Process {
    cli: Cli,
    logging: Logging,
    statements: Arc<Cache>,
    workers: Workers,
    sources: Sources,
    admin: Option<(SocketAddr, Admin)>,
    watch: Option<Watch>,
    door: Option<Door>,
}

struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => info!("received SIGINT"),
            _ = self.terminate.recv() => info!("received SIGTERM"),
        }
    }
}

impl Process {
    /// Only starting can fail.
    pub async fn run(cli: Cli, logging: Logging) -> Result<()> {
        let (interrupt, terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (mut stop, mut hangup) = (StopSignals { interrupt, terminate }, signal(SignalKind::hangup())?);
        let mut process = Self::start(cli, logging).await?;
        loop {
            let (watch, door) = (process.watch.as_ref(), process.door.as_ref());
            tokio::select! {
                () = stop.next() => break process.shut_down().await,
                _ = hangup.recv() => process.reload().await,
                Some(()) = OptionFuture::from(watch.map(Watch::until_changed)) => process.reload().await,
                // A signal waits for the answer: a client that is in transit must not be closed under the successor.
                Some(knock) = OptionFuture::from(door.map(Door::accept)) => {
                    if let Some(deadline) = process.answer_successor(knock).await {
                        break process.make_way(deadline, &mut stop).await;
                    }
                }
            }
        }
        process.workers.finish().await;
        http::finish().await;
        Ok(())
    }

    async fn start(cli: Cli, logging: Logging) -> Result<Self> {
        let plan = Plan::load(&cli).await?;
        let count = cli.core_threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let workers = Workers::start(count, cli.stack_size as usize).await?;
        let (socket, duration) =
            (cli.hotreload_socket.clone(), Duration::from_secs(cli.hotreload_gradual_shutdown_seconds));
        let at = |path: &Path| format!("--hotreload-socket {}", path.display());
        let mut process = Self {
            statements: Arc::new(Cache::new(cache_limits(&plan.config.limits))),
            sources: Sources::new(workers.clone()),
            admin: None,
            watch: cli.watch.then(|| Watch::of(plan.files.clone())),
            door: None,
            cli,
            logging,
            workers,
        };

        let mut predecessor = None;
        if let Some(path) = &socket {
            predecessor = Predecessor::find(path, duration).await.with_context(|| at(path))?.zip(Some(path));
        }
        process.apply(&plan).await?;
        ports::inherit(Vec::new());
        let mut takeover = None;
        if let Some((predecessor, path)) = predecessor {
            takeover = predecessor.replace(&process.statements).await.with_context(|| at(path))?;
            ports::set_accepting(true);
        }
        process.door = socket.map(|path| Door::open(&path).with_context(|| at(&path))).transpose()?;
        info!("Shotover is now accepting inbound connections");
        if let Some(takeover) = takeover
            && let Err(failure) = takeover.adopt_clients(&process.sources, &process.statements).await
        {
            warn!("Could not take over all of the old process's clients: {failure:#}");
        }
        Ok(process)
    }

    /// Whatever can fail comes before anything changes.
    async fn apply(&mut self, plan: &Plan) -> Result<()> {
        let build = |source: &SourcePlan| {
            let blueprint = source.build(&self.statements)?;
            let listener = Listener::bind(&source.name, source.address, source.connection_limit, source.is_hard_limit)?;
            anyhow::Ok((listener, blueprint))
        };
        let built = plan.sources.iter().map(|it| build(it).with_context(|| format!("source {:?}", it.name)));
        let built = built.collect::<Result<_>>()?;
        self.logging.set_level(&plan.config.main_log_level)?;

        budget::set_limit(plan.config.limits.max_buffered_bytes.get());
        plan.config.observability.apply();
        self.sources.replace(built).await;
        self.serve_admin(&plan.config);
        Ok(())
    }

    /// A server that keeps its address is kept, with the history that its page shows.
    fn serve_admin(&mut self, config: &Config) {
        let address = self.cli.admin.or(config.observability_interface);
        if self.admin.as_ref().map(|(address, _)| *address) != address {
            self.admin =
                address.and_then(|address| Some((address, admin::start(address, self.logging.filter_setter())?)));
        }
    }

    async fn reload(&mut self) {
        self.watch = self.watch.as_ref().map(Watch::again);
        let outcome = async {
            let plan = Plan::load(&self.cli).await?;
            self.apply(&plan).await.map(|()| plan)
        };
        let outcome = outcome.await;
        admin::note_reload(outcome.is_ok());
        let plan = match outcome {
            Ok(plan) => plan,
            Err(failure) => return error!("Cannot reload, so nothing has changed: {failure:#}"),
        };
        let (wanted, in_force) = (cache_limits(&plan.config.limits), self.statements.limits());
        if wanted.statements != in_force.statements {
            warn!("max_prepared_statements cannot change without a restart or an upgrade");
        }
        if wanted.bytes != in_force.bytes {
            warn!("max_prepared_bytes cannot change without a restart or an upgrade");
        }
        if let Some(watch) = &mut self.watch {
            watch.switch_to(plan.files);
        }
        info!("Reloaded the configuration");
    }

    /// If this process has been replaced, returns by when its last clients must be closed.
    async fn answer_successor(&mut self, knock: Result<Channel>) -> Option<Instant> {
        let channel = match knock {
            Ok(channel) => channel,
            Err(failure) => {
                warn_throttled!("Turned a process away from the hot reload socket: {failure:#}");
                sleep(Duration::from_millis(100)).await;
                return None;
            }
        };
        handover::answer(channel, &self.workers, &self.statements).await.unwrap_or_else(|failure| {
            warn!("The upgrade failed, and this process goes on serving: {failure:#}");
            // The other process may have put its own socket in the place of ours.
            match self.door.as_ref().map(|door| Door::open(door.path())).transpose() {
                Ok(door) => self.door = door,
                Err(failure) => error!("Cannot open the hot reload socket again: {failure:#}"),
            }
            None
        })
    }

    /// The ports are the successor's now, and drivers have no reason to go elsewhere.
    async fn make_way(&mut self, deadline: Instant, stop: &mut StopSignals) {
        (self.door, self.admin) = (None, None);
        ports::set_accepting(false);
        http::stop_all();
        self.sources.stop_accepting().await;
        let duration = deadline.saturating_duration_since(Instant::now());
        let dismissing = self.workers.await_each_source(move |source| source.dismiss_clients(duration));
        tokio::select! {
            _ = timeout_at(deadline, dismissing) => {}
            () = stop.next() => return,
        }
        drop(timeout(LAST_REPLIES, self.workers.await_each_source(Source::drain)).await);
        self.workers.each_source(Source::cut_clients_off).await;
    }

    async fn shut_down(&mut self) {
        admin::set_draining();
        if let Some(door) = self.door.take() {
            drop(std::fs::remove_file(door.path()));
        }
        self.sources.stop_accepting().await;
        leave(&self.workers, Duration::from_secs(self.cli.leave_seconds)).await;
    }
}

fn cache_limits(limits: &ProcessLimits) -> CacheLimits {
    CacheLimits { statements: limits.max_prepared_statements.get(), bytes: limits.max_prepared_bytes.get() }
}

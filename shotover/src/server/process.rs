//! The life of the process: start, reload, upgrade and shutdown. It makes one change at a time.

use super::cli::Cli;
use super::logging::Logging;
use super::plan::Plan;
use super::stop::Stop;
use super::upgrade::{self, Channel, Predecessor, UpgradeListener, UpgradeLock, Verdict};
use super::watch::Watch;
use super::{Server, ServerSettings};
use crate::admin;
use crate::throttle::warn_throttled;
use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

const START_FAILURE: &str = "Failed to start shotover";

pub(super) struct Process {
    cli: Cli,
    logging: Logging,
    server: Server,
    watch: Option<Watch>,
    upgrade_listener: Option<UpgradeListener>,
}

/// What a process that has started must still do before it alone serves.
struct Arrival {
    lock: Option<UpgradeLock>,
    predecessor: Option<Predecessor>,
}

fn about_socket(path: &Path) -> String {
    format!("--hotreload-socket {}", path.display())
}

impl Process {
    /// Runs the proxy until it is stopped or replaced. Fails if it cannot start, or if a worker has died.
    pub async fn run(cli: Cli, logging: Logging) -> Result<()> {
        let stop = Stop::default();
        tokio::select! {
            biased;
            Err(failure) = stop.listen() => Err(failure),
            outcome = Self::live(cli, logging, &stop) => outcome,
        }
    }

    async fn live(cli: Cli, logging: Logging, stop: &Stop) -> Result<()> {
        let (mut hangup, mut upgrade) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
        let Some(started) = stop.or(Self::start(cli, logging)).await else { return Ok(()) };
        let (mut process, arrival) = started.context(START_FAILURE)?;
        match process.arrive(arrival, stop).await.context(START_FAILURE)? {
            Verdict::Serving(predecessor) => drop(predecessor),
            Verdict::Withdrawn(outcome) => {
                process.server.finish(process.cli.hotreload_socket.as_deref()).await?;
                return outcome.context("The upgrade failed, and the old process goes on serving");
            }
        }
        loop {
            let (watch, upgrade_listener) = (process.watch.as_ref(), process.upgrade_listener.as_ref());
            tokio::select! {
                biased;
                () = stop.until_asked() => break process.shut_down().await,
                () = process.server.until_a_worker_dies() => {
                    error!("A worker has died, so the proxy is stopping");
                    break process.shut_down().await;
                }
                _ = hangup.recv() => process.reload(stop).await,
                Some(()) = OptionFuture::from(watch.map(Watch::until_changed)) => process.reload(stop).await,
                _ = upgrade.recv() => process.launch_successor(),
                Some(accepted) = OptionFuture::from(upgrade_listener.map(UpgradeListener::accept)) => {
                    if let Some(deadline) = process.answer_successor(accepted, stop).await {
                        process.upgrade_listener = None;
                        break process.server.make_way(deadline, stop.until_asked()).await;
                    }
                }
            }
        }
        process.server.finish(process.cli.hotreload_socket.as_deref()).await.context("Shotover has stopped")
    }

    /// Puts the files in force. If another process is to be replaced, it alone accepts clients so far.
    async fn start(cli: Cli, logging: Logging) -> Result<(Self, Arrival)> {
        let mut arrival = Arrival { lock: None, predecessor: None };
        let duration = Duration::from_secs(cli.hotreload_gradual_shutdown_seconds);
        let plan = Plan::load(&cli).await?;
        let watch = cli.watch.then(|| Watch::of(plan.files.clone()));
        logging.set_level(&plan.config.main_log_level)?;
        let workers = cli.core_threads.or_else(|| std::thread::available_parallelism().ok());
        let settings = ServerSettings {
            workers: workers.map_or(1, NonZeroUsize::get),
            stack_size: cli.stack_size as usize,
            log: std::sync::Arc::new(logging.clone()),
        };
        let mut server = Server::start(settings).await?;
        if let Some(path) = &cli.hotreload_socket {
            arrival.lock = Some(UpgradeLock::take(path, duration).await.with_context(|| about_socket(path))?);
            let found = Predecessor::find(path, duration, &server.ports).await;
            arrival.predecessor = found.with_context(|| about_socket(path))?;
        }
        let built = server.prepare(&plan, arrival.predecessor.as_ref().map(Predecessor::memories)).await?;
        server.commit(built).await;
        server.ports.inherit(Vec::new());
        Ok((Self { cli, logging, server, watch, upgrade_listener: None }, arrival))
    }

    async fn arrive(&mut self, arrival: Arrival, stop: &Stop) -> Result<Verdict> {
        let say_ready = || info!("Shotover is now accepting inbound connections");
        let open = |path| UpgradeListener::open(path).with_context(|| about_socket(path));
        let socket = self.cli.hotreload_socket.as_deref();
        let verdict = match arrival.predecessor {
            None => {
                self.upgrade_listener = socket.map(open).transpose()?;
                say_ready();
                Verdict::Serving(None)
            }
            Some(predecessor) => {
                let verdict = predecessor.replace(&self.server, stop, say_ready).await?;
                if let (Verdict::Serving(_), Some(path)) = (&verdict, socket) {
                    // The old process has made way, so this one must serve whatever else fails.
                    self.upgrade_listener = open(path).inspect_err(|why| error!("Cannot be upgraded: {why:#}")).ok();
                }
                verdict
            }
        };
        if let Verdict::Serving(_) = verdict {
            upgrade::tell_systemd(std::process::id());
        }
        drop(arrival.lock);
        Ok(verdict)
    }

    async fn reload(&mut self, stop: &Stop) {
        self.watch = self.watch.as_ref().map(Watch::again);
        let preparing = async {
            let plan = Plan::load(&self.cli).await?;
            let built = self.server.prepare(&plan, None).await?;
            self.logging.set_level(&plan.config.main_log_level)?;
            anyhow::Ok((plan.files, built))
        };
        let Some(outcome) = stop.or(preparing).await else { return };
        admin::note_reload(&self.server.overview, outcome.as_ref().err());
        let (files, built) = match outcome {
            Ok(prepared) => prepared,
            Err(failure) => return error!("Cannot reload, so nothing has changed: {failure:#}"),
        };
        self.server.commit(built).await;
        if let Some(watch) = &mut self.watch {
            watch.switch_to(files);
        }
        info!("Reloaded the configuration");
    }

    fn launch_successor(&self) {
        let launched =
            self.upgrade_listener.as_ref().context("it needs --hotreload-socket").and_then(|_| upgrade::launch());
        if let Err(failure) = launched {
            error!("Cannot upgrade on SIGUSR2: {failure:#}");
        }
    }

    /// Answers one upgrade request. If this process was replaced, returns the deadline for closing its last clients.
    async fn answer_successor(&self, accepted: Result<Channel>, stop: &Stop) -> Option<Instant> {
        let channel = match accepted {
            Ok(channel) => channel,
            Err(failure) => {
                warn_throttled!("Turned a process away from the hot reload socket: {failure:#}");
                sleep(Duration::from_millis(100)).await;
                return None;
            }
        };
        upgrade::answer(channel, &self.server, stop).await.unwrap_or_else(|failure| {
            warn!("The upgrade failed, and this process goes on serving: {failure:#}");
            None
        })
    }

    async fn shut_down(&mut self) {
        if let Some(upgrade_listener) = self.upgrade_listener.take() {
            drop(std::fs::remove_file(upgrade_listener.path()));
        }
        self.server
            .leave(self.cli.balancer_seconds.map(Duration::from_secs), Duration::from_secs(self.cli.leave_seconds))
            .await;
    }
}

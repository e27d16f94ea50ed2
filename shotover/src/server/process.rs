//! The life of the process: start, reload, upgrade and shutdown.

use super::cli::Cli;
use super::logging::Logging;
use super::plan::Plan;
use super::upgrade::{self, Channel, Predecessor, UpgradeListener};
use super::watch::Watch;
use super::{Server, ServerSettings};
use crate::admin;
use crate::cluster::ClusterMemory;
use crate::throttle::warn_throttled;
use anyhow::{Context, Result};
use futures_util::future::OptionFuture;

use std::num::NonZeroUsize;
use std::path::Path;

use std::time::Duration;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

pub(super) struct Process {
    cli: Cli,
    logging: Logging,
    server: Server,
    watch: Option<Watch>,
    upgrade_listener: Option<UpgradeListener>,
}

struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    async fn next(&mut self) {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => info!("received SIGINT"),
            _ = self.terminate.recv() => info!("received SIGTERM"),
        }
    }
}

impl Process {
    /// Runs the proxy until it is stopped or replaced. Fails if it cannot start, or if a worker has died.
    pub async fn run(cli: Cli, logging: Logging) -> Result<()> {
        let (interrupt, terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (mut stop, mut hangup) = (StopSignals { interrupt, terminate }, signal(SignalKind::hangup())?);
        let mut process = Self::start(cli, logging).await.context("Failed to start shotover")?;
        loop {
            let (watch, upgrade_listener) = (process.watch.as_ref(), process.upgrade_listener.as_ref());
            tokio::select! {
                biased;
                () = stop.next() => break process.shut_down().await,
                () = process.server.until_a_worker_dies() => {
                    error!("A worker has died, so the proxy is stopping");
                    break process.shut_down().await;
                }
                _ = hangup.recv() => process.reload().await,
                Some(()) = OptionFuture::from(watch.map(Watch::until_changed)) => process.reload().await,
                // Signals wait until the successor is answered, so that no client is closed while it is being moved.
                Some(accepted) = OptionFuture::from(upgrade_listener.map(UpgradeListener::accept)) => {
                    if let Some(deadline) = process.answer_successor(accepted).await {
                        break process.make_way(deadline, &mut stop).await;
                    }
                }
            }
        }
        process.server.finish().await.context("Shotover has stopped")
    }

    async fn start(cli: Cli, logging: Logging) -> Result<Self> {
        let plan = Plan::load(&cli).await?;
        let settings = ServerSettings {
            workers: cli
                .core_threads
                .or_else(|| std::thread::available_parallelism().ok())
                .map_or(1, NonZeroUsize::get),
            stack_size: cli.stack_size as usize,
            limits: plan.config.limits,
            log: std::sync::Arc::new(logging.clone()),
        };
        let server = Server::start(settings).await?;
        let (socket, duration) =
            (cli.hotreload_socket.clone(), Duration::from_secs(cli.hotreload_gradual_shutdown_seconds));
        let at = |path: &Path| format!("--hotreload-socket {}", path.display());
        let mut process = Self {
            watch: cli.watch.then(|| Watch::of(plan.files.clone())),
            upgrade_listener: None,
            cli,
            logging,
            server,
        };
        let (mut predecessor, ports) = (None, process.server.ports.clone());
        if let Some(path) = &socket {
            predecessor = Predecessor::find(path, duration, &ports).await.with_context(|| at(path))?.zip(Some(path));
        }
        process.apply(&plan, predecessor.as_ref().map_or(&[], |(it, _)| it.memories())).await?;
        ports.inherit(Vec::new());
        let mut upgrade = None;
        if let Some((predecessor, path)) = predecessor {
            upgrade = predecessor.replace(&process.server).await.with_context(|| at(path))?;
            ports.set_accepting(true);
        }
        process.upgrade_listener =
            socket.map(|path| UpgradeListener::open(&path).with_context(|| at(&path))).transpose()?;
        info!("Shotover is now accepting inbound connections");
        if let Some(upgrade) = upgrade
            && let Err(failure) = upgrade.adopt_clients(&process.server).await
        {
            warn!("Could not take over all of the old process's clients: {failure:#}");
        }
        Ok(process)
    }

    /// Puts `plan` in force. Every step that can fail comes before the first change.
    async fn apply(&mut self, plan: &Plan, inherited: &[ClusterMemory]) -> Result<()> {
        let built = self.server.build(plan, inherited)?;
        self.logging.set_level(&plan.config.main_log_level)?;
        self.server.commit(built).await;
        Ok(())
    }

    async fn reload(&mut self) {
        self.watch = self.watch.as_ref().map(Watch::again);
        let outcome = async {
            let plan = Plan::load(&self.cli).await?;
            self.apply(&plan, &[]).await.map(|()| plan)
        };
        let outcome = outcome.await;
        admin::note_reload(outcome.is_ok());
        let plan = match outcome {
            Ok(plan) => plan,
            Err(failure) => return error!("Cannot reload, so nothing has changed: {failure:#}"),
        };

        if let Some(watch) = &mut self.watch {
            watch.switch_to(plan.files);
        }
        info!("Reloaded the configuration");
    }

    /// Answers one upgrade request. If this process was replaced, returns the deadline for closing its last clients.
    async fn answer_successor(&mut self, accepted: Result<Channel>) -> Option<Instant> {
        let channel = match accepted {
            Ok(channel) => channel,
            Err(failure) => {
                warn_throttled!("Turned a process away from the hot reload socket: {failure:#}");
                sleep(Duration::from_millis(100)).await;
                return None;
            }
        };
        upgrade::answer(channel, &self.server).await.unwrap_or_else(|failure| {
            warn!("The upgrade failed, and this process goes on serving: {failure:#}");
            // The other process may have put its own socket in the place of ours.
            match self
                .upgrade_listener
                .as_ref()
                .map(|upgrade_listener| UpgradeListener::open(upgrade_listener.path()))
                .transpose()
            {
                Ok(upgrade_listener) => self.upgrade_listener = upgrade_listener,
                Err(failure) => error!("Cannot open the hot reload socket again: {failure:#}"),
            }
            None
        })
    }

    /// Closes the clients that an upgrade left behind. SIGINT or SIGTERM has them all drained at once.
    async fn make_way(&mut self, deadline: Instant, stop: &mut StopSignals) {
        self.upgrade_listener = None;
        self.server.make_way(deadline, stop.next()).await;
    }

    async fn shut_down(&mut self) {
        if let Some(upgrade_listener) = self.upgrade_listener.take() {
            drop(std::fs::remove_file(upgrade_listener.path()));
        }
        self.server.leave(Duration::from_secs(self.cli.leave_seconds)).await;
    }
}

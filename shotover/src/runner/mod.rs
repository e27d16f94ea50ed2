//! Start-up, signals and shutdown.
//!
//! The main thread is the control thread: it accepts clients and follows clusters. Workers do the rest.

mod cli;
mod logging;
mod plan;
mod workers;

use crate::admin;
use crate::message::budget;
use crate::prepared::{Cache, CacheLimits};
use anyhow::Result;
use cli::Cli;
use logging::Logging;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::{debug, error, info};
use workers::Workers;

/// Runs the proxy as its command line says, until SIGINT or SIGTERM. This is all of a binary's `main`.
pub fn run() -> ExitCode {
    run_as_version(env!("CARGO_PKG_VERSION"))
}

/// Like [`run`], for a binary that has its own answer to `--version`.
pub fn run_as_version(version: &'static str) -> ExitCode {
    run_cli(Cli::parse_or_exit(version))
}

pub(crate) fn run_with(command_line: impl IntoIterator<Item = std::ffi::OsString>) -> ExitCode {
    run_cli(clap::Parser::parse_from(command_line))
}

fn run_cli(cli: Cli) -> ExitCode {
    let logging = Logging::start(cli.log_format);
    raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(serve(&cli, &logging));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => {
            info!("Shotover was shutdown cleanly.");
            ExitCode::SUCCESS
        }
        Err(failure) => {
            error!("Failed to start shotover: {failure:#}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(cli: &Cli, logging: &Logging) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let config = plan::load_config(cli)?;
    logging.set_level(&config.main_log_level)?;
    budget::set_limit(config.limits.max_buffered_bytes.get());
    let statements = Arc::new(Cache::new(CacheLimits {
        statements: config.limits.max_prepared_statements.get(),
        bytes: config.limits.max_prepared_bytes.get(),
    }));
    let (listeners, blueprints): (Vec<_>, Vec<_>) = plan::build_sources(cli, &statements).await?.into_iter().unzip();

    let count = cli.core_threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let (workers, dealer) = Workers::start(count, cli.stack_size as usize, &blueprints).await?;
    let mut acceptors = JoinSet::<()>::new();
    for (source, mut listener) in listeners.into_iter().enumerate() {
        info!("{listener}");
        let dealer = dealer.clone();
        acceptors.spawn(async move {
            loop {
                dealer.deal(source, listener.accept().await);
            }
        });
    }
    drop(dealer);
    let _admin = cli.admin.or(config.observability_interface).and_then(|at| admin::start(at, logging.filter_setter()));
    info!("Shotover is now accepting inbound connections");

    tokio::select! {
        _ = interrupt.recv() => info!("received SIGINT"),
        _ = terminate.recv() => info!("received SIGTERM"),
    }
    admin::set_draining();
    acceptors.shutdown().await;
    workers.until_stopped().await;
    Ok(())
}

/// The usual soft limit of 1,024 is far below `connection_limit`.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        debug!("Cannot raise the limit on file descriptors: {error}");
    }
}

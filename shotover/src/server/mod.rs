//! The command line, start-up and exit codes.
//!
//! The main thread is the control thread: it accepts clients and follows clusters. Workers do the rest.

mod cli;
mod commands;
mod handover;
mod leaving;
mod logging;
mod plan;
mod process;
mod sources;
mod watch;
mod workers;

use cli::Cli;
use logging::Logging;
use process::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::process::ExitCode;
use tracing::{debug, error, info};

/// Runs the proxy as its command line says, until SIGINT or SIGTERM. This is all of a binary's `main`.
pub fn run() -> ExitCode {
    run_as_version(env!("CARGO_PKG_VERSION"))
}

/// Like [`run`], for a binary that has its own answer to `--version`.
pub fn run_as_version(version: &'static str) -> ExitCode {
    run_cli(Cli::parse_or_exit(version))
}

#[cfg(feature = "internals")]
pub(crate) fn run_with(command_line: impl IntoIterator<Item = std::ffi::OsString>) -> ExitCode {
    run_cli(clap::Parser::parse_from(command_line))
}

fn run_cli(cli: Cli) -> ExitCode {
    if let Some(command) = &cli.command {
        return commands::run(command, &cli);
    }
    let logging = Logging::start(cli.log_format);
    raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(Process::run(cli, logging));
        // A name lookup that hangs must not hold up the exit.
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

/// The usual soft limit of 1,024 is far below `connection_limit`.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        debug!("Cannot raise the limit on file descriptors: {error}");
    }
}

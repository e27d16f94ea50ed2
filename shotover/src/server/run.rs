//! The entry point of a binary: its command line, and its exit code.

use super::cli::Cli;
use super::commands;
use super::logging::Logging;
use super::process::Process;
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
    let (logging, _flushes_at_exit) = Logging::start(cli.log_format);
    raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default());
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
            error!("{failure:#}");
            ExitCode::FAILURE
        }
    }
}

/// Raises the limit on open files, since the usual soft limit of 1,024 is far below `connection_limit`.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        debug!("Cannot raise the limit on file descriptors: {error}");
    }
}

//! Upgrades under systemd, where the new process must start inside the service, and then become its main process.

use crate::seam;
use anyhow::{Context, Result};
use sd_notify::NotifyState;
use std::process::Command;
use tracing::{info, warn};

/// Runs this process's command line again. It names the binary that is installed now, which need not be this one.
pub(crate) fn launch() -> Result<()> {
    let mut arguments = std::env::args_os();
    let program = arguments.next().context("the command line is empty")?;
    let started = Command::new(&program).args(arguments).spawn();
    let mut child = started.with_context(|| format!("cannot run {}", program.display()))?;
    info!("Started process {} to replace this one", child.id());
    tokio::task::spawn_local(seam::off_thread(move || child.wait()));
    Ok(())
}

/// Says that the process `main` is serving. It does nothing unless systemd has asked to be told.
pub(crate) fn tell_systemd(main: u32) {
    if let Err(error) = sd_notify::notify(&[NotifyState::MainPid(main), NotifyState::Ready]) {
        warn!("Cannot tell systemd that the proxy is ready: {error}");
    }
}

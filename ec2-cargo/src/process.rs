//! Runs other programs.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::interrupt;

/// Names all missing programs at once, before anything is rented.
pub fn require(programs: &[&str]) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut missing = programs.to_vec();
    missing.retain(|program| !env::split_paths(&path).any(|folder| folder.join(program).is_file()));
    ensure!(missing.is_empty(), "please install these first: {}", missing.join(", "));
    Ok(())
}

/// Runs `command` with its output shown, and ends it on a signal. A piped stdin stays open meanwhile.
pub fn stream(command: &mut Command) -> Result<u8> {
    let mut child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    loop {
        let status = child.try_wait()?;
        if let Err(interrupted) = interrupt::check() {
            let _ = child.kill();
            let _ = child.wait();
            return Err(interrupted.into());
        }
        match status {
            Some(status) => return Ok(exit_code(status)),
            None => thread::sleep(interrupt::TICK),
        }
    }
}

pub fn succeed(command: &mut Command) -> Result<()> {
    let code = stream(command.stdin(Stdio::null()))?;
    ensure!(code == 0, "{} ended with code {code}", command.get_program().display());
    Ok(())
}

/// What a short-lived command prints. If it fails, the error is its own message.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    interrupt::check()?;
    if !output.status.success() {
        bail!("{}: {}", command.get_program().display(), String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(output.stdout)
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()) as u8
}

//! Runs this program again under Valgrind.

use anyhow::{Context, Result};
use serde_json::Value;
use shotover_bench::lockstep::Rig;
use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use test_helpers::proxy::ProxyBuilder;
use test_helpers::scripted::DATA_CENTER;

/// Set to make this program a proxy. Its value, unless empty, is Valgrind's flags, one to a line.
const BE_PROXY: &str = "SHOTOVER_GATE_PROXY";
pub const NO_VALGRIND: &str = "cannot run valgrind; is it installed?";

pub fn command<'a>(flags: impl IntoIterator<Item = &'a str>) -> Result<Command> {
    let mut command = Command::new("valgrind");
    command.arg("--quiet").args(flags).arg(env::current_exe()?);
    Ok(command)
}

/// A proxy in front of the rig's node.
pub fn proxy(rig: &Rig, transforms: &[Value], flags: &[&str]) -> Result<ProxyBuilder> {
    let proxy = ProxyBuilder::new(env::current_exe()?).cluster_sink(&[rig.node()], DATA_CENTER, "rack1");
    Ok(transforms.iter().cloned().fold(proxy, ProxyBuilder::transform).env(BE_PROXY, flags.join("\n")))
}

/// The other side of [`proxy`].
pub fn run_if_proxy() -> Result<Option<ExitCode>> {
    let Ok(flags) = env::var(BE_PROXY) else { return Ok(None) };
    if flags.is_empty() {
        return Ok(Some(shotover::run()));
    }
    Err(command(flags.lines())?.args(env::args_os().skip(1)).env(BE_PROXY, "").exec()).context(NO_VALGRIND)
}

//! Cores, and what the kernel has counted for a process. Linux only.

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

/// Read before anything is pinned.
static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
});

#[derive(Clone, Copy)]
pub enum Cores {
    Load,
    Proxy,
    /// For two workers. The second is the load's core, unless the machine has a third.
    TwoForProxy,
}

/// Moves to the load's core, and makes room for many sockets.
pub fn prepare() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum.map(|limit| limit.min(65_536));
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    pin(Cores::Load)
}

/// Pins the calling thread, and so whatever it starts from now on.
pub fn pin(cores: Cores) -> Result<()> {
    let &[load, proxy, ref spare @ ..] = ALLOWED.as_slice() else {
        bail!("the benchmark needs two cores, and has {}", ALLOWED.len());
    };
    let chosen = match cores {
        Cores::Load => [load, load],
        Cores::Proxy => [proxy, proxy],
        Cores::TwoForProxy => [proxy, *spare.first().unwrap_or(&load)],
    };
    let mut set = CpuSet::new();
    chosen.into_iter().for_each(|core| set.set(core));
    sched_setaffinity(None, &set).context("pinning to a core")
}

/// User and system time of all live threads. `schedstat` counts nanoseconds; `stat` only ticks.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{pid}/task")).context("the proxy has exited")? {
        let path = thread?.path().join("schedstat");
        let counters = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        total += Duration::from_nanos(counters.split(' ').next().unwrap_or_default().parse()?);
    }
    Ok(total)
}

pub fn resident_mebibytes(pid: u32) -> Result<f64> {
    mebibytes(pid, "VmRSS")
}

/// Leaves out mapped files, which are the program's code and its libraries.
pub fn private_mebibytes(pid: u32) -> Result<f64> {
    mebibytes(pid, "RssAnon")
}

pub fn peak_resident_mebibytes(pid: u32) -> Result<f64> {
    mebibytes(pid, "VmHWM")
}

fn mebibytes(pid: u32, name: &str) -> Result<f64> {
    let resident = field(&format!("/proc/{pid}/status"), name).context("the proxy has exited")?;
    Ok(resident.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

pub fn description() -> String {
    let model = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let release = kernel.split(['-', '\n']).next().unwrap_or_default();
    format!("{} cores of {model}, Linux {release}", ALLOWED.len())
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

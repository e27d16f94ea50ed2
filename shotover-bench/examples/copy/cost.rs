//! What running one process to its end takes.

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use shotover_bench::machine;
use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, Instant};
use test_helpers::janitor::Janitor;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub mebibytes: f64,
}

impl Cost {
    pub async fn of(command: &mut Command, janitor: &Janitor) -> Result<Self> {
        let (path, began, mut mebibytes) = (janitor.folder().join("output"), Instant::now(), 0.0);
        let output = File::create(&path)?;
        let mut child = janitor.try_spawn(command.stderr(output.try_clone()?).stdout(output))?;
        // The process is left unreaped, so that its times can still be read.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        while waitid(WaitId::Pid(Pid::from_child(&child)), options)?.is_none() {
            mebibytes = machine::peak_resident_mebibytes(child.id()).unwrap_or(mebibytes);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let (seconds, stat) =
            (began.elapsed().as_secs_f64(), fs::read_to_string(format!("/proc/{}/stat", child.id()))?);
        let user_and_system = stat.rsplit_once(") ").context("unreadable stat")?.1.split(' ').skip(11).take(2);
        let ticks: f64 = user_and_system.map(str::parse::<f64>).sum::<Result<_, _>>()?;
        ensure!(child.wait()?.success(), "{command:?} failed:\n{}", fs::read_to_string(path)?);
        Ok(Self { seconds, cpu_seconds: ticks / rustix::param::clock_ticks_per_second() as f64, mebibytes })
    }

    pub fn followed_by(self, next: Self) -> Self {
        let (seconds, cpu_seconds) = (self.seconds + next.seconds, self.cpu_seconds + next.cpu_seconds);
        Self { seconds, cpu_seconds, mebibytes: self.mebibytes.max(next.mebibytes) }
    }
}

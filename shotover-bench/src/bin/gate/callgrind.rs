//! Counts instructions by running this program again under Callgrind, as one step or as the whole proxy.

use crate::valgrind::{self, NO_VALGRIND};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use shotover::internals::steps::Step;
use shotover_bench::lockstep::{IN_FLIGHT, Rig, Traffic};
use std::env;
use std::path::Path;
use tempfile::NamedTempFile;

const WARM_UP: u64 = 50;
const REPEATS: u64 = 100;
const ROUNDS: u64 = 1000;

const CALLGRIND: [&str; 2] = ["--tool=callgrind", "--compress-strings=no"];

fn writing_to(profile: &Path) -> String {
    format!("--callgrind-out-file={}", profile.display())
}

fn total_in(profile: &Path) -> Result<u64> {
    let total = own_instructions(&std::fs::read_to_string(profile)?, &env::current_exe()?);
    ensure!(total >= REPEATS, "Callgrind counted nothing");
    Ok(total)
}

/// The mean for one call of the step.
pub fn per_step(step: &str) -> Result<u64> {
    let profile = NamedTempFile::new()?;
    let mut command = valgrind::command(
        CALLGRIND.into_iter().chain(["--toggle-collect=*::callgrind::counted*", &writing_to(profile.path())]),
    )?;
    let run = command.args(["--repeat", step]).output().context(NO_VALGRIND)?;
    ensure!(run.status.success(), "{step} failed under Callgrind:\n{}", String::from_utf8_lossy(&run.stderr));
    Ok(total_in(profile.path())? / REPEATS)
}

/// The other side of [`per_step`].
pub fn repeat(mut step: Step) {
    (0..WARM_UP).for_each(|_| step());
    counted(&mut step);
}

#[inline(never)]
fn counted(step: &mut Step) {
    (0..REPEATS).for_each(|_| step());
}

/// The mean for one request through a real proxy. Taking a short life from a long one leaves out its start and end.
pub fn per_request(traffic: Traffic, transforms: &[Value]) -> Result<u64> {
    let whole_life = |rounds| {
        let (rig, profile) = (Rig::start(|| {}), NamedTempFile::new()?);
        let proxy = valgrind::proxy(&rig, transforms, &[&CALLGRIND[..], &[&writing_to(profile.path())]].concat())?;
        let proxy = rig.runtime.block_on(proxy.start());
        let mut round = rig.rounds(proxy.address(), traffic);
        (0..rounds).for_each(|_| round());
        drop(round);
        rig.runtime.block_on(proxy.shutdown());
        total_in(profile.path())
    };
    Ok(whole_life(WARM_UP + ROUNDS)?.saturating_sub(whole_life(WARM_UP)?) / (ROUNDS * IN_FLIGHT as u64))
}

/// Leaves out the C library, whose `memcpy` and `malloc` differ from one machine to the next.
fn own_instructions(profile: &str, program: &Path) -> u64 {
    let (mut lines, mut in_program, mut total) = (profile.lines(), false, 0);
    while let Some(line) = lines.next() {
        if let Some(object) = line.strip_prefix("ob=") {
            in_program = Path::new(object) == program;
        } else if line.starts_with("calls=") {
            // The next line is the callee's cost, which is listed again under its own name.
            lines.next();
        } else if in_program && line.starts_with(|first: char| first.is_ascii_digit() || "+-*".contains(first)) {
            total += line.split(' ').nth(1).and_then(|cost| cost.parse().ok()).unwrap_or(0);
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_the_programs_own_lines_once() {
        let profile =
            "ob=/gate\nfn=a\n0 5\ncob=/libc\ncfn=memcpy\ncalls=1 0\n0 70\n+1 2\nob=/libc\nfn=memcpy\n0 70\ntotals: 77";
        assert_eq!(own_instructions(profile, Path::new("/gate")), 7);
    }
}

//! Fails when a hot path takes more instructions than it did, or shares memory between workers.
//! Unlike a time, a count is the same on a busy machine.

mod baseline;
mod callgrind;
mod sharing;
mod valgrind;

use anyhow::{Context, Result, ensure};
use baseline::{Counts, TOLERANCE_PERCENT};
use clap::Parser;
use shotover::internals::steps;
use shotover_bench::contender::Kind;
use shotover_bench::lockstep::{EXECUTE, TRAFFIC};
use std::collections::BTreeMap;
use std::process::ExitCode;
use std::{env, fs};

const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/gate-baseline.txt");
const COMMAND: &str = "./dev gate";

/// Compares the instructions of each hot path with gate-baseline.txt.
#[derive(Parser)]
struct Options {
    /// Write the counts to the baseline instead
    #[arg(long)]
    accept: bool,

    #[arg(long, hide = true)]
    repeat: Option<String>,
}

fn main() -> Result<ExitCode> {
    match valgrind::run_if_proxy()? {
        Some(exit) => Ok(exit),
        None => gate(Options::parse()).map(|()| ExitCode::SUCCESS),
    }
}

fn gate(options: Options) -> Result<()> {
    ensure!(!cfg!(debug_assertions), "the baseline is for another profile; run `{COMMAND}`");
    if let Some(wanted) = options.repeat {
        let (_, step) = steps::all().into_iter().find(|(name, _)| *name == wanted).context("no such step")?;
        callgrind::repeat(step);
        return Ok(());
    }
    if options.accept {
        let counts = count()?;
        print!("{counts}");
        return fs::write(BASELINE, counts.to_string()).with_context(|| format!("writing {BASELINE}"));
    }
    let shared = sharing::shared_lines(&[Kind::ThreeLooks.transforms(), Kind::ThreeCalls.transforms()].concat())?;
    ensure!(
        shared.is_empty(),
        "two workers write the same memory for their requests, with the instructions at {shared:x?}"
    );
    println!("No cache line is written by two workers for their requests.");
    let baseline = fs::read_to_string(BASELINE).map_err(Into::into).and_then(|text| text.parse());
    compare(&baseline.with_context(|| format!("reading {BASELINE}"))?)
}

fn count() -> Result<Counts> {
    let chains = [
        ("chain/idle_transform", Kind::IdleTransform),
        ("chain/three_looks", Kind::ThreeLooks),
        ("chain/three_calls", Kind::ThreeCalls),
    ];
    let plain = || TRAFFIC.map(|it| Ok((it.name.into(), callgrind::per_request(it, &[])?)));
    // Two at a time. More would stretch each proxy's life, and so add its timers to the counts.
    let steps = std::thread::scope(|scope| {
        let plain = scope.spawn(plain);
        let mut counts = BTreeMap::new();
        for (name, _) in steps::all() {
            counts.insert(name.clone(), callgrind::per_step(&name)?);
        }
        for (name, kind) in chains {
            counts.insert(name.into(), callgrind::per_request(EXECUTE, &kind.transforms())?);
        }
        counts.extend(plain.join().expect("counting panicked").into_iter().collect::<Result<Vec<_>>>()?);
        anyhow::Ok(counts)
    })?;
    Ok(Counts { platform: baseline::platform(), steps })
}

fn compare(baseline: &Counts) -> Result<()> {
    let here = baseline::platform();
    if here != baseline.platform {
        let reason = format!("its baseline is for `{}`, and this is `{here}`", baseline.platform);
        ensure!(env::var_os("CI").is_none(), "the instruction gate cannot run, and CI may not skip it: {reason}");
        println!("SKIPPED the instruction gate: {reason}");
        return Ok(());
    }
    let counts = count()?;
    println!("{:<24} {:>9} {:>9} {:>8}", "instructions", "baseline", "now", "change");
    for (name, now) in &counts.steps {
        let before = baseline.steps.get(name).copied().unwrap_or_default();
        println!("{name:<24} {before:>9} {now:>9} {:>+7.1}%", (*now as f64 / before as f64 - 1.0) * 100.0);
    }
    let failures = counts.failures(baseline);
    ensure!(
        failures.is_empty(),
        "over {TOLERANCE_PERCENT}% above the baseline, new or gone: {}\n\
         If that is intended, run `{COMMAND} --accept`, and say why in the commit.",
        failures.join(", ")
    );
    Ok(())
}

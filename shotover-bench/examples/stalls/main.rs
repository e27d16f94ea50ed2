//! How long a small read waits while another client or a node does its worst. `docs/performance.md` gives the method.

mod neighbour;
mod stall;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use neighbour::Neighbour;
use shotover_bench::{contender, machine};
use stall::{Stage, Stall};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use tokio::runtime::{Builder, Handle};
use tokio::time::sleep;

/// No stall may add more than this to the neighbour's slowest read.
const MAX_DELAY: Duration = Duration::from_millis(50);
/// The neighbour is timed for this long before the stall, and for at least as long from its start.
const PERIOD: Duration = Duration::from_secs(3);

/// Times a neighbour's small reads through a proxy with one worker, before and during each stall.
#[derive(Parser)]
#[command(bin_name = "./dev bench stalls")]
struct Options {
    /// Run only these stalls
    #[arg(long, value_delimiter = ',')]
    stalls: Vec<Stall>,

    /// Our binary [default: a release build, made now]
    #[arg(long)]
    proxy: Option<PathBuf>,
}

fn main() -> Result<ExitCode> {
    let Options { stalls, proxy } = Options::parse();
    let binary = proxy.map_or_else(contender::build_ours, Ok)?;
    // The nodes, the neighbour and the stall each get a thread, so that only the proxy can make one wait for another.
    let thread = || Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let (nodes, neighbour, own) = (thread()?, thread()?, thread()?);
    println!("On {}.\n", machine::description());
    println!(
        "| Beside | The neighbour | Slowest before | Slowest during | Added | Target |\n|---|---|--:|--:|--:|---|"
    );
    let mut is_met = true;
    for &stall in if stalls.is_empty() { Stall::value_variants() } else { &stalls } {
        let [before, during] = own.block_on(measure(stall, &binary, nodes.handle(), neighbour.handle()))?;
        let (added, ms) = (during.saturating_sub(before), |time: Duration| time.as_secs_f64() * 1e3);
        is_met &= added <= MAX_DELAY;
        let (verdict, does) = (if added <= MAX_DELAY { "met" } else { "MISSED" }, stall.neighbour().label());
        println!(
            "| {} | {does} | {:.1} ms | {:.1} ms | {:.1} ms | {verdict} |",
            stall.label(),
            ms(before),
            ms(during),
            ms(added)
        );
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The neighbour's slowest read before the stall, and during it.
async fn measure(stall: Stall, binary: &Path, nodes: &Handle, thread: &Handle) -> Result<[Duration; 2]> {
    let stage = Stage::set(stall, binary, nodes).await?;
    let neighbour = Neighbour::start(stall.neighbour(), stage.neighbour.clone(), thread).await;
    sleep(PERIOD).await;
    let before = neighbour.take_slowest().await?;
    let (held_open, ()) = tokio::join!(stall.inflict(&stage), sleep(PERIOD));
    let _held_open = held_open?;
    sleep(PERIOD / 3).await;
    Ok([before, neighbour.take_slowest().await?])
}

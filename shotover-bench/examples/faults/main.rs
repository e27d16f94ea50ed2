//! The Java driver with and without the proxy, while a real node fails. `docs/performance.md` gives the method.

mod fault;
mod report;
mod rig;
mod workload;

use anyhow::Result;
use clap::Parser;
use fault::Fault;
use report::Report;
use rig::Rig;
use shotover_bench::{contender, machine};
use std::path::PathBuf;
use std::process::ExitCode;

/// Runs one load directly and through the proxy, while the node in the proxy's rack is frozen, killed and drained.
#[derive(Parser)]
#[command(bin_name = "./dev bench faults")]
struct Options {
    /// Requests a second, from each of the two drivers
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(10..=10_000))]
    rate: u32,

    /// Run only these faults
    #[arg(long, value_delimiter = ',', default_value = "none,frozen,killed,drained")]
    faults: Vec<Fault>,

    /// Our binary [default: a release build, made now]
    #[arg(long)]
    proxy: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let Options { rate, faults, proxy } = Options::parse();
    let binary = proxy.map_or_else(contender::build_ours, Ok)?;
    let mut rig = Rig::start(&binary, rate).await?;
    let mut report = Report::default();
    for fault in faults {
        report.add(fault, rig.run(fault).await?);
    }
    println!("{rate} requests a second from each driver, on {}.\n\n{report}", machine::description());
    Ok(if report.targets().iter().all(|target| target.is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

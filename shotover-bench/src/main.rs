use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use shotover_bench::contender::{Contender, Lineup};
use shotover_bench::meter::Timing;
use shotover_bench::report::Report;
use shotover_bench::workload::WORKLOADS;
use shotover_bench::{chart, load, machine};
use std::fs;
use std::path::PathBuf;

/// Runs the same load through each proxy in turn, against nodes that answer at once.
#[derive(Parser)]
struct Options {
    /// Run only these workloads
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(WORKLOADS.map(|it| it.name)))]
    workloads: Vec<String>,

    /// Nodes in each of the three racks. Every rack holds one replica
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    nodes_per_rack: u8,

    /// Folder for the table and the chart
    #[arg(long, default_value = "target/bench")]
    output: PathBuf,

    #[command(flatten)]
    lineup: Lineup,

    #[command(flatten)]
    timing: Timing,
}

/// The load and the nodes share this one thread, so their core never switches between them.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let contenders = options.lineup.contenders()?;
    machine::prepare()?;
    let mut workloads = WORKLOADS.to_vec();
    if !options.workloads.is_empty() {
        workloads.retain(|workload| options.workloads.iter().any(|name| name == workload.name));
    }

    let mut report = Report::default();
    for round in 0..options.timing.rounds {
        for workload in &workloads {
            for contender in Contender::in_turn(&contenders, round) {
                let nodes_per_rack = options.nodes_per_rack.into();
                let outcome = load::run(workload, contender, nodes_per_rack, options.timing).await;
                report.add(round, workload.name, contender.kind, outcome);
            }
        }
    }

    let table = report.table(options.timing);
    println!("{table}");
    let output = &options.output;
    fs::create_dir_all(output)
        .and_then(|()| fs::write(output.join("results.md"), table))
        .and_then(|()| fs::write(output.join("cpu.svg"), chart::draw(&report)))
        .with_context(|| format!("writing to {}", output.display()))?;
    eprintln!("Wrote results.md and cpu.svg to {}", output.display());
    ensure!(report.ours_was_faultless(), "some of our runs failed or had errors");
    Ok(())
}

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use shotover_bench::contender::{Contender, Kind, Lineup};
use shotover_bench::meter::Timing;
use shotover_bench::report::Report;
use shotover_bench::workload::{BASE, WORKLOADS};
use shotover_bench::{chart, load, machine, targets};
use std::fs;
use std::num::NonZeroU32;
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

    /// Requests a second of the fixed-rate workload [default: half of what this proxy answers at 8x32]
    #[arg(long)]
    rate: Option<NonZeroU32>,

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

    let nodes_per_rack = options.nodes_per_rack.into();
    let rate = match options.rate {
        Some(rate) => rate.get().into(),
        None if workloads.iter().any(|it| it.is_paced) => {
            capacity(&contenders, nodes_per_rack, options.timing).await? / 2.0
        }
        None => 0.0,
    };

    let mut report = Report::default();
    for round in 0..options.timing.rounds {
        for workload in &workloads {
            for contender in
                Contender::in_turn(&contenders, round).filter(|it| options.lineup.runs(it.kind, workload.name))
            {
                let outcome = load::run(workload, contender, nodes_per_rack, options.timing, rate).await;
                report.add(round, workload.name, contender.kind, outcome);
            }
        }
    }

    let (verdicts, missed) = targets::judge(&report);
    let table = format!("{}\n\n{verdicts}", report.table(options.timing).trim_end());
    println!("{table}");
    let output = &options.output;
    fs::create_dir_all(output)
        .and_then(|()| fs::write(output.join("results.md"), table))
        .and_then(|()| fs::write(output.join("cpu.svg"), chart::draw(&report)))
        .with_context(|| format!("writing to {}", output.display()))?;
    eprintln!("Wrote results.md and cpu.svg to {}", output.display());
    ensure!(report.ours_was_faultless(), "some of our runs failed or had errors");
    ensure!(missed == 0 || !options.lineup.is_default(), "targets missed: {missed}");
    Ok(())
}

/// The requests a second that this proxy answers at 8x32: the median of three runs.
async fn capacity(contenders: &[Contender], nodes_per_rack: usize, timing: Timing) -> Result<f64> {
    let ours = contenders.iter().find(|it| it.kind == Kind::Ours).context("without ours, fixed-rate needs --rate")?;
    let mut rates = [0.0; 3];
    for rate in &mut rates {
        *rate = load::run(&BASE, ours, nodes_per_rack, timing, 0.0).await?.requests_per_second;
    }
    rates.sort_by(f64::total_cmp);
    Ok(rates[1])
}

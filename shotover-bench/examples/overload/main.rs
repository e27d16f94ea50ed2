//! A hot partition and a flood on a real node, with and without the proxy. `docs/performance.md` gives the method.

mod load;

use anyhow::{Context, Result};
use clap::Parser;
use load::Front;
use serde_json::json;
use shotover_bench::meter::{Sample, Timing};
use shotover_bench::{contender, machine};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use test_helpers::cluster::{Cluster, ClusterSpec};
use test_helpers::proxy::{Proxy, ProxyBuilder};

/// The JVM needs this much of each load to compile its read path.
const JVM_WARM_UP: Duration = Duration::from_secs(10);
/// A shared host's speed drifts by more than the transforms cost, so the two proxies take this many turns in each round.
const SLICES: u32 = 11;

/// Runs three loads against a real Cassandra with the `scylla` driver, directly and through the proxy in turn.
#[derive(Parser)]
#[command(bin_name = "./dev bench overload")]
#[command(mut_arg("rounds", |it| it.default_value("3")))]
#[command(mut_arg("seconds", |it| it.default_value("10")), mut_arg("warm_up", |it| it.default_value("5")))]
struct Options {
    #[command(flatten)]
    timing: Timing,

    /// Our binary [default: a release build, made now]
    #[arg(long)]
    proxy: Option<PathBuf>,
}

struct Rig {
    cluster: Cluster,
    binary: PathBuf,
    timing: Timing,
}

/// What is measured, its value in each round, and the target for their median.
type Target = (&'static str, Vec<f64>, RangeInclusive<f64>);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let Options { timing, proxy } = Options::parse();
    let binary = proxy.map_or_else(contender::build_ours, Ok)?;
    // These are Cassandra's defaults, which the test nodes lower.
    let spec = ClusterSpec::racks(&["rack1"]).setting("concurrent_reads", json!(32));
    let rig = Rig { cluster: spec.setting("native_transport_max_threads", json!(128)).start().await, binary, timing };
    load::fill(&rig.cluster.session().await).await?;
    rig.cluster.nodetool(0, &["flush"]).await;
    load::uniform(rig.direct(), Timing { seconds: JVM_WARM_UP, ..timing }).await?;
    load::hot_partition(rig.direct(), Timing { seconds: JVM_WARM_UP, ..timing }).await?;

    println!("On {}.\n", machine::description());
    println!("| Load | Route | Reads a second | p50, ms | p99, ms | Errors | µs of CPU per read |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    let targets = [rig.hot_partition().await?, rig.flood().await?, rig.uniform().await?].concat();
    println!("\n| Measure | Each round | Median | Target | |\n|---|---|--:|---|---|");
    let mut are_met = true;
    for (what, mut rounds, target) in targets {
        let each = Vec::from_iter(rounds.iter().map(|it| format!("{it:.3}"))).join(", ");
        rounds.sort_by(f64::total_cmp);
        let median = rounds.get(rounds.len() / 2).context("there were no rounds")?;
        let bound =
            if target.end().is_finite() { format!("≤ {}", target.end()) } else { format!("≥ {}", target.start()) };
        are_met &= target.contains(median);
        println!(
            "| {what} | {each} | {median:.3} | {bound} | {} |",
            if target.contains(median) { "met" } else { "MISSED" }
        );
    }
    Ok(if are_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Rig {
    fn direct(&self) -> Front {
        Front { address: self.cluster.node(0).address, pid: None }
    }

    /// A new one for each run, so that it has learnt nothing. It has a worker for each core of a small machine.
    async fn proxy(&self, transforms: &[&str]) -> (Front, Proxy) {
        let builder = ProxyBuilder::new(&self.binary).cluster_sink(&self.cluster.addresses(), "dc1", "rack1");
        let builder = transforms.iter().fold(builder, |builder, name| builder.transform(json!(name)));
        let proxy = builder.workers(2).allow("").start().await;
        (Front { address: proxy.address(), pid: Some(proxy.pid()) }, proxy)
    }

    async fn hot_partition(&self) -> Result<Vec<Target>> {
        let (node, mut speeds, mut shares) = (self.cluster.session().await, Vec::new(), Vec::new());
        for _ in 0..self.timing.rounds {
            let (direct, _) = load::hot_partition(self.direct(), self.timing).await?;
            let ((front, _proxy), run_before) = (self.proxy(&["MergeReads"]).await, load::wide_reads_run(&node).await?);
            let (proxied, answered) = load::hot_partition(front, self.timing).await?;
            show("Hot partition", [("Direct", &direct), ("MergeReads", &proxied)]);
            speeds.push(proxied.requests_per_second / direct.requests_per_second);
            shares.push((load::wide_reads_run(&node).await? - run_before) as f64 / answered as f64);
        }
        Ok(vec![
            ("Hot partition: reads a second, to direct", speeds, 5.0..=f64::INFINITY),
            ("Hot partition: share of its reads that reach Cassandra", shares, 0.0..=0.1),
        ])
    }

    async fn flood(&self) -> Result<Vec<Target>> {
        let (mut tails, mut work, mut errors) = (Vec::new(), Vec::new(), 0);
        for _ in 0..self.timing.rounds {
            let direct = load::flood(self.direct(), self.timing).await?;
            let (front, _proxy) = self.proxy(&["LoadShedding"]).await;
            let proxied = load::flood(front, self.timing).await?;
            show("Flood", [("Direct", &direct.0), ("LoadShedding", &proxied.0)]);
            show("Beside it", [("Direct", &direct.1), ("LoadShedding", &proxied.1)]);
            tails.push(proxied.1.p99_micros / direct.1.p99_micros);
            work.push(proxied.0.requests_per_second / direct.0.requests_per_second);
            errors += proxied.1.errors;
        }
        Ok(vec![
            ("Beside a flood: p99, to direct", tails, 0.0..=0.2),
            ("Beside a flood: errors in all rounds", vec![errors as f64], 0.0..=0.0),
            ("Flood: reads a second, to direct", work, 0.8..=f64::INFINITY),
        ])
    }

    async fn uniform(&self) -> Result<Vec<Target>> {
        let Timing { rounds, seconds, warm_up } = self.timing;
        let slice = Timing { rounds, seconds: seconds / SLICES, warm_up: warm_up / SLICES };
        let cpu = |sample: &Sample| sample.cpu_micros_per_request.unwrap_or(f64::NAN);
        let cost = |[both, plain]: &[Sample; 2]| cpu(both) / cpu(plain);
        let (mut costs, mut errors) = (Vec::new(), 0);
        for _ in 0..rounds {
            let direct = load::uniform(self.direct(), self.timing).await?;
            let (plain, both) = (self.proxy(&[]).await, self.proxy(&["MergeReads", "LoadShedding"]).await);
            let mut slices = Vec::new();
            for _ in 0..SLICES {
                slices.push([load::uniform(both.0, slice).await?, load::uniform(plain.0, slice).await?]);
            }
            errors += slices.iter().map(|[both, _]| both.errors).sum::<u64>();
            slices.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
            let median @ [both, plain] = &slices[slices.len() / 2];
            show("Uniform keys", [("Direct", &direct), ("No transform", plain), ("Both", both)]);
            costs.push(cost(median));
        }
        Ok(vec![
            ("Uniform keys: errors in all rounds", vec![errors as f64], 0.0..=0.0),
            ("Uniform keys: CPU per read, to no transform", costs, 0.0..=1.5),
        ])
    }
}

fn show<const N: usize>(load: &str, runs: [(&str, &Sample); N]) {
    for (
        route,
        Sample { requests_per_second: rate, p50_micros, p99_micros, errors, cpu_micros_per_request: cpu, .. },
    ) in runs
    {
        let (p50, p99, cpu) =
            (p50_micros / 1e3, p99_micros / 1e3, cpu.map_or(String::new(), |cpu| format!("{cpu:.1}")));
        println!("| {load} | {route} | {rate:.0} | {p50:.1} | {p99:.1} | {errors} | {cpu} |");
    }
}

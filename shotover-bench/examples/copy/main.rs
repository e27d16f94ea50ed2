//! `migrate copy` beside DSBulk's unload and load. `docs/performance.md` gives the method.

mod cost;
mod dsbulk;
mod tables;

use anyhow::{Result, ensure};
use clap::Parser;
use cost::Cost;
use dsbulk::Dsbulk;
use serde_json::json;
use shotover_bench::{contender, machine};
use std::path::PathBuf;
use std::process::ExitCode;
use tables::{Shape, Table};
use test_helpers::cluster::{Cluster, ClusterSpec, Version};
use test_helpers::janitor::Janitor;
use test_helpers::proxy::ProxyBuilder;

const MAX_MEBIBYTES: f64 = 200.0;

/// Copies tables from a real Cassandra 4.1 to a real 5.0, with each tool in turn.
#[derive(Parser)]
#[command(bin_name = "./dev bench copy")]
struct Options {
    /// The rows of each table that both tools copy
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,

    /// Our binary [default: a release build, made now]
    #[arg(long)]
    proxy: Option<PathBuf>,
}

struct Rig {
    old: Cluster,
    new: Cluster,
    proxy: ProxyBuilder,
    dsbulk: Dsbulk,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let Options { rows, proxy } = Options::parse();
    let (binary, dsbulk) = (proxy.map_or_else(contender::build_ours, Ok)?, Dsbulk::fetch());
    let start = |version| ClusterSpec::racks(&["rack1"]).version(version).start();
    let (old, new) = tokio::join!(start(Version::V4_1), start(Version::V5_0));
    let in_front_of = |cluster: &Cluster| ProxyBuilder::new(&binary).cluster_sink(&cluster.addresses(), "dc1", "rack1");
    let mirror = in_front_of(&new).topology()["sources"][0]["Cassandra"]["chain"].take();
    let proxy = in_front_of(&old).transform(json!({"Tee": {"chain": mirror}})).allow("");
    let (_running, rig) = (proxy.clone().start().await, Rig { old, new, proxy, dsbulk });

    // This also has the nodes compile their code, before anything is timed.
    let tenth = rig.create(Shape::Narrow, rows / 10).await?;
    rig.theirs(&tenth).await?;
    rig.ours(&tenth).await?;

    println!("On {}.\n", machine::description());
    println!("| Table | Tool | Rows a second | CPU per row | Peak memory |\n|---|---|--:|--:|--:|");
    let small = tenth.show("Ours", rig.ours(&tenth).await?);
    let mut targets = Vec::new();
    for shape in [Shape::Narrow, Shape::Clustered, Shape::Lists] {
        let table = rig.create(shape, rows).await?;
        let ours = table.show("Ours", rig.ours(&table).await?);
        let theirs = table.show("DSBulk", rig.theirs(&table).await?);
        targets.push((format!("{shape:?}: time, to DSBulk's"), ours.seconds / theirs.seconds, 1.0));
        targets.push((format!("{shape:?}: CPU, to DSBulk's"), ours.cpu_seconds / theirs.cpu_seconds, 0.2));
        targets.push((format!("{shape:?}: MiB"), ours.mebibytes, MAX_MEBIBYTES));
        if shape == Shape::Narrow {
            // A fifth more is allowed for noise.
            targets.push(("Ten times the rows: time".into(), ours.seconds / small.seconds, 12.0));
            targets.push(("Ten times the rows: memory".into(), ours.mebibytes / small.mebibytes, 1.2));
        }
    }
    for (shape, rows) in [(Shape::OnePartition, rows), (Shape::LargeCells, rows / 100)] {
        let table = rig.create(shape, rows).await?;
        targets.push((format!("{shape:?}: MiB"), table.show("Ours", rig.ours(&table).await?).mebibytes, MAX_MEBIBYTES));
    }
    println!("\n| Measure | Ours | At most | Target |\n|---|--:|--:|---|");
    for (what, measured, most) in &targets {
        println!("| {what} | {measured:.2} | {most} | {} |", if measured <= most { "met" } else { "MISSED" });
    }
    Ok(if targets.iter().all(|(_, measured, most)| measured <= most) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Rig {
    async fn create(&self, shape: Shape, rows: u64) -> Result<Table> {
        let table = Table { shape, rows };
        for statement in table.schema() {
            tokio::join!(self.old.execute(&statement), self.new.execute(&statement));
        }
        table.fill(self.old.node(0).address).await?;
        self.old.nodetool(0, &["flush"]).await;
        Ok(table)
    }

    async fn ours(&self, table: &Table) -> Result<Cost> {
        let janitor = Janitor::new();
        let mut command = self.proxy.command(&janitor);
        command.args(["migrate", "copy", "--restart", "--table", &table.name()]);
        self.checked(table, Cost::of(&mut command, &janitor)).await
    }

    async fn theirs(&self, table: &Table) -> Result<Cost> {
        self.checked(table, self.dsbulk.copy(&table.name(), [&self.old, &self.new].map(|it| it.node(0).address))).await
    }

    /// Runs `copy` into an empty table, and counts the rows afterwards.
    async fn checked(&self, table: &Table, copy: impl Future<Output = Result<Cost>>) -> Result<Cost> {
        self.new.execute(&format!("TRUNCATE bench.{}", table.name())).await;
        let cost = copy.await?;
        let copied = table.count(self.new.node(0).address).await?;
        ensure!(copied == table.rows, "{copied} of {} rows were copied", table.rows);
        Ok(cost)
    }
}

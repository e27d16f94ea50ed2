//! The side-by-side comparison with nothing scripted: the `scylla` driver and one Cassandra node.

use anyhow::{Result, ensure};
use clap::Parser;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::prepared::PreparedStatement;
use shotover_bench::contender::{Contender, Lineup};
use shotover_bench::machine;
use shotover_bench::meter::{Meter, Sample, Timing};
use shotover_bench::report::Report;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use test_helpers::cluster::ClusterSpec;
use tokio::task::JoinSet;

const RACK: &str = "rack1";
const ROWS: i32 = 1000;
const WORKLOADS: [(&str, usize); 2] = [("1 in flight", 1), ("64 in flight", 64)];
/// The JVM needs this much load to compile its read path.
const JVM_WARM_UP: Duration = Duration::from_secs(30);

/// Runs prepared reads of 100 bytes from a real node, through each proxy in turn.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    lineup: Lineup,

    #[command(flatten)]
    timing: Timing,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Options { lineup, timing } = Options::parse();
    let contenders = lineup.contenders()?;
    // Started before anything is pinned: the node is the bottleneck, and may use every core.
    let cluster = ClusterSpec::racks(&[RACK]).start().await;
    let node = cluster.node(0).address;
    fill(&cluster.session().await).await?;
    machine::prepare()?;
    read_through(node, node, None, 64, Timing { seconds: JVM_WARM_UP, ..timing }).await?;

    let mut report = Report::default();
    for round in 0..timing.rounds {
        for (name, in_flight) in WORKLOADS {
            for contender in Contender::in_turn(&contenders, round).filter(|it| lineup.runs(it.kind, name)) {
                let proxy = contender.start(&[node], RACK, None).await?;
                let outcome = read_through(proxy.address, node, proxy.pid, in_flight, timing).await;
                report.add(round, name, contender.kind, outcome);
            }
        }
    }
    println!("{}", report.table(timing));
    ensure!(report.ours_was_faultless(), "some of our runs failed or had errors");
    Ok(())
}

fn value_of(key: i32) -> String {
    format!("{key:0100}")
}

async fn fill(session: &Session) -> Result<()> {
    for ddl in [
        "CREATE KEYSPACE shop WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}",
        "CREATE TABLE shop.items (key int PRIMARY KEY, value text)",
    ] {
        session.query_unpaged(ddl, ()).await?;
    }
    let insert = session.prepare("INSERT INTO shop.items (key, value) VALUES (?, ?)").await?;
    for key in 0..ROWS {
        session.execute_unpaged(&insert, (key, value_of(key))).await?;
    }
    Ok(())
}

async fn read_through(
    proxy: SocketAddr,
    node: SocketAddr,
    pid: Option<u32>,
    in_flight: usize,
    timing: Timing,
) -> Result<Sample> {
    // A TCP proxy lets the driver learn the node's own address, which must not lead past it.
    let always_the_proxy = HashMap::from([(node, proxy), (proxy, proxy)]);
    let builder = SessionBuilder::new().known_node_addr(proxy).fetch_schema_metadata(false);
    let session = Arc::new(builder.address_translator(Arc::new(always_the_proxy)).build().await?);
    let select = session.prepare("SELECT value FROM shop.items WHERE key = ?").await?;

    let meter = Meter::default();
    let readers = (0..in_flight).map(|_| read(session.clone(), select.clone(), meter.clone()));
    meter.measure(pid, timing, readers.collect::<JoinSet<_>>()).await
}

async fn read(session: Arc<Session>, select: PreparedStatement, meter: Meter) -> Result<()> {
    while !meter.has_stopped() {
        let (key, sent) = (fastrand::i32(0..ROWS), Instant::now());
        match session.execute_unpaged(&select, (key,)).await {
            Ok(result) => {
                let (value,): (String,) = result.into_rows_result()?.single_row()?;
                ensure!(value == value_of(key), "key {key} was answered with {value}");
                meter.tally().success(sent.elapsed());
            }
            Err(error) => meter.tally().error(|| error.to_string()),
        }
    }
    Ok(())
}

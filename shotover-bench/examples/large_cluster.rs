//! What a cluster of 1,000 nodes costs the proxy: its ring, and each `prepare_on` mode.
//!
//! `cargo run --release -p shotover-bench --example large_cluster`

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shotover::internals::large_ring::Description;
use shotover_bench::allocator::{Counting, live_bytes};
use std::process::ExitCode;
use std::time::Instant;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::scripted::{DATA_CENTER, KEYSPACE, READ, ScriptedCluster};
use test_helpers::wait;
use test_helpers::wire::Client;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const NODES: usize = 1000;
const TOKENS: usize = 256;
const KEYSPACES: usize = 100;
const RACKS: [&str; 3] = ["rack1", "rack2", "rack3"];
const LOOKUPS: usize = 2_000_000;
const STATEMENTS: usize = 10;
const READS: usize = 10_000;

/// Set to make this program a proxy.
const BE_PROXY: &str = "SHOTOVER_SIMULATION_PROXY";

fn main() -> Result<ExitCode> {
    if std::env::var_os(BE_PROXY).is_some() {
        return Ok(shotover::run());
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    println!("{NODES} nodes x {TOKENS} tokens, {KEYSPACES} keyspaces; times are the median of 5 (fastest to slowest)");
    let cluster = Description::new(NODES, TOKENS, KEYSPACES);
    measure_build("ring", || cluster.build_ring());
    measure_build("system tables", || cluster.build_system_tables());
    let look_up = cluster.build_ring();
    for keyspaces in [1, KEYSPACES] {
        let time = time(1e9 / LOOKUPS as f64, || assert_eq!(look_up(LOOKUPS, keyspaces), LOOKUPS));
        println!("token and replicas of random keys, over {keyspaces} keyspaces: {time} ns");
    }

    println!("\nOne worker, {NODES} scripted nodes, factor 3 on 3 racks: {STATEMENTS} statements, then {READS} reads");
    for mode in ["all", "local_rack"] {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure_preparing(mode))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// In seconds times `scale`.
fn time<T>(scale: f64, work: impl Fn() -> T) -> String {
    let mut times = [(); 5].map(|()| {
        let start = Instant::now();
        let _result = work();
        start.elapsed().as_secs_f64() * scale
    });
    times.sort_by(f64::total_cmp);
    format!("{:.0} ({:.0} to {:.0})", times[2], times[0], times[4])
}

fn measure_build<T>(name: &str, build: impl Fn() -> T) {
    let (before, built) = (live_bytes(), build());
    let mebibytes = (live_bytes() - before) as f64 / f64::from(1 << 20);
    drop(built);
    println!("{name}: built in {} ms, holds {mebibytes:.1} MiB", time(1e3, build));
}

async fn measure_preparing(mode: &str) -> Result<()> {
    let racks: Vec<_> = RACKS.into_iter().cycle().take(NODES).collect();
    let cluster = ScriptedCluster::racks(&racks).keyspace(KEYSPACE, RACKS.len()).start();
    let proxy = ProxyBuilder::new(std::env::current_exe()?).env(BE_PROXY, "1");
    let proxy = proxy.cluster_sink(&[cluster.node(0).address], DATA_CENTER, RACKS[0]);
    let proxy = proxy.sink_key("prepare_on", serde_json::json!(mode)).start().await;

    let (mut client, mut statements) = (Client::connect(proxy.address()).await?, Vec::new());
    for number in 1..=STATEMENTS {
        let text = format!("{READ} LIMIT {number}");
        statements.push(client.prepare(&text).await?);
        // The client is answered as soon as one node is.
        let wanted = || cluster.nodes().iter().filter(|node| mode == "all" || node.rack == RACKS[0]);
        wait::until("the nodes to prepare it", async || wanted().all(|node| node.has_prepared(&text))).await;
    }
    for (key, statement) in (0..READS).zip(statements.iter().cycle()) {
        client.call(statement.execute().value(key.to_string())).await?;
    }
    ensure!(cluster.count(|it| it.ran && it.touches_items()) == READS, "some reads did not run once");

    let sockets: usize = cluster.nodes().iter().map(|node| node.open_connections()).sum();
    let (prepares, mebibytes) = (cluster.count(|it| it.is_prepare()), proxy.resident_bytes() >> 20);
    let elsewhere = cluster.count(|it| it.touches_items() && racks[it.node] != RACKS[0]);
    println!(
        "prepare_on {mode}: {sockets} sockets, {prepares} PREPAREs, {elsewhere} reads left the rack, {mebibytes} MiB resident"
    );
    proxy.shutdown().await;
    Ok(())
}

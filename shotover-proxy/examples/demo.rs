//! Starts a three-rack Cassandra and the proxy, and shows where each request went. Run by `./dev demo`.

use anyhow::{Result, bail, ensure};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};
use test_helpers::cluster::{Cluster, ClusterSpec};
use test_helpers::loopback::{self, CQL_PORT};
use test_helpers::proxy::ProxyBuilder;
use test_helpers::relay::Tap;

const ADMIN_PORT: u16 = 9001;
const PLANETS: [(&str, i32); 6] =
    [("Mercury", 88), ("Venus", 225), ("Earth", 365), ("Mars", 687), ("Jupiter", 4333), ("Saturn", 10759)];

#[tokio::main]
async fn main() -> Result<()> {
    let stay_up = match std::env::args().nth(1).as_deref() {
        None => true,
        Some("--once") => false,
        Some(other) => bail!("unknown argument {other}: the only one is --once"),
    };
    tokio::select! {
        outcome = demo(stay_up) => outcome,
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}

async fn demo(stay_up: bool) -> Result<()> {
    // Cargo puts examples one folder below the binaries.
    let binary = std::env::current_exe()?.parent().unwrap().with_file_name("shotover-proxy");
    ensure!(binary.exists(), "{} is missing: run ./dev demo", binary.display());

    let cluster = with_progress(ClusterSpec::racks(&["rack1", "rack2", "rack3"]).relays().start()).await;
    for node in cluster.nodes() {
        println!("  {} {}", node.rack, node.address);
    }

    let (contact_point, address) = (cluster.node(0).address, free_address(CQL_PORT));
    let admin = free_address(ADMIN_PORT);
    println!("\n$ shotover-proxy --contact-point {contact_point} --listen {address} --admin {admin}");
    let proxy = ProxyBuilder::new(binary).listen(address).contact_point(contact_point);
    let _proxy = proxy.args(["--admin", &admin.to_string()]).allow("").start().await;

    let session = SessionBuilder::new().known_node_addr(address).build().await?;
    let known: Vec<String> =
        session.get_cluster_state().get_nodes_info().iter().map(|node| node.address.to_string()).collect();
    println!("The scylla driver connected. All that it knows of the cluster: {}", known.join(", "));
    write_and_read(&session, &cluster).await?;

    println!("\nTo connect yourself (pip install cqlsh):");
    println!("  cqlsh {} {} -e 'SELECT * FROM demo.planets'", address.ip(), address.port());
    println!("The status page is at http://{admin}/");
    if stay_up {
        println!("A little traffic keeps it busy. Ctrl-C stops everything and deletes the data.");
        keep_busy(&session).await;
    }
    Ok(())
}

/// Reads that favour one partition, some writes, and now and then a scan. Errors are the page's to show.
async fn keep_busy(session: &Session) {
    let mut ticks = tokio::time::interval(Duration::from_millis(20));
    loop {
        ticks.tick().await;
        let (name, year_days) = PLANETS[fastrand::usize(..PLANETS.len())];
        let statement = match fastrand::u8(..100) {
            0..2 => "SELECT name FROM demo.planets WHERE year_days > 400 ALLOW FILTERING".into(),
            2..20 => format!("UPDATE demo.planets SET year_days = {year_days} WHERE name = '{name}'"),
            20..50 => format!("SELECT year_days FROM demo.planets WHERE name = '{name}'"),
            _ => "SELECT year_days FROM demo.planets WHERE name = 'Earth'".into(),
        };
        drop(session.query_unpaged(statement, ()).await);
    }
}

async fn write_and_read(session: &Session, cluster: &Cluster) -> Result<()> {
    println!("\nEach row has one replica. The proxy finds it from the partition key.\n");
    let keyspace = "CREATE KEYSPACE demo WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}";
    session.query_unpaged(keyspace, ()).await?;
    session.query_unpaged("CREATE TABLE demo.planets (name text PRIMARY KEY, year_days int)", ()).await?;
    let insert = session.prepare("INSERT INTO demo.planets (name, year_days) VALUES (?, ?)").await?;
    let select = session.prepare("SELECT year_days FROM demo.planets WHERE name = ?").await?;

    println!("  {:8} {:>9}  {:28} read from", "name", "year_days", "written to");
    for (name, year_days) in PLANETS {
        let tap = cluster.tap();
        session.execute_unpaged(&insert, (name, year_days)).await?;
        let writer = receiver(cluster, &tap, name);

        let tap = cluster.tap();
        let (stored,): (i32,) = session.execute_unpaged(&select, (name,)).await?.into_rows_result()?.single_row()?;
        ensure!(stored == year_days, "wrote {year_days} for {name}, but read {stored}");
        println!("  {name:8} {stored:9}  {writer:28} {}", receiver(cluster, &tap, name));
    }
    Ok(())
}

/// As seen by the relays in front of the nodes, not as told by the proxy.
fn receiver(cluster: &Cluster, tap: &Tap, key: &str) -> String {
    let nodes = tap.nodes_that_received(key).into_iter().map(|index| cluster.node(index));
    nodes.map(|node| format!("{} {}", node.rack, node.address)).collect::<Vec<_>>().join(", ")
}

/// On 127.0.0.1, unless something is already there.
fn free_address(port: u16) -> SocketAddr {
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    if TcpListener::bind(usual).is_ok() { usual } else { (loopback::reserve(), port).into() }
}

async fn with_progress<T>(work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(Duration::from_secs(5), &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => eprintln!("  waiting for the nodes ({} s)", started.elapsed().as_secs()),
        }
    }
}

//! Moves a small shop from Cassandra 4.1 to 5.0 while it takes orders. Run by `./dev demo migrate`.

use anyhow::{Result, ensure};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use serde_json::json;
use std::cell::Cell;
use std::time::Duration;
use test_helpers::cluster::{Cluster, ClusterSpec, Version};
use test_helpers::proxy::ProxyBuilder;

const SCHEMA: [&str; 3] = [
    "CREATE KEYSPACE shop WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}",
    "CREATE TABLE shop.carts (customer int PRIMARY KEY, items list<int>)",
    "CREATE TABLE shop.sold (item int PRIMARY KEY, n counter)",
];
const EARLIER_ORDERS: i32 = 2000;

#[tokio::main]
async fn main() -> Result<()> {
    // Cargo puts examples one folder below the binaries.
    let binary = std::env::current_exe()?.parent().unwrap().with_file_name("shotover-proxy");
    ensure!(binary.exists(), "{} is missing: run ./dev demo migrate", binary.display());
    let start = |version| ClusterSpec::racks(&["rack1"]).version(version).start();
    let (old, new) = tokio::join!(start(Version::V4_1), start(Version::V5_0));

    let direct = old.session().await;
    for statement in SCHEMA {
        direct.query_unpaged(statement, ()).await?;
    }
    for _ in 0..EARLIER_ORDERS {
        order(&direct).await?;
    }
    println!("\nThe old cluster has {EARLIER_ORDERS} orders, and the new one is empty.");

    let in_front_of = |cluster: &Cluster| ProxyBuilder::new(&binary).cluster_sink(&cluster.addresses(), "dc1", "rack1");
    let mirror = in_front_of(&new).topology()["sources"][0]["Cassandra"]["chain"].take();
    let files = in_front_of(&old).transform(json!({"Tee": {"writes_only": true, "chain": mirror}})).allow("");
    let proxy = files.clone().start().await;
    let application = SessionBuilder::new().known_node_addr(proxy.address()).build().await?;
    println!("From now on an application sends orders through a proxy with a Tee.");

    let (orders, is_done) = (Cell::new(EARLIER_ORDERS), Cell::new(false));
    let ordering = async {
        while !is_done.get() {
            order(&application).await?;
            orders.update(|orders| orders + 1);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    let migrating = async {
        for step in ["check --apply", "copy --rate 300", "verify", "switch new", "status"] {
            println!("\n$ shotover-proxy -t topology.yaml -c config.yaml migrate {step}");
            let exit = files.spawn_command(&format!("migrate {step}")).exit().await;
            print!("{}", exit.output);
            ensure!(exit.code == Some(0), "migrate {step} failed");
        }
        is_done.set(true);
        Ok(())
    };
    tokio::try_join!(ordering, migrating)?;

    let total = new.session().await.query_unpaged("SELECT sum(n) FROM shop.sold", ()).await?;
    let (scylla::value::Counter(sold),) = total.into_rows_result()?.single_row()?;
    println!(
        "\nThere were {} orders in all, and none failed. The new cluster's counters add up to {sold}.",
        orders.get()
    );
    ensure!(sold == i64::from(orders.get()), "the counters are wrong");
    Ok(())
}

async fn order(session: &Session) -> Result<()> {
    let (customer, item) = (fastrand::i32(0..1000), fastrand::i32(0..200));
    session
        .query_unpaged(format!("UPDATE shop.carts SET items = items + [{item}] WHERE customer = {customer}"), ())
        .await?;
    session.query_unpaged(format!("UPDATE shop.sold SET n = n + 1 WHERE item = {item}"), ()).await?;
    Ok(())
}

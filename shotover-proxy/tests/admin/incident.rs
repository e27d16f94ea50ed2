//! An incident on real Cassandra, solved from the status page as `docs/operations.md` describes.

use crate::commands::expect;
use crate::port::{self, BINARY, application};
use crate::rules::query_rules;
use scylla::client::SelfIdentity;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use serde_json::json;
use std::time::Duration;
use test_helpers::browser::Browser;
use test_helpers::cluster::{Cluster, ClusterSpec};
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::wire::{Client, Request, code};
use tokio::task::JoinSet;
use tokio::time::sleep;

const LOGIN: Option<(&str, &str)> = Some(("cassandra", "cassandra"));
const SCAN: &str = "SELECT count(*) FROM shop.orders WHERE status = 'lost' ALLOW FILTERING";
const ORDERS: i32 = 20_000;
const HOT_PRODUCT: i32 = 4711;

#[tokio::test]
async fn a_scan_and_a_hot_partition_are_found_and_stopped() {
    stage(&["rack1"]).await;
}

/// With SCREENSHOT=PATH it lingers, so that the charts fill, and saves the page during the incident.
#[tokio::test]
#[ignore = "starts three nodes; run by ./dev test --full"]
async fn so_is_a_dead_node() {
    stage(&["rack1", "rack2", "rack3"]).await;
}

async fn stage(racks: &[&str]) {
    let screenshot = std::env::var_os("SCREENSHOT");
    let linger = async |seconds| sleep(Duration::from_secs(if screenshot.is_some() { seconds } else { 0 })).await;
    let cluster = ClusterSpec::racks(racks).login().start().await;
    create_shop(&cluster).await;
    let builder = ProxyBuilder::new(BINARY).cluster_sink(&cluster.addresses(), "dc1", "rack1").allow("is down");
    let builder = builder.env("SHOTOVER_USERNAME", "cassandra").env("SHOTOVER_PASSWORD", "cassandra");
    let builder = builder.config_key("observability", json!({"show_partition_keys": true}));
    let (mut proxy, port) = port::start(builder.clone()).await;
    let mut browser = Browser::open(&format!("http://{}/", port.0)).await;

    let mut applications = JoinSet::new();
    applications.spawn(repeat(
        driver(&proxy, "storefront").await,
        "SELECT name, price FROM shop.products WHERE id = ?",
        None,
    ));
    applications.spawn(repeat(
        driver(&proxy, "checkout").await,
        "UPDATE shop.orders SET status = 'paid' WHERE id = ?",
        None,
    ));
    applications.spawn(repeat(driver(&proxy, "accounts").await, "SELECT status FROM shop.orders WHERE id = ?", None));
    linger(30).await;
    let hot_read = "SELECT price FROM shop.products WHERE id = ?";
    applications.spawn(repeat(driver(&proxy, "flash-sale").await, hot_read, Some(HOT_PRODUCT)));
    for _ in 0..4 {
        applications.spawn(scan_until_denied(application(&proxy, "reporting", LOGIN).await));
    }
    linger(20).await;
    if racks.len() > 1 {
        cluster.kill(0).await;
        browser.text_with("#nodes tr:has(.pill.bad)", &cluster.node(0).address.to_string()).await;
        // Until then the other nodes wait for it, and their own timeouts would blur the picture.
        cluster.wait_until_seen_down(0).await;
    }
    let mut careless = application(&proxy, "back-office", LOGIN).await;
    careless.call(Request::prepare("SELECT nmae FROM shop.products WHERE id = ?")).await.unwrap().error().unwrap();
    assert!(Client::to(proxy.address()).application("importer").login("etl", "stale").connect().await.is_err());
    browser.text_with("#errors", "SELECT nmae FROM shop.products").await;
    browser.text_with("#errors", "etl").await;
    linger(15).await;

    let costliest = browser.text_with("#statements tbody tr", "WHERE status = ? ALLOW FILTERING").await;
    assert!(costliest.contains("reporting"), "{costliest}");
    let fingerprint = browser.text_with("#statements tbody tr .copyable", "q").await;
    let mut client = application(&proxy, "operator", LOGIN).await;
    let token = client.call(format!("SELECT token(id) AS t FROM shop.products WHERE id = {HOT_PRODUCT}")).await;
    let token = token.unwrap().rows().unwrap().get::<i64>(0, "t").unwrap().to_string();
    assert!(browser.text_with("#partitions tbody tr", &token).await.contains("shop.products"));
    let explain = builder.args(["explain", &hot_read.replace('?', &HOT_PRODUCT.to_string())]);
    expect(&explain.run_to_exit().await, 0, &[&format!("token         {token}")]);
    if let Some(path) = screenshot {
        let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
        browser.call("Emulation.setEmulatedMedia", dark).await;
        browser.save(1440, path.as_ref()).await;
    }

    let key = "day = '2026-12-29' AND at = '2026-12-29T08:12:54.120Z' AND ip = '10.1.2.3'";
    client.call(format!("SELECT day FROM shop.visits WHERE {key}")).await.unwrap().rows().unwrap();
    browser.text_with("#partitions", key).await;

    let rules = query_rules(json!([
        {"name": "lost-orders-report", "match": {"fingerprint": fingerprint}, "action": {"Deny": {}}},
        {"name": "no-scans", "match": {"no_partition_key": true}, "action": {"Deny": {}}},
    ]));
    proxy.reload(|files| files.transform(rules)).await;
    for _ in 0..4 {
        applications.join_next().await.unwrap().unwrap();
    }
    browser.text_with("#rules", "lost-orders-report").await;
    // A highlight takes ten requests a second, which the scans may not leave a busy machine.
    browser.text_with("#partitions tbody tr:has(.warn)", &token).await;
    assert!(client.call("SELECT id FROM shop.orders").await.unwrap().error().unwrap().message.contains("no-scans"));
    let latecomer = driver(&proxy, "latecomer").await;
    latecomer.query_unpaged("SELECT status FROM shop.orders WHERE id IN (1, 2)", ()).await.unwrap();
    assert_eq!(port.metrics().await.sum("shotover_reloads_total", "success"), 1.0);

    let limit = json!({"Limit": {"requests_per_second": 5, "per": "partition"}});
    let rule = json!({"name": "kettle", "match": {"table": "products", "token": token}, "action": limit});
    let remedies = [query_rules(json!([rule])), json!({"MergeReads": {"cache_ms": 2000}}), json!("LoadShedding")];
    proxy.reload(|files| remedies.into_iter().fold(files, ProxyBuilder::transform)).await;
    browser.text_with("main", &format!("kettle\ttoken {token} of shop.products")).await;
    browser.text_with("main", "shop\tproducts\tcached").await;
    applications.shutdown().await;
}

async fn create_shop(cluster: &Cluster) {
    let replication = format!("{{'class': 'NetworkTopologyStrategy', 'dc1': {}}}", cluster.nodes().len());
    cluster.execute(&format!("CREATE KEYSPACE shop WITH replication = {replication}")).await;
    cluster.execute("CREATE TABLE shop.products (id int PRIMARY KEY, name text, price int)").await;
    cluster.execute("CREATE TABLE shop.orders (id int PRIMARY KEY, status text)").await;
    cluster.execute("CREATE TABLE shop.visits (day date, at timestamp, ip inet, PRIMARY KEY ((day, at, ip)))").await;
    cluster.execute(&format!("INSERT INTO shop.products (id, name, price) VALUES ({HOT_PRODUCT}, 'kettle', 9)")).await;
    let mut client = Client::to(cluster.node(0).address).login("cassandra", "cassandra").connect().await.unwrap();
    let insert = client.prepare("INSERT INTO shop.orders (id, status) VALUES (?, 'paid')").await.unwrap();
    for first in (0..ORDERS).step_by(50) {
        client.pipeline((first..first + 50).map(|id| insert.execute().value(id))).await.unwrap();
    }
}

async fn driver(proxy: &Proxy, application: &'static str) -> Session {
    let identity = SelfIdentity::new().with_application_name(application);
    let builder = SessionBuilder::new().known_node_addr(proxy.address()).user("cassandra", "cassandra");
    builder.connection_timeout(test_helpers::wait::TIMEOUT).custom_identity(identity).build().await.unwrap()
}

/// With `key`, or else with random ones. It carries on through errors, as an application would.
async fn repeat(session: Session, text: &'static str, key: Option<i32>) {
    let statement = session.prepare(text).await.unwrap();
    loop {
        drop(session.execute_unpaged(&statement, (key.unwrap_or_else(|| fastrand::i32(0..ORDERS)),)).await);
        sleep(Duration::from_millis(if key.is_some() { 2 } else { 15 })).await;
    }
}

async fn scan_until_denied(mut client: Client) {
    while client.call(Request::query(SCAN)).await.unwrap().error_code() != Some(code::INVALID) {}
}

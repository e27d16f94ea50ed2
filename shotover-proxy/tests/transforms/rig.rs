//! What the tests here have in common.

use serde_json::{Value, json};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::{http, wait};

pub const BINARY: &str = env!("CARGO_BIN_EXE_shotover-proxy");
const METRICS_PORT: u16 = 9001;

/// With the cluster sink, and metrics.
pub fn proxy_for(node: SocketAddr) -> ProxyBuilder {
    let builder = ProxyBuilder::new(BINARY).cluster_sink(&[node], "dc1", "rack1").unhurried();
    let metrics = SocketAddr::new(builder.address().ip(), METRICS_PORT);
    builder.config_key("observability_interface", json!(metrics))
}

/// A Tee with these keys, whose chain is a cluster sink.
pub fn tee_to(node: SocketAddr, mut keys: Value) -> Value {
    let host_id = uuid::Uuid::new_v4();
    keys["chain"] = json!([{"CassandraSinkCluster": {
        "first_contact_points": [node],
        "connect_timeout_ms": 10_000,
        "local_shotover_host_id": host_id,
        "shotover_nodes": [{"address": "127.0.0.1:9042", "data_center": "dc1", "rack": "rack1", "host_id": host_id}],
    }}]);
    json!({"Tee": keys})
}

async fn page(proxy: &Proxy, path: &str) -> String {
    http::get(SocketAddr::new(proxy.address().ip(), METRICS_PORT), path).await.unwrap().1
}

/// The sum of the series of `name` whose labels contain `part`.
pub async fn metric(proxy: &Proxy, name: &str, part: &str) -> f64 {
    let page = page(proxy, "/metrics").await;
    let series = page.lines().filter(|line| line.starts_with(&format!("{name}{{")) && line.contains(part));
    let values: Vec<f64> = series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert!(!values.is_empty(), "no series of {name} has {part}");
    values.iter().sum()
}

pub async fn status(proxy: &Proxy) -> String {
    page(proxy, "/status.json").await
}

pub async fn lost_writes(proxy: &Proxy) -> f64 {
    metric(proxy, "shotover_tee_lost_writes_total", "").await
}

pub async fn until_mirrored(proxy: &Proxy) {
    wait::until("the mirror's queue to empty", async || metric(proxy, "shotover_tee_queued_bytes", "").await == 0.0)
        .await;
}

#[derive(Clone, Copy)]
pub struct Switch(pub SocketAddr);

impl Switch {
    const PATH: &str = "/transform/tee/result-source";

    pub fn on_a_free_port() -> Self {
        Self(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap())
    }

    pub async fn get(self) -> String {
        http::get(self.0, Self::PATH).await.unwrap().1
    }

    pub async fn put(self, side: &str) -> u16 {
        http::request(self.0, "PUT", Self::PATH, side).await.unwrap().0
    }
}

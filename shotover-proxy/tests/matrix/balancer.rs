//! Two proxies behind HAProxy, restarted in turn under steady writes.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use futures_util::future::join_all;
use serde_json::json;
use test_helpers::drivers::{Driver, Load, Options};
use test_helpers::janitor::Janitor;
use test_helpers::proxy::{Proxy, ShotoverNode};
use test_helpers::traffic::setting;
use test_helpers::wire::Client;
use test_helpers::{http, loopback, wait};

use crate::backend::{Backend, builder, unique};
use crate::steady_writer::{APPEND, Damage, Pace, SteadyWriter, damage_from, finish_round};

const HTTP_PORT: u16 = 9001;

struct Haproxy {
    child: Child,
    _janitor: Janitor,
}

impl Haproxy {
    /// It checks `/readyz`, and never sends a refused connection to another proxy. `options` are for each server.
    async fn start(address: SocketAddr, proxies: &[Proxy], options: &str) -> Self {
        let server = |proxy: &Proxy| format!("  server {0} {0} check port {HTTP_PORT} {options}\n", proxy.address());
        let timeouts = String::from_iter(["connect", "client", "server"].map(|it| format!("  timeout {it} 2m\n")));
        let servers = String::from_iter(proxies.iter().map(server));
        let config =
            format!("listen cql\n  bind {address}\n  retries 0\n  option httpchk GET /readyz\n{timeouts}{servers}");
        let janitor = Janitor::new();
        let path = janitor.folder().join("haproxy.cfg");
        std::fs::write(&path, format!("global\n  maxconn 200\n{config}")).unwrap();
        let child = janitor.spawn(Command::new("haproxy").arg("-f").arg(path).stderr(Stdio::null()));
        wait::until_ok("HAProxy", async || Client::connect(address).await).await;
        Self { child, _janitor: janitor }
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

async fn until_ready(proxy: &Proxy) {
    let port = SocketAddr::new(proxy.address().ip(), HTTP_PORT);
    wait::until("readiness", async || matches!(http::get(port, "/readyz").await, Ok((200, _)))).await;
}

async fn restart_each(proxies: &mut [Proxy]) {
    for proxy in proxies {
        proxy.restart().await;
        until_ready(proxy).await;
    }
}

async fn damage_from_restarts(
    drivers: &[Driver],
    address: SocketAddr,
    pace: Pace,
    proxies: &mut [Proxy],
) -> Vec<(Driver, Damage)> {
    let change = async |writers: &[SteadyWriter]| {
        finish_round(writers).await;
        restart_each(proxies).await;
        finish_round(writers).await;
    };
    damage_from(drivers, Options::new(address), pace, change).await
}

/// Two proxies with nothing but the flags that the manual gives.
async fn behind_one_address() -> (SocketAddr, Vec<Proxy>, Haproxy) {
    let (node, address) = (Backend::three_racks().await.cluster.node(0).address, loopback::cql_address());
    let proxies = join_all([builder(), builder()].map(|proxy| {
        let port = SocketAddr::new(proxy.address().ip(), HTTP_PORT);
        proxy.contact_point(node).args([format!("--advertise={address}"), format!("--admin={port}")]).start()
    }))
    .await;
    join_all(proxies.iter().map(until_ready)).await;
    let balancer = Haproxy::start(address, &proxies, "").await;
    (address, proxies, balancer)
}

/// POOL_SIZE gives it another pool, for the figures of `docs/reload.md`.
#[tokio::test]
async fn java_with_a_pool_of_two_sees_at_most_four_errors() {
    let (address, mut proxies, _balancer) = behind_one_address().await;
    let options = Options { pool_size: Some(setting("POOL_SIZE").unwrap_or(2) as u8), ..Options::new(address) };
    let (_, mut session) =
        SteadyWriter::connect(Driver::Java, Backend::three_racks().await, options, Pace::FLAT_OUT).await;
    let keys = Vec::from_iter((0..1000).map(|_| unique("balanced")));
    session.start_load(&Load { statements: vec![APPEND.into()], keys, rate: 300 }).await.unwrap();
    restart_each(&mut proxies).await;
    let samples = session.stop_load().await.unwrap();
    let errors = Vec::from_iter(samples.iter().filter_map(|sample| sample.error.as_ref()));
    println!("{} writes, {} errors", samples.len(), errors.len());
    assert!(errors.len() <= 4 && samples.len() > 5000, "{:?}", errors.first());
}

/// It prints the figures of `docs/reload.md`.
#[tokio::test]
#[ignore = "most drivers have one connection here, and fail writes; run by ./dev test --full"]
async fn no_driver_loses_or_repeats_a_write() {
    let (address, mut proxies, _balancer) = behind_one_address().await;
    let drivers = [Driver::ALL, &[Driver::Gocql2, Driver::Java3]].concat();
    for (driver, damage) in damage_from_restarts(&drivers, address, Pace::BURSTS, &mut proxies).await {
        assert!(damage.is_only_errors(), "{driver}: {damage:?}");
    }
}

#[tokio::test]
#[ignore = "a variation; run by ./dev test --full"]
async fn nor_with_an_address_for_each_rack() {
    let backend = Backend::three_racks().await;
    let racks = ["rack1", "rack2"].map(|rack| ShotoverNode::new("dc1", rack));
    let start = |rack| {
        let proxy = backend.proxy().unhurried().among(&racks, rack).listen(loopback::cql_address());
        let port = SocketAddr::new(proxy.address().ip(), HTTP_PORT);
        proxy.config_key("observability_interface", json!(port)).start()
    };
    let mut proxies = join_all([0, 0, 1, 1].map(start)).await;
    join_all(proxies.iter().map(until_ready)).await;
    let balancers = racks.iter().zip(proxies.chunks(2)).map(|(rack, own)| Haproxy::start(rack.address, own, ""));
    let _balancers = join_all(balancers).await;
    let drivers = [Driver::Java, Driver::Python, Driver::Scylla];
    for (driver, damage) in damage_from_restarts(&drivers, racks[0].address, Pace::FLAT_OUT, &mut proxies).await {
        assert!(damage.is_only_errors(), "{driver}: {damage:?}");
    }
}

#[tokio::test]
async fn haproxys_own_headers_name_the_client() {
    for header in ["send-proxy", "send-proxy-v2 proxy-v2-options crc32c,unique-id"] {
        let (backend, address) = (Backend::three_racks().await, loopback::cql_address());
        let (balancers_source, folder) = (loopback::reserve(), tempfile::tempdir().unwrap());
        let (log, proxy) = (folder.path().join("audit.jsonl"), backend.proxy());
        let port = SocketAddr::new(proxy.address().ip(), HTTP_PORT);
        let proxy =
            proxy.config_key("observability_interface", json!(port)).transform(json!({"AuditLog": {"path": log}}));
        let proxies = [proxy.source_key("proxy_protocol", json!({"trusted": [balancers_source]})).start().await];
        until_ready(&proxies[0]).await;
        let _balancer = Haproxy::start(address, &proxies, &format!("source {balancers_source} {header}")).await;
        Client::connect(address).await.unwrap().call("SELECT key FROM system.local").await.unwrap().rows().unwrap();
        wait::until("a line", async || std::fs::read_to_string(&log).unwrap().contains(r#""client":"127.0.0.1:"#))
            .await;
    }
}

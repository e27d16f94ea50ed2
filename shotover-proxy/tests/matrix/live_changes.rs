//! Reloads, upgrades and restarts under steady writes that are not idempotent.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use futures_util::future::join_all;
use serde_json::json;
use test_helpers::drivers::{Driver, Options};
use test_helpers::proxy::ProxyBuilder;

use crate::backend::Backend;
use crate::steady_writer::{Damage, IN_FLIGHT, Pace, damage_from, finish_round};

const GOCQL_CONNECTIONS: usize = 2;

/// The local ends of this machine's established connections to `server`, as the kernel lists them.
fn connections_to(server: SocketAddr) -> BTreeSet<String> {
    const ESTABLISHED: &str = "01";
    let IpAddr::V4(ip) = server.ip() else { panic!("{server} is not IPv4") };
    // Java reaches IPv4 addresses through IPv6 sockets, whose addresses end the same way.
    let remote = format!("{:08X}:{:04X}", u32::from_ne_bytes(ip.octets()), server.port());
    let tables = ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let sockets = tables.iter().flat_map(|table| table.lines()).map(|line| line.split_whitespace().collect::<Vec<_>>());
    sockets.filter(|fields| fields[2].ends_with(&remote) && fields[3] == ESTABLISHED).map(|it| it[1].into()).collect()
}

#[tokio::test]
async fn no_driver_notices_twenty_reloads_and_five_upgrades() {
    let backend = Backend::three_racks().await;
    let mut proxy = backend.proxy().workers(2).upgradable().start().await;
    let damage = damage_from(Driver::ALL, Options::new(proxy.address()), Pace::FLAT_OUT, async |writers| {
        finish_round(writers).await;
        let before = connections_to(proxy.address());
        assert!(before.len() >= writers.len());

        for reload in 0..20 {
            // Every reload changes the chain, and every fifth replaces the sink too.
            let counter = json!({"QueryCounter": {"name": format!("counter{reload}")}});
            proxy
                .reload(|files| files.transform(counter).sink_key("connect_timeout_ms", json!(9000 + reload / 5)))
                .await;
            finish_round(writers).await;
        }
        for _ in 0..5 {
            proxy.upgrade().await;
            finish_round(writers).await;
        }
        let lost = &before - &connections_to(proxy.address());
        assert!(lost.is_empty(), "these connections were closed: {lost:?}");
    })
    .await;
    assert_eq!(damage, []);
}

#[tokio::test]
async fn a_rolling_restart_of_three_proxies_repeats_no_write_and_fails_none_but_gocqls() {
    let backend = Backend::three_racks().await;
    let start = |proxy: ProxyBuilder| proxy.unhurried().start();
    let mut proxies = join_all(backend.proxies(&["rack1", "rack2", "rack3"]).into_iter().map(start)).await;
    let drivers = [Driver::Java, Driver::Gocql, Driver::Python, Driver::Scylla];
    let damage = damage_from(&drivers, Options::new(proxies[0].address()), Pace::FLAT_OUT, async |writers| {
        let use_every_proxy = || join_all(writers.iter().map(|writer| writer.use_every_rack(backend)));
        use_every_proxy().await;
        for proxy in &mut proxies {
            proxy.stop().await;
            finish_round(writers).await;
            proxy.restart().await;
            use_every_proxy().await;
        }
    })
    .await;
    // gocql takes no hint to go, and races with the close of its last connection: see docs/reload.md.
    for (driver, Damage { errors, missing, repeated }) in damage {
        assert_eq!((driver, missing, repeated), (Driver::Gocql, errors.len(), 0), "{errors:?}");
        assert!(errors.len() <= proxies.len() * GOCQL_CONNECTIONS * IN_FLIGHT, "{errors:?}");
    }
}

#[tokio::test]
async fn drivers_are_never_left_without_a_node_when_two_proxies_restart_with_no_pause() {
    let backend = Backend::three_racks().await;
    let start = |proxy: ProxyBuilder| proxy.unhurried().start();
    let mut proxies = join_all(backend.proxies(&["rack1", "rack2"]).into_iter().map(start)).await;
    let drivers = [Driver::Java, Driver::Python, Driver::Scylla];
    let damage = damage_from(&drivers, Options::new(proxies[0].address()), Pace::FLAT_OUT, async |writers| {
        finish_round(writers).await;
        for proxy in &mut proxies {
            proxy.stop().await;
            finish_round(writers).await;
            proxy.restart().await;
        }
        finish_round(writers).await;
    })
    .await;
    assert_eq!(damage, []);
}

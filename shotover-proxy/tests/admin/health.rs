//! `/healthz`, `/readyz`, and the port itself.

use crate::port::{self, BINARY, Port, in_front_of};
use serde_json::json;
use test_helpers::proxy::{ProxyBuilder, Signal};
use test_helpers::scripted::{Gate, READ, ScriptedCluster};
use test_helpers::wire::{Client, Request};
use test_helpers::{loopback, wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

async fn until_readiness_is(port: Port, status: u16) -> String {
    wait::until_ok("readiness to change", async || {
        let answer = port.get("/readyz").await;
        if answer.0 == status { Ok(answer.1) } else { Err(answer) }
    })
    .await
}

#[tokio::test]
async fn is_ready_while_any_node_is_reachable() {
    let cluster = ScriptedCluster::racks(&["rack1", "rack2"]).start();
    let (_proxy, port) = port::start(in_front_of(&cluster).allow("is down").allow("Cannot reach")).await;
    until_readiness_is(port, 200).await;

    cluster.stop(0).await;
    port.status_when("node 0 to be down", |status| status["clusters"][0]["nodes"][0]["is_up"] == false).await;
    until_readiness_is(port, 200).await;

    cluster.stop(1).await;
    assert!(until_readiness_is(port, 503).await.contains("no node is reachable"));
    assert_eq!(port.get("/healthz").await.0, 200);

    cluster.start(1);
    until_readiness_is(port, 200).await;
}

/// The data path takes five seconds to give up on a silent node, and an idle proxy longer.
#[tokio::test]
async fn is_unready_before_silent_nodes_are_even_marked_down() {
    let cluster = ScriptedCluster::racks(&["rack1", "rack2", "rack3"]).start();
    let (_proxy, port) = port::start(in_front_of(&cluster).allow("is down").allow("Cannot reach")).await;
    until_readiness_is(port, 200).await;
    cluster.nodes().iter().for_each(|node| node.freeze());
    until_readiness_is(port, 503).await;
    assert!(port.metrics().await.sum("shotover_node_up", "") > 0.0);
}

#[tokio::test]
async fn is_ready_for_the_first_client_whose_login_it_will_borrow_but_not_with_a_wrong_one_of_its_own() {
    let cluster = ScriptedCluster::racks(&["rack1"]).role("app", "secret").start();
    let (_proxy, port) = port::start(ProxyBuilder::new(BINARY).contact_point(cluster.node(0).address)).await;
    until_readiness_is(port, 200).await;

    let wrong = in_front_of(&cluster).env("SHOTOVER_USERNAME", "app").env("SHOTOVER_PASSWORD", "wrong");
    let (proxy, port) = port::start(wrong).await;
    proxy.wait_for_log("Cannot reach").await;
    assert!(until_readiness_is(port, 503).await.contains("rejected the login"));
}

#[tokio::test]
async fn is_unready_but_healthy_while_it_drains() {
    let (cluster, gate) = (ScriptedCluster::racks(&["rack1"]).start(), Gate::default());
    let (mut proxy, port) = port::start(in_front_of(&cluster)).await;
    cluster.inject(gate.hold());
    let mut client = Client::connect(proxy.address()).await.unwrap();
    client.send(Request::query(READ).value("held")).await.unwrap();
    wait::until("the read to arrive", async || !cluster.nodes_that_received("held").is_empty()).await;
    assert_eq!(port.metrics().await.sum("shotover_node_requests_in_flight", ""), 1.0);

    proxy.signal(Signal::TERM);
    assert!(until_readiness_is(port, 503).await.contains("draining"));
    assert_eq!(port.get("/healthz").await.0, 200);
    gate.open();
    client.receive().await.unwrap().rows().unwrap();
    assert!(proxy.wait_for_exit().await.success());
}

#[tokio::test]
async fn the_config_file_opens_the_port_and_put_filter_sets_the_log_level() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let port = Port((loopback::reserve(), 9001).into());
    let proxy = in_front_of(&cluster).config_key("observability_interface", json!(port.0)).start().await;
    let (status, why) = port.request("PUT", "/filter", "shotover=loud").await;
    assert!(status == 500 && why.contains("shotover=loud"), "{status} {why}");
    assert_eq!(port.request("PUT", "/filter", "\n").await.0, 500);
    assert_eq!(port.request("PUT", "/filter", "info, shotover=debug\n").await, (200, "Filter set".into()));
    Client::connect(proxy.address()).await.unwrap().call(Request::startup(&[])).await.unwrap();
    assert_eq!(proxy.wait_for_log("Refused a request").await.level, "DEBUG");

    assert_eq!(port.request("POST", "/status.json", "").await.0, 405);
    assert_eq!(port.get("/../Cargo.toml").await.0, 404);
}

#[tokio::test]
async fn serves_clients_although_the_port_is_taken() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let builder = in_front_of(&cluster);
    let _taken = std::net::TcpListener::bind((builder.address().ip(), 9001)).unwrap();
    let (proxy, _) = port::start(builder).await;
    proxy.wait_for_complaint("Cannot serve metrics").await;
    Client::connect(proxy.address())
        .await
        .unwrap()
        .call(Request::query(READ).value("key"))
        .await
        .unwrap()
        .rows()
        .unwrap();
}

#[tokio::test]
async fn idle_connections_neither_pile_up_nor_keep_a_health_check_out() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let (proxy, port) = port::start(in_front_of(&cluster)).await;
    let mut idle = Vec::new();
    for _ in 0..400 {
        idle.push(tokio::net::TcpStream::connect(port.0).await.unwrap());
    }
    assert_eq!(port.get("/healthz").await.0, 200);
    wait::until("the oldest to be closed", async || proxy.descriptors() < 200).await;
}

/// HAProxy's checks look like this by default, and the tests' own client sends HTTP/1.1.
#[tokio::test]
async fn a_check_in_http_1_0_without_a_host_is_answered_and_closed() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let (_proxy, port) = port::start(in_front_of(&cluster)).await;
    let mut socket = tokio::net::TcpStream::connect(port.0).await.unwrap();
    socket.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
    let mut response = String::new();
    tokio::time::timeout(wait::TIMEOUT, socket.read_to_string(&mut response)).await.unwrap().unwrap();
    assert!(response.starts_with("HTTP/1.0 200 ") && response.ends_with("\r\n\r\nok\n"), "{response:?}");
}

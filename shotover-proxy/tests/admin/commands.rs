//! `check`, `init` and `explain`.

use crate::port::{BINARY, in_front_of};
use serde_json::json;
use std::path::Path;
use test_helpers::certificates::Authority;
use test_helpers::loopback;
use test_helpers::proxy::{Exit, ProxyBuilder, ShotoverNode};
use test_helpers::scripted::{DATA_CENTER, READ, ScriptedCluster};
use test_helpers::wire::{Client, Request};

/// Runs a command with no flag but these.
pub async fn run(arguments: &[&str]) -> Exit {
    ProxyBuilder::new(BINARY).args(arguments).run_to_exit().await
}

#[track_caller]
pub fn expect(exit: &Exit, code: i32, parts: &[&str]) {
    assert!(exit.code == Some(code) && parts.iter().all(|part| exit.output.contains(part)), "{parts:?} in {exit:#?}");
}

async fn check(builder: ProxyBuilder) -> Exit {
    builder.args(["check", "--connect"]).run_to_exit().await
}

#[tokio::test]
async fn check_reads_the_files_without_binding_or_dialling() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let builder = in_front_of(&cluster).args(["check"]);
    let _in_use = std::net::TcpListener::bind(builder.address()).unwrap();
    expect(&builder.clone().run_to_exit().await, 0, &["Nothing to fix"]);
    assert_eq!(cluster.node(0).accepted_connections(), 0);

    expect(&builder.clone().sink_key("read_timeut", json!(1)).run_to_exit().await, 1, &["read_timeut"]);
    expect(&builder.config_key("main_log_level", json!("a=loud")).run_to_exit().await, 1, &["main_log_level"]);
}

#[tokio::test]
async fn check_names_a_dead_node_a_wrong_rack_and_a_rack_without_a_proxy() {
    let cluster = ScriptedCluster::racks(&["rack1", "rack2", "rack3"]).start();
    let builder = |racks: &[&str]| {
        let proxies: Vec<_> = racks.iter().map(|rack| ShotoverNode::new(DATA_CENTER, rack)).collect();
        ProxyBuilder::new(BINARY).cluster_sink(&cluster.addresses()[..1], DATA_CENTER, "rack1").among(&proxies, 0)
    };
    let misspelt = builder(&["rack1"]).sink_key("fallback_data_centers", json!(["cd2"]));
    expect(&check(misspelt).await, 1, &["no data center \"cd2\""]);
    expect(&check(builder(&["rack1", "rack2"])).await, 0, &["warning  rack \"rack3\"", "Nothing to fix"]);

    cluster.stop(2).await;
    let dead = format!("PROBLEM  node {}", cluster.node(2).address);
    let exit = check(builder(&["rack1", "Rack2", "rack3"])).await;
    expect(&exit, 1, &[&dead, r#"has no rack "Rack2"; it has ["rack1", "rack2", "rack3"]"#, "2 problems"]);
}

#[tokio::test]
async fn check_tries_logins_and_certificates() {
    let (authority, stranger) = (Authority::new("cluster"), Authority::new("stranger"));
    let cluster = ScriptedCluster::racks(&["rack1"]).role("proxy", "hunter2").tls(&authority).start();
    let trusting = |authority: &Authority| {
        let tls = json!({"certificate_authority_path": authority.certificate_path(), "verify_hostname": true});
        in_front_of(&cluster).sink_key("tls", tls)
    };
    let with_password =
        |password| trusting(&authority).env("SHOTOVER_USERNAME", "proxy").env("SHOTOVER_PASSWORD", password);
    expect(&check(with_password("hunter2")).await, 0, &["answers over TLS as role \"proxy\"", "is in date"]);
    expect(&check(trusting(&authority)).await, 0, &["asks for a login", "SHOTOVER_USERNAME"]);
    expect(&check(trusting(&stranger)).await, 1, &["unknown authority", "client_encryption_options"]);
    let exit = check(with_password("hunter3")).await;
    expect(&exit, 1, &["rejected the login"]);
    assert!(!exit.output.contains("hunter3"));

    let expired = authority.issue_expired(&[loopback::reserve().into()]);
    let tls = json!({"certificate_path": expired.certificate_path, "private_key_path": expired.private_key_path});
    expect(&check(with_password("hunter2").source_key("tls", tls)).await, 1, &["has expired"]);
}

#[tokio::test]
async fn init_writes_files_that_serve_and_overwrites_none() {
    let cluster = ScriptedCluster::racks(&["rack1", "rack1", "../rack: 2"]).start();
    let (folder, placed) = (tempfile::tempdir().unwrap(), loopback::cql_address());
    let (out, contact_point) = (folder.path().to_str().unwrap(), cluster.node(2).address.to_string());
    let init = async |proxy: &str| {
        let mut command = tokio::process::Command::new(BINARY);
        let output = command.args(["init", "--contact-point", &contact_point, "--out", out, "--proxy", proxy]).output();
        let output = output.await.unwrap();
        Exit { code: output.status.code(), output: String::from_utf8([output.stdout, output.stderr].concat()).unwrap() }
    };
    expect(&init(&format!("rack9={placed}")).await, 1, &["must name one rack", "rack1"]);
    expect(&init(&format!("rack1={placed}")).await, 0, &["Wrote 3 files"]);

    let file = |name: &str| format!("{out}/{name}.yaml");
    let (config, topology) = (file("config"), file(&format!("topology-{DATA_CENTER}-rack1")));
    assert!(Path::new(&file(&format!("topology-{DATA_CENTER}----rack--2"))).exists());
    expect(&run(&["check", "--connect", "-c", &config, "-t", &topology]).await, 0, &["rack \"../rack: 2\""]);
    let admin = format!("{}:9001", placed.ip());
    let _proxy = ProxyBuilder::new(BINARY).args(["-c", &config, "-t", &topology, "--admin", &admin]).start().await;
    let mut client = Client::connect(placed).await.unwrap();
    let peers = client.call("SELECT rack FROM system.peers").await.unwrap().rows().unwrap();
    assert_eq!(peers.column::<String>("rack").unwrap(), ["../rack: 2"]);

    let before = std::fs::read(&topology).unwrap();
    expect(&init(&format!("rack1={placed}")).await, 1, &["nothing was written"]);
    assert_eq!(std::fs::read(&topology).unwrap(), before);
}

#[tokio::test]
async fn explain_names_the_node_that_the_proxy_then_uses() {
    let cluster = ScriptedCluster::racks(&["rack1", "rack1", "rack2", "rack2"]).keyspace("shop", 2).start();
    let proxy = in_front_of(&cluster).allow("is down").start().await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    let explain = async |text: &str| in_front_of(&cluster).args(["explain", text]).run_to_exit().await;
    let mut agree = async |key: u8, reason: &str| {
        let exit = explain(&format!("SELECT * FROM shop.items WHERE key = 0x{key:02x}")).await;
        cluster.take_received();
        client.call(Request::query(READ).value(vec![key])).await.unwrap().rows().unwrap();
        let node = cluster.nodes_that_ran([key])[0];
        expect(&exit, 0, &[&format!("goes to       {}", cluster.node(node).address), reason]);
        node
    };
    for key in 1..5 {
        agree(key, "a live replica in the proxy's rack").await;
    }
    cluster.stop(agree(0, "a live replica in the proxy's rack").await).await;
    agree(0, "the proxy's rack has no live replica").await;

    for (text, reason) in [
        ("SELECT * FROM shop.items", "one value for the partition key (key)"),
        ("SELECT * FROM shop.items WHERE token(key) > 7 AND token(key) <= 9", "a replica of its first token"),
        ("SELECT * FROM shop.missing", "no table shop.missing"),
        ("SELECT * FROM items", "give --keyspace"),
        ("SELECT * FROM system.peers", "answers this table itself"),
        ("DELETE FROM shop.items WHERE key = 0x01 IF EXISTS", "Paxos"),
        ("DROP TABLE shop.items", "stay on one node"),
    ] {
        expect(&explain(text).await, 0, &[reason]);
    }
    assert_eq!(cluster.count(|it| it.is_query_containing("DROP") || it.is_query_containing("DELETE")), 0);
}

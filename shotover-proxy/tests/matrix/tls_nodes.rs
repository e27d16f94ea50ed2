//! The names and ports by which the cluster sink reaches its nodes over TLS.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use openssl::hash::MessageDigest;
use serde_json::{Value, json};
use test_helpers::certificates::{Authority, Identity};
use test_helpers::cluster::ClusterSpec;
use test_helpers::drivers::{Driver, Options, Session, cqlsh};
use test_helpers::loopback::{self, CQL_PORT};
use test_helpers::proxy::{Exit, ProxyBuilder};
use test_helpers::relay::Relay;
use test_helpers::rig::{is_row_of, read};
use test_helpers::scripted::ScriptedCluster;
use test_helpers::wait;
use test_helpers::wire::{Client, Event};
use tokio_rustls::rustls::version::TLS13;

use crate::backend::{builder, identity_keys};
use crate::tls_tools::{EC, Folder, RSA, TlsPort, check, expect, trusting};

const TLS_PORT: u16 = 9142;
const RACK: [&str; 3] = ["rack1"; 3];

fn on_port(node: SocketAddr, port: u16) -> SocketAddr {
    SocketAddr::new(node.ip(), port)
}

fn proxy(contact_point: impl ToString, tls: Value) -> ProxyBuilder {
    let sink = builder().cluster_sink(&[], "dc1", "rack1").sink_key("tls", tls);
    sink.sink_key("first_contact_points", json!([contact_point.to_string()]))
}

/// A certificate from `root.crt` that has each node's IP address, and no DNS name.
fn by_address(folder: &Folder, nodes: &[SocketAddr]) -> Identity {
    let names: Vec<_> = nodes.iter().map(|node| format!("IP:{}", node.ip())).collect();
    folder.v3("by-address", "nodes", "root", &format!("subjectAltName={}", names.join(",")))
}

/// Opens `port` for TLS on each node, beside its plain one.
async fn open_ports(cluster: &ScriptedCluster, port: u16, identity: &Identity) -> Vec<TlsPort> {
    let mut ports = Vec::new();
    for node in cluster.addresses() {
        ports.push(TlsPort::open(on_port(node, port), node, identity, &TLS13).await);
    }
    ports
}

#[track_caller]
fn expect_nodes(exit: &Exit, nodes: impl IntoIterator<Item = SocketAddr>) {
    nodes.into_iter().for_each(|node| expect(exit, 0, &format!("ok       node {node} in rack")));
}

async fn until_all_nodes_serve(cluster: &ScriptedCluster, proxy: SocketAddr) {
    let (mut client, mut served) = (Client::connect(proxy).await.unwrap(), BTreeSet::new());
    wait::until("every node to serve a read", async || {
        let key = fastrand::u64(..).to_string();
        is_row_of(&client.call(read(&key)).await.unwrap(), &key).unwrap();
        served.extend(cluster.nodes_that_ran(&key));
        served.len() == cluster.nodes().len()
    })
    .await;
}

#[tokio::test]
async fn a_contact_points_name_is_sent_and_certificates_may_have_it_or_the_address() {
    let folder = Folder::new();
    let root = folder.self_signed("root", "root", EC).certificate_path;
    for has_name in [true, false] {
        let (cluster, port) = (ScriptedCluster::racks(&RACK).keyspace("shop", 1).start(), loopback::reserve_port());
        let (nodes, localhost) = (cluster.addresses(), SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let identity = match has_name {
            true => folder.v3("by-name", "nodes", "root", "subjectAltName=DNS:localhost"),
            false => by_address(&folder, &[&nodes[..], &[localhost]].concat()),
        };
        let mut ports = open_ports(&cluster, port, &identity).await;
        ports.push(TlsPort::open(localhost, nodes[0], &identity, &TLS13).await);
        let contact_point = format!("localhost:{port}");
        let sink = proxy(&contact_point, trusting(&root));

        until_all_nodes_serve(&cluster, sink.clone().start().await.address()).await;
        expect(&sink.args(["explain", "SELECT * FROM shop.items"]).run_to_exit().await, 0, "take turns");

        let out = format!("out-{has_name}");
        let init = builder().args(["--contact-point", &contact_point, "init", "--tls-authority"]).args([&root]);
        expect(&init.args(["--out"]).args([folder.path(&out)]).run_to_exit().await, 0, "Wrote 2 files");
        let [config, topology] = ["config", "topology-dc1-rack1"].map(|it| folder.path(&format!("{out}/{it}.yaml")));
        let written = builder().args(["-c"]).args([config]).args(["-t"]).args([topology]);
        expect_nodes(&check(written).await, nodes.iter().map(|&node| on_port(node, port)));

        let sent = BTreeSet::from_iter(ports.iter().flat_map(TlsPort::take_server_names));
        assert_eq!(sent, [Some("localhost".into())].into());
    }
}

#[tokio::test]
async fn a_name_that_java_would_refuse_is_not_sent_but_counts() {
    let (folder, cluster) = (Folder::new(), ScriptedCluster::racks(&RACK[..1]).start());
    let own = folder.self_signed("own", "node_1.localhost", EC);
    let ports = open_ports(&cluster, TLS_PORT, &own).await;
    // The first contact point answers, so the second is never looked up.
    let contact_points = json!([on_port(cluster.node(0).address, TLS_PORT), "node_1.localhost"]);
    let sink = proxy("", trusting(&own.certificate_path)).sink_key("first_contact_points", contact_points);
    until_all_nodes_serve(&cluster, sink.start().await.address()).await;
    assert_eq!(BTreeSet::from_iter(ports[0].take_server_names()), [None].into());
}

#[tokio::test]
async fn server_name_is_sent_and_is_the_only_name_that_counts() {
    let (folder, cluster) = (Folder::new(), ScriptedCluster::racks(&RACK).start());
    let root = folder.self_signed("root", "root", EC).certificate_path;
    let contact_point = on_port(cluster.node(0).address, TLS_PORT);
    let ports = open_ports(&cluster, TLS_PORT, &folder.v3("db", "nodes", "root", "subjectAltName=DNS:db.test")).await;
    let named = |name: Option<&str>| {
        let mut tls = trusting(&root);
        tls["server_name"] = json!(name);
        proxy(contact_point, tls)
    };

    let exit = check(named(Some("db.test"))).await;
    expect_nodes(&exit, cluster.addresses().into_iter().map(|node| on_port(node, TLS_PORT)));
    let sent = BTreeSet::from_iter(ports.iter().flat_map(TlsPort::take_server_names));
    assert_eq!(sent, [Some("db.test".into())].into());
    expect(&check(named(None)).await, 1, "wrong name");
    expect(&check(named(Some("other.test"))).await, 1, "wrong name");
    expect(&check(named(Some("db test"))).await, 1, "is not a DNS name");

    folder.run("openssl pkcs12 -export -passout file:password -in root.crt -nokeys -out root.p12");
    let init = builder().args(["--contact-point", &contact_point.to_string(), "init", "--tls-server-name", "db.test"]);
    let files = [("--tls-truststore", "root.p12"), ("--tls-truststore-password-file", "password"), ("--out", "out")];
    let init = init.args(files.map(|(flag, name)| format!("{flag}={}", folder.path(name).display())));
    expect(&init.run_to_exit().await, 0, "Wrote 2 files");
    let written = fs::read_to_string(folder.path("out/topology-dc1-rack1.yaml")).unwrap();
    assert!(written.contains(r#""server_name":"db.test""#) && written.contains("root.p12"), "{written}");
}

#[tokio::test]
async fn every_node_is_dialled_on_the_tls_port_and_an_event_for_its_plain_port_has_it_probed() {
    let (folder, cluster) = (Folder::new(), ScriptedCluster::racks(&RACK).keyspace("shop", 1).start());
    let (root, nodes) = (folder.self_signed("root", "root", EC).certificate_path, cluster.addresses());
    let ports = open_ports(&cluster, TLS_PORT, &by_address(&folder, &nodes)).await;
    let start = async || proxy(on_port(nodes[0], TLS_PORT), trusting(&root)).start().await;
    until_all_nodes_serve(&cluster, start().await.address()).await;

    // This proxy gets no requests, so only the event can make it dial the node.
    let proxy = start().await;
    Client::connect(proxy.address()).await.unwrap().call("SELECT * FROM system.local").await.unwrap().rows().unwrap();
    let last = ports.into_iter().next_back().unwrap();
    last.close().await;
    cluster.announce(&Event::Status { change: "DOWN".into(), node: nodes[2] });
    proxy.wait_for_log(&format!("Node {} is down", on_port(nodes[2], TLS_PORT))).await;
}

#[tokio::test]
async fn the_tls_port_is_found_once_a_peer_is_up_and_kept_while_none_is() {
    let (folder, cluster) = (Folder::new(), ScriptedCluster::racks(&RACK[..2]).keyspace("shop", 1).start());
    let (root, nodes) = (folder.self_signed("root", "root", EC).certificate_path, cluster.addresses());
    let _ports = open_ports(&cluster, TLS_PORT, &by_address(&folder, &nodes)).await;
    cluster.stop(1).await;
    let proxy = proxy(on_port(nodes[0], TLS_PORT), trusting(&root)).allow("is down").start().await;
    Client::connect(proxy.address()).await.unwrap().call(read("any")).await.unwrap();
    cluster.start(1);
    cluster.announce(&Event::Status { change: "UP".into(), node: nodes[1] });
    let reads_of_schema = || cluster.count(|it| it.node == 1 && it.is_query_containing("system_schema.columns"));
    until_all_nodes_serve(&cluster, proxy.address()).await;

    cluster.stop(0).await;
    wait::until("the other node to take the control connection", async || reads_of_schema() > 0).await;
    cluster.start(0);
    proxy.wait_for_log(&format!("Node {} is up", on_port(nodes[0], TLS_PORT))).await;
}

#[tokio::test]
async fn a_node_with_another_native_port_keeps_it() {
    const OTHER_PORT: u16 = CQL_PORT + 1;
    let spec = ScriptedCluster::racks(&RACK).edit_peers(|_, rows| {
        rows[1].insert("native_port", i32::from(OTHER_PORT).into());
    });
    let (folder, cluster) = (Folder::new(), spec.start());
    let (root, nodes) = (folder.self_signed("root", "root", EC).certificate_path, cluster.addresses());
    let dialled = [on_port(nodes[0], TLS_PORT), on_port(nodes[1], TLS_PORT), on_port(nodes[2], OTHER_PORT)];
    let identity = by_address(&folder, &nodes);
    for (address, node) in dialled.into_iter().zip(nodes) {
        TlsPort::open(address, node, &identity, &TLS13).await;
    }
    expect_nodes(&check(proxy(dialled[0], trusting(&root))).await, dialled);
}

#[tokio::test]
async fn a_port_that_is_forwarded_to_one_node_is_not_taken_for_the_others() {
    let authority = Authority::new("nodes");
    let cluster = ScriptedCluster::racks(&RACK).tls(&authority).start();
    let forwarded = on_port(cluster.node(0).address, TLS_PORT);
    let _relay = Relay::start(forwarded, &[cluster.node(0).address]);
    expect_nodes(&check(proxy(forwarded, trusting(&authority.certificate_path()))).await, cluster.addresses());
}

/// The nodes have an X.509 v1 certificate for `localhost`, a port for TLS, and trust a self-signed certificate.
#[tokio::test]
#[ignore = "starts two nodes of its own; run by ./dev test --full"]
async fn real_nodes_and_drivers_work_with_certificates_as_openssl_makes_them() {
    let (folder, port) = (Folder::new(), loopback::reserve_port());
    let root = folder.self_signed("root", "root", RSA).certificate_path;
    let node = folder.v1_with("node", "localhost", "root", (RSA, MessageDigest::sha256(), 30));
    let own = folder.self_signed("own", "proxy", RSA);
    folder.run("openssl pkcs12 -export -passout file:password -in own.crt -inkey own.key -out own.p12");
    let encryption = json!({
        "enabled": true,
        "require_client_auth": true,
        "ssl_context_factory": {
            "class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory",
            "parameters": {
                "private_key": node.bundle(),
                "trusted_certificates": fs::read_to_string(&own.certificate_path).unwrap(),
            },
        },
    });
    let spec = ClusterSpec::racks(&RACK[..2]).setting("native_transport_port_ssl", json!(port));
    let cluster = spec.setting("client_encryption_options", encryption).start().await;
    let nodes: Vec<_> = cluster.addresses().into_iter().map(|node| on_port(node, port)).collect();
    let _localhost = Relay::start((Ipv4Addr::LOCALHOST, port).into(), &nodes[..1]);
    let mut tls = trusting(&root);
    tls["keystore_path"] = json!(folder.path("own.p12"));
    tls["keystore_password_file"] = json!(folder.path("password"));
    let sink = proxy(format!("localhost:{port}"), tls);
    expect_nodes(&check(sink.clone()).await, nodes.clone());

    let ip = sink.address().ip();
    let names = format!("-subj /CN=proxy -addext subjectAltName=IP:{ip}");
    folder.run(&format!("openssl req -x509 -newkey {RSA} -nodes {names} -keyout ip.key -out ip.crt"));
    let (v1, self_signed) = (folder.v1("v1", &ip.to_string(), "root"), folder.identity("ip"));
    let options = |authority| Options { authority: Some(authority), ..Options::new(sink.address()) };
    let query = "SELECT keyspace_name FROM system_schema.keyspaces";
    let mut proxy = sink.clone().source_key("tls", identity_keys(&v1)).start().await;
    assert!(cqlsh(&options(root), query).await.unwrap().contains("system_auth"));

    proxy.reload(|it| it.source_key("tls", identity_keys(&self_signed))).await;
    let options = options(self_signed.certificate_path);
    let mut java = Session::connect(Driver::Java, &options).await.unwrap();
    java.execute(query).await.unwrap();

    proxy.allow(&nodes[0].to_string());
    cluster.stop(0).await;
    proxy.wait_for_log(&format!("Node {} is down", nodes[0])).await;
    assert!(cqlsh(&options, query).await.unwrap().contains("system_auth"));
}

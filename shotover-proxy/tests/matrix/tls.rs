//! Mutual TLS, and what the proxy says when TLS fails. The matrix's cells cover it when it works.

use std::net::SocketAddr;

use serde_json::{Value, json};
use test_helpers::certificates::{Authority, Identity};
use test_helpers::cluster::SUPERUSER;
use test_helpers::loopback;
use test_helpers::relay::Relay;
use test_helpers::wire::Client;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::backend::{Backend, builder, identity_keys};
use crate::schema::run;

const READ: &str = "SELECT id FROM matrix.items WHERE owner = 'nobody'";

fn trusting(authority: &Authority, verify_hostname: bool) -> Value {
    json!({"certificate_authority_path": authority.certificate_path(), "verify_hostname": verify_hostname})
}

async fn assert_reports(node: SocketAddr, tls: Value, cause: &str) {
    let proxy = builder().cluster_sink(&[node], "dc1", "rack1").sink_key("tls", tls).allow(&node.to_string());
    let line = proxy.start().await.wait_for_log(cause).await;
    assert!(line.is_complaint() && line.message.contains(&node.to_string()), "{line}");
}

#[tokio::test]
async fn both_sides_can_be_mutual() {
    let backend = Backend::with_logins().await;
    let (authority, stranger) = (Authority::new("clients"), Authority::new("stranger"));
    let builder = backend.proxy().sink_key("tls", backend.sink_tls());
    let mut tls = identity_keys(&authority.issue(&[builder.address().ip()]));
    tls["certificate_authority_path"] = json!(authority.certificate_path());
    let builder = builder.source_key("tls", tls);
    let plain = Client::to(builder.address()).login(SUPERUSER, SUPERUSER);
    let presenting = |identity: Option<Identity>| plain.clone().tls(authority.client_config(identity.as_ref()));

    for (connector, cause) in [
        (presenting(None), "presented no certificate"),
        (presenting(Some(authority.issue_expired(&[]))), "expired"),
        (presenting(Some(stranger.issue(&[]))), "unknown authority"),
        (plain.clone(), "does not speak TLS"),
    ] {
        // A proxy of its own, because refusals that follow each other closely are not all logged.
        let proxy = builder.clone().start().await;
        assert!(connector.connect().await.is_err(), "a client got in although: {cause}");
        proxy.wait_for_log(cause).await;
        run(&mut presenting(Some(authority.issue(&[]))).connect().await.unwrap(), READ).await;
    }
}

#[tokio::test]
async fn a_node_from_an_unknown_authority_is_refused_whether_or_not_names_are_checked() {
    let node = Backend::three_racks().await.cluster.node(0).address;
    let stranger = Authority::new("stranger");
    for verify_hostname in [true, false] {
        assert_reports(node, trusting(&stranger, verify_hostname), "unknown authority").await;
    }
}

#[tokio::test]
async fn a_node_with_the_wrong_name_is_refused_unless_names_are_not_checked() {
    let backend = Backend::with_logins().await;
    let alias = loopback::cql_address();
    let _relay = Relay::start(alias, &[backend.cluster.node(0).direct_address]);
    let mut tls = backend.sink_tls();
    assert_reports(alias, tls.clone(), "wrong name").await;

    tls["verify_hostname"] = json!(false);
    let proxy = builder().single_sink(alias).sink_key("tls", tls).start().await;
    run(&mut Client::to(proxy.address()).login(SUPERUSER, SUPERUSER).connect().await.unwrap(), READ).await;
}

/// The handshake fails before any CQL, so a bare TLS listener can stand in for the node.
#[tokio::test]
async fn a_node_with_an_expired_certificate_is_refused() {
    let (authority, node) = (Authority::new("nodes"), loopback::cql_address());
    let acceptor = TlsAcceptor::from(authority.server_config(&authority.issue_expired(&[node.ip()])));
    let listener = TcpListener::bind(node).await.unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let _ = acceptor.accept(socket).await;
        }
    });
    for verify_hostname in [true, false] {
        assert_reports(node, trusting(&authority, verify_hostname), "expired").await;
    }
}

#[tokio::test]
async fn a_node_that_wants_a_certificate_of_the_proxy_is_reported() {
    let cluster = &Backend::with_logins().await.cluster;
    assert_reports(cluster.node(0).address, trusting(cluster.authority(), true), "certificate").await;
}

#[tokio::test]
async fn unusable_files_stop_the_start_and_are_named() {
    let authority = Authority::new("any");
    let (good, other) = (authority.issue(&[]), authority.issue(&[]));
    let with_key = |path| Identity { private_key_path: path, ..good.clone() };
    for (identity, cause) in [
        (with_key(other.private_key_path), "does not match"),
        (with_key(other.certificate_path), "private key"),
        (with_key(good.private_key_path.with_extension("missing")), "No such file"),
    ] {
        let proxy = builder().single_sink(loopback::cql_address());
        let mut sink_tls = identity_keys(&identity);
        sink_tls["certificate_authority_path"] = json!(authority.certificate_path());
        sink_tls["verify_hostname"] = json!(true);
        for proxy in [proxy.clone().source_key("tls", identity_keys(&identity)), proxy.sink_key("tls", sink_tls)] {
            let exit = proxy.run_to_exit().await;
            let names_file = exit.output.contains(identity.private_key_path.to_str().unwrap());
            assert!(exit.code == Some(1) && names_file && exit.output.contains(cause), "{exit:?}");
        }
    }
}

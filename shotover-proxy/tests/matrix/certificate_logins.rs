//! Nodes that take a client certificate as a login, and a sink that has one.

use crate::backend::{Backend, builder, identity_keys};
use crate::schema::run;
use serde_json::{Value, json};
use test_helpers::cluster::{Cluster, ClusterSpec, SUPERUSER, SUPERUSER_IDENTITY, Tls, Version};
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::wire::{Client, ServerError, code, opcode};

const KEY: &str = "clients_use_certificate_role";
const FALLBACK: &str = "MutualTlsWithPasswordFallbackAuthenticator";

fn authenticator(class: &str) -> Value {
    json!({"class_name": class, "parameters": {"validator_class_name": "SpiffeCertificateValidator"}})
}

/// The certificate stands for the superuser. The role `app` has a password, and no rights.
async fn start(spec: ClusterSpec) -> Cluster {
    let cluster = spec.login().start().await;
    cluster.execute(&format!("ADD IDENTITY '{SUPERUSER_IDENTITY}' TO ROLE '{SUPERUSER}'")).await;
    cluster.execute("CREATE ROLE app WITH LOGIN = true AND PASSWORD = 'right'").await;
    cluster
}

async fn with_fallback(version: Version, tls: Tls) -> Cluster {
    let spec = ClusterSpec::racks(&["rack1"]).version(version).optional_tls(tls);
    start(spec.setting("authenticator", authenticator(FALLBACK))).await
}

fn sinks(cluster: &Cluster, identity: &str) -> [ProxyBuilder; 2] {
    let (authority, node) = (cluster.authority(), cluster.node(0).address);
    let mut tls = identity_keys(&authority.issue_spiffe(identity));
    tls["certificate_authority_path"] = json!(authority.certificate_path());
    tls["verify_hostname"] = json!(true);
    [builder().cluster_sink(&[node], "dc1", "rack1"), builder().single_sink(node)]
        .map(|it| it.sink_key("tls", tls.clone()))
}

async fn log_in(proxy: &Proxy, password: &str) -> anyhow::Result<Client> {
    Client::to(proxy.address()).login("app", password).connect().await
}

async fn is_superuser(client: &mut Client) -> bool {
    client.call("SELECT role FROM system_auth.roles").await.unwrap().error_code() != Some(code::UNAUTHORIZED)
}

async fn nobody_gets_in_unless_the_sink_says_so(cluster: &Cluster) {
    for sink in sinks(cluster, SUPERUSER_IDENTITY) {
        let proxy = sink.clone().allow(KEY).start().await;
        for password in ["wrong", "right"] {
            let refusal = log_in(&proxy, password).await.err().expect("a client got in").to_string();
            assert!(refusal.contains("takes the sink's certificate as a login") && refusal.contains(KEY), "{refusal}");
        }
        drop(proxy);
        let check = sink.clone().args(["check", "--connect"]).run_to_exit().await;
        assert!(check.code == Some(1) && check.output.contains(KEY), "{check:?}");

        let sidecar = sink.sink_key(KEY, json!(true));
        assert_eq!(sidecar.clone().args(["check", "--connect"]).run_to_exit().await.code, Some(0));
        let sidecar = sidecar.start().await;
        let mut client = Client::connect(sidecar.address()).await.unwrap();
        run(&mut client, "SELECT role FROM system_auth.roles").await;
    }
}

#[tokio::test]
async fn a_certificate_that_cassandra_5_takes_for_any_password_lets_nobody_in() {
    nobody_gets_in_unless_the_sink_says_so(&with_fallback(Version::V5_0, Tls::Mutual).await).await;
}

#[tokio::test]
async fn where_a_node_allows_it_logins_are_checked_and_run_without_the_certificate() {
    let cluster = with_fallback(Version::V6_0, Tls::OptionallyMutual).await;
    for sink in [SUPERUSER_IDENTITY, "spiffe://test/nobody"].into_iter().flat_map(|it| sinks(&cluster, it)) {
        let proxy = sink.start().await;
        let mut anonymous = Client::to(proxy.address()).open().await.unwrap();
        assert_eq!(anonymous.startup(Default::default()).await.unwrap().opcode(), opcode::AUTHENTICATE);
        let refusal = log_in(&proxy, "wrong").await.err().expect("a wrong password got in");
        assert_eq!(refusal.downcast::<ServerError>().unwrap().code, code::BAD_CREDENTIALS);
        assert!(!is_superuser(&mut log_in(&proxy, "right").await.unwrap()).await);
    }
}

#[tokio::test]
#[ignore = "restarts two nodes; run by ./dev test --full"]
async fn nodes_that_take_certificates_alone_let_nobody_in() {
    for version in [Version::V5_0, Version::V6_0] {
        let cluster = start(ClusterSpec::racks(&["rack1"]).version(version).tls(Tls::Mutual)).await;
        cluster.restart_with(0, "authenticator", authenticator("MutualTlsAuthenticator")).await;
        nobody_gets_in_unless_the_sink_says_so(&cluster).await;
    }
}

#[tokio::test]
#[ignore = "starts a node of its own; run by ./dev test --full"]
async fn a_node_that_requires_a_certificate_and_has_no_logins_is_used_as_before() {
    let cluster = ClusterSpec::racks(&["rack1"]).version(Version::V6_0).tls(Tls::Mutual).start().await;
    for sink in sinks(&cluster, SUPERUSER_IDENTITY) {
        let proxy = sink.start().await;
        run(&mut Client::connect(proxy.address()).await.unwrap(), "SELECT * FROM system_schema.keyspaces").await;
    }
}

#[tokio::test]
async fn the_key_changes_nothing_where_nodes_check_passwords_and_needs_a_certificate() {
    let backend = Backend::with_logins().await;
    let sink = backend.proxy().sink_key(KEY, json!(true));
    let proxy = sink.clone().sink_key("tls", backend.sink_tls()).start().await;
    assert!(Client::to(proxy.address()).login(SUPERUSER, "wrong").connect().await.is_err());
    Client::to(proxy.address()).login(SUPERUSER, SUPERUSER).connect().await.unwrap();

    let exit = sink.run_to_exit().await;
    assert!(exit.code == Some(1) && exit.output.contains("needs tls with a certificate_path"), "{exit:?}");
}

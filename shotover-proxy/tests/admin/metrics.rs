//! `/metrics`, and the files that depend on its names.

use crate::port::{self, Metrics, in_front_of};
use serde_json::json;
use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;
use test_helpers::certificates::Authority;
use test_helpers::scripted::{Fault, READ, ScriptedCluster};
use test_helpers::tools;
use test_helpers::wire::{Client, Request, Version, code};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Shotover's names, which predate Prometheus's conventions.
const INHERITED: &str = "connections_opened shotover_available_connections_count \
    shotover_connections_accept_failures_count shotover_listener_create_failures_count \
    shotover_client_protocol_version_count shotover_chain_total_count shotover_chain_failures_count \
    shotover_chain_latency_seconds shotover_chain_requests_batch_size shotover_chain_responses_batch_size \
    shotover_chain_messages_per_batch_count shotover_transform_total_count shotover_transform_failures_count \
    shotover_transform_latency_seconds shotover_source_to_sink_latency_seconds \
    shotover_sink_to_source_latency_seconds shotover_failed_requests_count shotover_out_of_rack_requests_count";

#[tokio::test]
async fn counts_are_exact_across_workers() {
    let cluster = ScriptedCluster::racks(&["rack1", "rack2"]).keyspace("shop", 2).start();
    let (proxy, port) = port::start(in_front_of(&cluster).workers(2).source_key("connection_limit", json!(10))).await;
    let mut clients = Vec::new();
    for version in [Version::V4, Version::V5] {
        let mut client = Client::to(proxy.address()).version(version).connect().await.unwrap();
        let reads = (0..3000).map(|key| format!("SELECT key FROM shop.items WHERE key = 0x{key:04x}"));
        client.pipeline(reads).await.unwrap();
        clients.push(client);
    }
    cluster.inject(Fault::refuse(code::UNAUTHORIZED, "no").on_key("secret"));
    clients[0].call(Request::query(READ).value("secret")).await.unwrap().error().unwrap();

    let metrics = port.metrics().await;
    for (name, labels, expected) in [
        ("shotover_request_duration_seconds_count", "source=\"cassandra\"", 6001),
        ("shotover_request_duration_seconds_bucket", "le=\"+Inf\"", 6001),
        ("shotover_chain_total_count", "chain=\"cassandra\"", 6001),
        ("shotover_transform_total_count", "CassandraSinkCluster", 6001),
        ("shotover_routed_requests_total", "replica_in_", 6001),
        ("shotover_node_requests_total", "", 6001),
        ("shotover_node_requests_in_flight", "", 0),
        ("shotover_errors_total", "", 1),
        ("shotover_errors_total", "unauthorized", 1),
        ("shotover_node_errors_total", "unauthorized", 1),
        ("shotover_failed_requests_count", "", 1),
        ("shotover_client_protocol_version_count", "v5", 1),
        ("connections_opened", "", 2),
        ("shotover_available_connections_count", "", 8),
        ("shotover_pools", "", 2),
    ] {
        assert_eq!(metrics.sum(name, labels), f64::from(expected), "{name} {labels}");
    }
    for node in cluster.nodes() {
        let received = cluster.count(|it| it.node == node.index && it.touches_items());
        assert_eq!(metrics.sum("shotover_node_requests_total", &node.address.to_string()), received as f64);
    }
}

#[tokio::test]
async fn latency_includes_the_wait_for_the_node() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let (proxy, port) = port::start(in_front_of(&cluster)).await;
    cluster.inject(Fault::Delay(Duration::from_millis(1600)));
    Client::connect(proxy.address()).await.unwrap().call(Request::query(READ).value("slow")).await.unwrap();

    port.status_when("the slow read", |status| status["totals"]["p99_ms"].as_f64() > Some(1500.0)).await;
    let metrics = port.metrics().await;
    assert!(metrics.sum("shotover_chain_latency_seconds", "quantile=\"0.99\"") > 1.5);
    for name in ["shotover_request_duration_seconds", "shotover_node_request_duration_seconds"] {
        assert_eq!(metrics.sum(&format!("{name}_bucket"), "le=\"1.048576\""), 0.0);
        assert!(metrics.sum(&format!("{name}_sum"), "") >= 1.6);
    }
}

#[tokio::test]
async fn counts_reprepares_retries_refusals_and_a_lost_node() {
    let cluster = ScriptedCluster::racks(&["rack1", "rack2"]).keyspace("shop", 2).start();
    let limits = json!({"max_cql_nesting": 2, "max_request_bytes": 4096});
    let (proxy, port) = port::start(in_front_of(&cluster).source_key("limits", limits).allow("is down")).await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    let read = client.prepare(READ).await.unwrap();
    cluster.inject(Fault::ForgetStatements.on_key("forgotten").times(1));
    cluster.inject(Fault::refuse(code::IS_BOOTSTRAPPING, "later").on_key("moved").times(1));
    for key in ["forgotten", "moved"] {
        client.call(read.execute().value(key)).await.unwrap().rows().unwrap();
    }
    client.call("SELECT f(f(f(key))) FROM shop.items").await.unwrap().error().unwrap();
    client.call(read.execute().value(vec![0; 5000])).await.unwrap().error().unwrap();

    let metrics = port.metrics().await;
    assert_eq!(metrics.sum("shotover_repairs_total", ""), 1.0);
    assert_eq!(metrics.sum("shotover_retries_total", ""), 1.0);
    assert_eq!(metrics.sum("shotover_out_of_rack_requests_count", ""), 1.0);
    assert_eq!(metrics.sum("shotover_limit_refusals_total", "max_cql_nesting"), 1.0);
    assert_eq!(metrics.sum("shotover_limit_refusals_total", "max_request_bytes"), 1.0);
    assert_eq!(metrics.sum("shotover_errors_total", ""), 2.0);

    cluster.stop(0).await;
    client.call(read.execute().value("elsewhere")).await.unwrap().rows().unwrap();
    let metrics = port.metrics().await;
    assert_eq!([0, 1].map(|node| metrics.sum("shotover_node_up", &cluster.node(node).address.to_string())), [0.0, 1.0]);
}

/// With every family that `docs/metrics.md` lists.
async fn every_metric() -> Metrics {
    metrics_with(None).await
}

async fn metrics_with(transform: Option<serde_json::Value>) -> Metrics {
    let authority = Authority::new("nodes");
    let cluster = ScriptedCluster::racks(&["rack1"]).tls(&authority).start();
    let rule = json!({"name": "a \"quoted\\\n name", "match": {"table": "items"}, "action": "Count"});
    let builder = in_front_of(&cluster).transform(json!({"AuditLog": {"path": "/dev/null"}}));
    let trust = json!({"certificate_authority_path": authority.certificate_path(), "verify_hostname": true});
    let builder = builder.sink_key("tls", trust).transform(json!({"QueryRules": {"rules": [rule]}}));
    let builder = builder.transform(json!({"MergeReads": {"cache_ms": 1}})).transform(json!("LoadShedding"));
    let (proxy, port) = port::start(transform.into_iter().fold(builder, |it, more| it.transform(more))).await;
    Client::connect(proxy.address()).await.unwrap().call(Request::query(READ).value("key")).await.unwrap();
    port.metrics().await
}

fn families(metrics: &Metrics) -> BTreeSet<&str> {
    metrics.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect()
}

#[tokio::test]
async fn promtool_faults_only_the_inherited_names_and_all_are_served() {
    let metrics = every_metric().await;
    let inherited: BTreeSet<_> = INHERITED.split(' ').collect();
    assert_eq!(Vec::from_iter(inherited.difference(&families(&metrics))), [&""; 0]);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &metrics.0).unwrap();
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(file.reopen().unwrap()).output();
    let findings = String::from_utf8(output.expect("promtool is not installed").stderr).unwrap();
    let (expected, others): (Vec<_>, Vec<_>) =
        findings.lines().partition(|line| line.split(' ').next().is_some_and(|name| inherited.contains(name)));
    assert_eq!(others, [""; 0]);
    assert!(!expected.is_empty(), "promtool read nothing");
}

fn names_in(path: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_metric =
        |word: &&str| word.starts_with("shotover_") && *word != "shotover_nodes" || *word == "connections_opened";
    words.filter(is_metric).map(String::from).collect()
}

#[tokio::test]
async fn the_dashboard_alerts_and_manual_name_what_is_served() {
    let (metrics, with_tee) = (every_metric().await, metrics_with(Some(json!({"Tee": {"chain": ["NullSink"]}}))).await);
    let of_tee = families(&with_tee).into_iter().filter(|name| name.starts_with("shotover_tee_")).map(String::from);
    assert!(names_in("docs/configuration.md").is_superset(&of_tee.collect()));
    for path in ["packaging/monitoring/dashboard.json", "packaging/monitoring/alerts.yaml"] {
        assert!(names_in(path).len() > 5, "{path}");
        names_in(path).iter().for_each(|name| assert!(with_tee.sum(name, "") >= 0.0));
    }
    assert_eq!(names_in("docs/metrics.md"), families(&metrics).into_iter().map(String::from).collect());
}

#[test]
fn the_alerts_fire_as_described_and_the_dashboards_queries_parse() {
    tools::run(
        Command::new("promtool")
            .args(["test", "rules", "alerts.test.yaml"])
            .current_dir(format!("{ROOT}/packaging/monitoring")),
    );

    let dashboard = std::fs::read_to_string(format!("{ROOT}/packaging/monitoring/dashboard.json")).unwrap();
    let dashboard: serde_json::Value = serde_json::from_str(&dashboard.replace("$__rate_interval", "1m")).unwrap();
    let queries = port::items(&dashboard["panels"]).iter().flat_map(|panel| port::items(&panel["targets"]));
    let rules: Vec<_> =
        queries.zip(0..).map(|(it, index)| json!({"record": format!("q{index}"), "expr": it["expr"]})).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    tools::run(Command::new("promtool").args(["check", "rules"]).arg(file.path()));
}

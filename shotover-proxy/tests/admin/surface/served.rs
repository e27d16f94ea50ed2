//! Metric names and the fields of `/status.json`, from a proxy that has every transform and has had traffic.

use super::keys;
use super::snapshot::Lines;
use crate::port::{self, Port, application, in_front_of};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use test_helpers::certificates::Authority;
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::scripted::{Fault, Gate, READ, ScriptedCluster};
use test_helpers::wait;
use test_helpers::wire::{Client, Request, code};

/// These have a value only while something is wrong, or during a migration, whose tests check the fields of one.
const NULL_WHEN_HEALTHY: [&str; 3] = [".clusters[].failure", ".configuration.reload_failure", ".migrations[]"];

/// Each with its type and the names of its labels.
pub async fn metrics() -> Lines {
    let scene = Scene::start().await;
    let page = scene.port.metrics().await.0;
    let family = |text: &str| {
        let (heading, series) = text.split_once('\n').unwrap();
        let labels: BTreeSet<_> = series.lines().filter(|line| !line.starts_with('#')).flat_map(label_names).collect();
        format!("{heading} {{{}}}", Vec::from_iter(labels).join(", "))
    };
    page.split("# TYPE ").skip(1).map(family).collect()
}

fn label_names(series: &str) -> impl Iterator<Item = &str> {
    let outside_quotes = series.split('"').step_by(2);
    outside_quotes.filter_map(|text| text.strip_suffix('=')?.rsplit(['{', ',']).next())
}

/// Each with its JSON type.
pub async fn status_fields() -> Lines {
    let scene = Scene::start().await;
    wait::until_ok("the test's traffic to give these fields of /status.json a value", async || {
        let mut fields = Fields::new();
        add_fields("", &serde_json::from_str(&scene.port.get("/status.json").await.1).unwrap(), &mut fields);
        // A list can be empty in one place and full in another.
        let paths = Vec::from_iter(fields.keys().cloned());
        fields.retain(|path, _| !paths.iter().any(|other| other.starts_with(&format!("{path}."))));
        let unfilled = fields.iter().filter(|(path, types)| types.is_empty() && !NULL_WHEN_HEALTHY.contains(&&***path));
        let unfilled: Vec<_> = unfilled.map(|(path, _)| path.clone()).collect();
        let line = |(path, types): (String, BTreeSet<_>)| match types.is_empty() {
            true => format!("{path}: null"),
            false => format!("{path}: {}", Vec::from_iter(types).join(" or ")),
        };
        if unfilled.is_empty() { Ok(fields.into_iter().map(line).collect()) } else { Err(unfilled) }
    })
    .await
}

/// The types seen at each path. A null and an empty list show none.
type Fields = BTreeMap<String, BTreeSet<&'static str>>;

fn add_fields(path: &str, value: &Value, fields: &mut Fields) {
    let seen = match value {
        Value::Object(object) => {
            return object.iter().for_each(|(key, value)| add_fields(&format!("{path}.{key}"), value, fields));
        }
        Value::Array(items) if items.is_empty() => return add_fields(&format!("{path}[]"), &Value::Null, fields),
        Value::Array(items) => return items.iter().for_each(|item| add_fields(&format!("{path}[]"), item, fields)),
        Value::Null => None,
        Value::Bool(_) => Some("boolean"),
        Value::Number(_) => Some("number"),
        Value::String(_) => Some("string"),
    };
    fields.entry(path.into()).or_default().extend(seen);
}

struct Scene {
    port: Port,
    _running: (Client, Proxy, ScriptedCluster),
}

impl Scene {
    async fn start() -> Self {
        let authority = Authority::new("nodes");
        let cluster = ScriptedCluster::racks(&["rack1"]).role("web", "hunter2").tls(&authority).start();
        let trust = json!({"certificate_authority_path": authority.certificate_path(), "verify_hostname": true});
        let builder =
            with_every_transform(&cluster, &trust).config_key("observability", json!({"show_partition_keys": true}));
        let (proxy, port) = port::start(builder).await;
        let mut client = application(&proxy, "storefront", Some(("web", "hunter2"))).await;
        cluster.inject(Fault::refuse(code::UNAUTHORIZED, "no").on_key("refused"));
        client.call(Request::query(READ).value("refused")).await.unwrap().error().unwrap();
        for _ in 0..2 {
            client.call(Request::query(READ).value("answered")).await.unwrap().rows().unwrap();
        }
        cluster.inject(Gate::default().hold().on_key("hung"));
        client.send(Request::query(READ).value("hung")).await.unwrap();
        Self { port, _running: (client, proxy, cluster) }
    }
}

fn with_every_transform(cluster: &ScriptedCluster, tls: &Value) -> ProxyBuilder {
    let sink = json!({"CassandraSinkSingle": {"remote_address": cluster.node(0).address, "tls": tls}});
    let pool = json!({"ConnectionBalanceAndPool": {"max_connections": 1, "chain": [sink]}});
    let parallel = json!({"ParallelMap": {"parallelism": 1, "ordered_results": true, "chain": [pool]}});
    let transforms = [
        json!({"AuditLog": {"path": "/dev/null"}}),
        json!({"CassandraPeersRewrite": {"port": 9042}}),
        json!({"Coalesce": {"flush_when_buffered_message_count": 1}}),
        json!({"ConsistencyOverride": {"rules": [{"consistency": "QUORUM"}]}}),
        json!("DebugPrinter"),
        json!({"QueryCounter": {"name": "all"}}),
        json!({"QueryRules": {"rules": [{"name": "items", "match": {"table": "items"}, "action": "Count"}]}}),
        json!({"QueryTypeFilter": {"DenyList": ["SchemaChange"]}}),
        json!({"RequestThrottling": {"max_requests_per_second": 1000}}),
        json!({"MergeReads": {"cache_ms": 60_000}}),
        json!("LoadShedding"),
        json!({"Tee": {"name": "node", "chain": [parallel]}}),
        json!({"Tee": {"name": "fixed", "chain": [{"DebugReturner": {"Valkey": "fixed"}}]}}),
        json!({"Tee": {"name": "null", "chain": ["NullSink"]}}),
    ];
    let builder =
        transforms.into_iter().fold(in_front_of(cluster).sink_key("tls", tls.clone()), ProxyBuilder::transform);
    let topology = builder.topology().to_string();
    for name in keys::transforms() {
        assert!(topology.contains(&format!("\"{name}\"")), "add {name} to this chain, so that its metrics are seen");
    }
    builder
}

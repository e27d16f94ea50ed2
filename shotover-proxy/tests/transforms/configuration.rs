//! Topology files as the running proxy reads them. The library's unit tests cover the reading of YAML.

use crate::rig::BINARY;
use serde_json::{Value, json};
use tempfile::TempDir;
use test_helpers::certificates::Authority;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::wire::Client;

/// The file can use `${LISTEN}`.
pub fn with_topology(text: &[u8]) -> (TempDir, ProxyBuilder) {
    let folder = tempfile::tempdir().unwrap();
    let [topology, config] = ["topology.yaml", "config.yaml"].map(|name| folder.path().join(name));
    std::fs::write(&topology, text).unwrap();
    std::fs::write(&config, "main_log_level: ${SHOTOVER_TEST_LEVEL:-info}").unwrap();
    let builder = ProxyBuilder::new(BINARY).args(["-t".as_ref(), &*topology, "-c".as_ref(), &*config]);
    let listen = builder.address().to_string();
    (folder, builder.env("LISTEN", listen))
}

pub fn with_chain(chain: &Value) -> (TempDir, ProxyBuilder) {
    let topology = json!({"sources": [{"Cassandra": {"name": "main", "listen_addr": "${LISTEN}", "chain": chain}}]});
    with_topology(topology.to_string().as_bytes())
}

#[tokio::test]
async fn a_file_saved_on_windows_takes_its_values_from_the_environment() {
    let text = "\u{feff}sources:\r\n- Cassandra:\r\n    name: a\r\n    listen_addr: ${LISTEN}\r\n    \
                chain:\r\n    - DebugReturner:\r\n        Valkey: ${REPLY}\r\n";
    let (_folder, builder) = with_topology(&text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let proxy = builder.env("REPLY", "not: [yaml").start().await;
    let reply = Client::connect(proxy.address()).await.unwrap().call("SELECT 1").await.unwrap();
    assert_eq!(reply.rows().unwrap().get::<String>(0, "response").unwrap(), "not: [yaml");
}

#[tokio::test]
async fn mistakes_stop_the_proxy_and_are_shown_together() {
    let (_folder, builder) = with_chain(&json!(["DebugPrnter", {"Protect": {}}, "NullSink"]));
    let exit = builder.run_to_exit().await;
    assert_eq!(exit.code, Some(1));
    for part in
        ["Failed to start shotover", "topology.yaml:1:", "did you mean `DebugPrinter`?", "Protect is not supported"]
    {
        assert!(exit.output.contains(part), "{part} is not in {}", exit.output);
    }
}

#[tokio::test]
async fn what_is_lacking_is_refused_by_name() {
    let source = |keys: &str| format!("sources: [Cassandra: {{name: a, listen_addr: '${{LISTEN}}', {keys}}}]");
    for (topology, refusal) in [
        (
            "sources: {a: {Cassandra: {listen_addr: ':1'}}}\nchain_config: {b: [NullSink]}".into(),
            "topology.yaml:2:1: this is Shotover's older layout",
        ),
        (source("chain: [NullSink], proxy_protocol: {trusted: []}"), "`trusted` is empty"),
        ("sources: [Kafka: {}]".into(), "the source Kafka is not supported"),
        (source("chain: [NullSink], transport: WebSocket"), "WebSocket is not supported"),
        (source("chain: [ValkeyCache: {}, NullSink]"), "ValkeyCache is not supported"),
        (source("chain: [NullSink, NullSink]"), "NullSink ends a chain"),
    ] {
        let (_folder, builder) = with_topology(topology.as_bytes());
        let exit = builder.run_to_exit().await;
        assert!(exit.code == Some(1) && exit.output.contains(refusal), "{exit:?}");
    }
}

#[tokio::test]
async fn no_topology_in_the_manual_has_a_mistake_or_lets_drivers_go_round_it() {
    let mut checked = 0;
    for page in std::fs::read_dir("../docs").unwrap().map(|entry| entry.unwrap().path()) {
        let text = if page.extension().unwrap() == "md" { std::fs::read_to_string(&page).unwrap() } else { continue };
        for topology in
            text.split("```yaml\n").filter(|it| it.starts_with("sources:")).flat_map(|it| it.split("```").next())
        {
            assert!(!topology.contains("CassandraSinkSingle"), "{}", page.display());
            // These need files or a binary of their own.
            if topology.contains("_path:") || topology.contains("MaskColumn") {
                continue;
            }
            let (_folder, builder) = with_topology(topology.as_bytes());
            let check = builder.env("HOST_ID", "11111111-1111-4111-8111-111111111111").args(["check"]);
            let exit = check.run_to_exit().await;
            assert_eq!(exit.code, Some(0), "{}: {}", page.display(), exit.output);
            checked += 1;
        }
    }
    assert!(checked >= 3);
}

#[tokio::test]
async fn every_example_file_is_valid() {
    let (authority, certificates) = (Authority::new("nodes"), tempfile::tempdir().unwrap());
    let identity = authority.issue(&[]);
    for (name, made) in [
        ("proxy.crt", &*identity.certificate_path),
        ("proxy.key", &identity.private_key_path),
        ("nodes-ca.crt", &authority.certificate_path()),
    ] {
        std::fs::copy(made, certificates.path().join(name)).unwrap();
    }
    let examples = std::fs::read_dir("config/examples").unwrap().map(|entry| entry.unwrap().path());
    for topology in examples.chain(["config/topology.yaml".into()]) {
        let check = ProxyBuilder::new(BINARY).args(["check", "-c", "config/config.yaml", "-t"]).args([&topology]);
        let check = check.env("HOST_ID", "11111111-1111-4111-8111-111111111111").env("TLS_DIR", certificates.path());
        let exit = check.run_to_exit().await;
        assert_eq!(exit.code, Some(0), "{}: {}", topology.display(), exit.output);
    }
}

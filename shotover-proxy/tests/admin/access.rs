//! Who may use the HTTP ports, and the secrets and certificates that a security review asks about.

use crate::commands::expect;
use crate::port::{self, in_front_of};
use serde_json::json;
use std::fs;
use std::net::SocketAddr;
use tempfile::NamedTempFile;
use test_helpers::browser::Browser;
use test_helpers::certificates::Authority;
use test_helpers::rig::one_node;
use test_helpers::{http, loopback};

const SWITCH: &str = "/transform/tee/result-source";

fn file_with(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
async fn a_token_guards_all_but_the_probes_and_a_reload_changes_it() {
    let (cluster, file) = (one_node().start(), file_with("\u{feff}s3:cret\r\n"));
    let switch = SocketAddr::from(([127, 0, 0, 1], loopback::reserve_port()));
    let tee = json!({"Tee": {"switch_port": switch.port(), "chain": ["NullSink"]}});
    let builder = in_front_of(&cluster).config_key("observability", json!({"token_file": file.path()}));
    let (mut proxy, port) = port::start(builder.transform(tee).allow("Refused PUT")).await;
    for (address, method, path, body) in [
        (port.0, "GET", "/", ""),
        (port.0, "GET", "/status.js", ""),
        (port.0, "GET", "/status.json", ""),
        (port.0, "GET", "/metrics", ""),
        (port.0, "PUT", "/filter", "info"),
        (switch, "GET", SWITCH, ""),
        (switch, "PUT", SWITCH, "regular-chain"),
    ] {
        for (header, status) in
            [(None, 401), (Some("Bearer s3"), 401), (Some("Bearer"), 401), (Some("bearer s3:cret"), 200)]
        {
            assert_eq!(
                http::request_as(header, address, method, path, body).await.unwrap().0,
                status,
                "{path} {header:?}"
            );
        }
    }
    assert_eq!([port.get("/healthz").await.0, port.get("/nothing").await.0], [200, 401]);
    assert_ne!(port.get("/readyz").await.0, 401);

    let mut browser = Browser::open(&format!("http://anyone:s3%3Acret@{}/", port.0)).await;
    browser.text_with("#state", "1 node up").await;
    fs::write(&file, "another").unwrap();
    proxy.reload(|same| same).await;
    assert_eq!(http::request_as(Some("Bearer another"), port.0, "GET", "/", "").await.unwrap().0, 200);
    assert_eq!(http::request_as(Some("Bearer s3:cret"), port.0, "GET", "/", "").await.unwrap().0, 401);
    fs::write(&file, "\n").unwrap();
    assert!(proxy.try_reload().await.unwrap_err().contains("must hold one token"));
    assert_eq!(port.get("/").await.0, 401);
    assert!(proxy.log().iter().all(|line| !line.message.contains("cret")));
}

#[tokio::test]
async fn a_change_is_logged_even_if_it_turns_the_log_off() {
    let cluster = one_node().start();
    let (proxy, port) = port::start(in_front_of(&cluster)).await;
    for filter in ["off", "shotover::net::http::access[{client}]=off", "[{client}]=off"] {
        assert_eq!(port.request("PUT", "/filter", filter).await.0, 200);
        let line = proxy.wait_for_log(&format!("{filter:?}")).await.message;
        assert!(line.starts_with("Accepted PUT /filter from 127."), "{line}");
    }
}

#[tokio::test]
async fn a_mistake_in_a_credentials_file_is_placed_and_never_quoted() {
    let cluster = one_node().start();
    for (text, finding) in [
        ("username: ops\npassword: @hunter2\n", "line 2: not valid YAML. Put each value in single quotes"),
        ("# the proxy's\nusername: ops\npassword: !hunter2 x\n", "line 3: not valid YAML"),
        ("username: ops\npassword: {hunter2}\n", "line 2: expected the keys `username` and `password`"),
        ("username: ops\nhunter2: x\n", "line 2: expected the keys"),
    ] {
        let file = file_with(text);
        let exit = in_front_of(&cluster).sink_key("credentials_file", json!(file.path())).run_to_exit().await;
        expect(&exit, 1, &[&format!("{}, {finding}", file.path().display())]);
        assert!(!exit.output.contains("hunter2"), "{exit:?}");
    }
}

#[tokio::test]
async fn each_certificate_in_force_has_its_expiry() {
    const EXPIRY: &str = "shotover_certificate_expiry_timestamp_seconds";
    let (in_2021, in_2099) = (1_609_459_200.0, 4_070_908_800.0);
    let (nodes, clients) = (Authority::new("nodes"), Authority::new("clients"));
    let (cluster, old, new) = (one_node().tls(&nodes).start(), clients.issue_expired(&[]), clients.issue(&[]));
    let builder = in_front_of(&cluster)
        .sink_key("tls", json!({"certificate_authority_path": nodes.certificate_path(), "verify_hostname": true}))
        .source_key("tls", json!({"certificate_path": old.certificate_path, "private_key_path": old.private_key_path}));
    let (mut proxy, port) = port::start(builder).await;
    assert_eq!(port.metrics().await.sum(EXPIRY, "CN=nodes"), in_2099);

    let chain = [new.certificate_path, clients.certificate_path()].map(|path| fs::read_to_string(path).unwrap());
    fs::write(&old.certificate_path, chain.concat()).unwrap();
    fs::copy(new.private_key_path, old.private_key_path).unwrap();
    assert_eq!(port.metrics().await.sum(EXPIRY, old.certificate_path.to_str().unwrap()), in_2021);
    proxy.reload(|same| same).await;
    for subject in ["CN=client\"", "CN=clients"] {
        assert_eq!(port.metrics().await.sum(EXPIRY, subject), in_2099);
    }
}

//! `/status.json` and the slow-request log.

use crate::port::{self, application, find, in_front_of, items};
use serde_json::json;
use std::time::Duration;
use test_helpers::scripted::{Fault, READ, ScriptedCluster, WRITE};
use test_helpers::wire::{Client, Request, code};

#[tokio::test]
async fn plain_and_prepared_forms_count_together_and_name_their_senders() {
    let cluster = ScriptedCluster::racks(&["rack1"]).role("web", "hunter2").role("jobs", "hunter2").start();
    let (proxy, port) = port::start(in_front_of(&cluster).workers(2)).await;
    let mut web = application(&proxy, "storefront", Some(("web", "hunter2"))).await;
    let _idle = application(&proxy, "storefront", Some(("web", "hunter2"))).await;
    let mut jobs = application(&proxy, "exporter", Some(("jobs", "hunter2"))).await;
    let read = web.prepare(READ).await.unwrap();
    web.pipeline((0..30).map(|_| read.execute().value("private"))).await.unwrap();
    jobs.pipeline((0..10).map(|_| "select KEY,value from shop.items where key=0xc0ffee0ddba11;")).await.unwrap();

    let status =
        port.status_when("all reads", |status| find(&status["statements"], "text", READ)["requests"] == 40).await;
    let senders = &find(&status["statements"], "text", READ)["senders"];
    assert_eq!(find(senders, "application", "storefront")["role"], "web");
    assert_eq!(find(senders, "application", "exporter")["role"], "jobs");
    let client = find(&status["clients"], "application", "storefront");
    assert_eq!([&client["connections"], &client["protocol_version"]], [2, 4]);
    assert_eq!([&client["driver"], &client["address"]], ["Test driver", "127.0.0.1"]);
    assert!(client["requests_per_second"].as_f64() > Some(0.0));
    let everything = status.to_string() + &port.metrics().await.0;
    assert!(["private", "c0ffee0ddba11", "hunter2"].iter().all(|secret| !everything.contains(secret)), "{everything}");
}

#[tokio::test]
async fn a_busy_statement_is_estimated_and_no_failure_among_it_is_missed() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let (proxy, port) = port::start(in_front_of(&cluster)).await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    let (read, write) = (client.prepare(READ).await.unwrap(), client.prepare(WRITE).await.unwrap());
    cluster.inject(Fault::refuse(code::UNAUTHORIZED, "no").on_key("refused"));
    for _ in 0..100 {
        let reads = (0..200).map(|key| read.execute().value(key));
        client.pipeline(reads.chain([write.execute().value("refused").value("")])).await.unwrap();
    }
    let status =
        port.status_when("all writes", |status| find(&status["statements"], "text", WRITE)["requests"] == 100).await;
    assert_eq!(find(&status["statements"], "text", WRITE)["last_error"], "unauthorized");
    let reads = find(&status["statements"], "text", READ)["requests"].as_u64().unwrap();
    assert!((18_000..22_000).contains(&reads), "{reads}");
}

#[tokio::test]
async fn a_hot_partition_shows_its_replica_and_its_key_only_when_allowed() {
    for (show_partition_keys, key) in [(false, json!(null)), (true, json!("key = 0x686f74"))] {
        let cluster = ScriptedCluster::racks(&["rack1", "rack1", "rack1"]).keyspace("shop", 1).start();
        let options = json!({"show_partition_keys": show_partition_keys});
        let (proxy, port) = port::start(in_front_of(&cluster).config_key("observability", options)).await;
        let mut client = Client::connect(proxy.address()).await.unwrap();
        let read = client.prepare(READ).await.unwrap();
        let keys = (0..3000).map(|key| if key % 4 == 0 { "hot".into() } else { key.to_string() });
        client.pipeline(keys.map(|key| read.execute().value(key))).await.unwrap();

        let has_hot_share = |status: &serde_json::Value| {
            let share = find(&status["partitions"], "table", "items")["hottest"][0]["share"].as_f64();
            share.is_some_and(|share| (0.2..0.3).contains(&share))
        };
        let status = port.status_when("a hot partition", has_hot_share).await;
        let hottest = &status["partitions"][0]["hottest"];
        assert_eq!(hottest[0]["key"], key);
        assert_eq!(hottest[0]["replicas"], json!([cluster.node(cluster.nodes_that_ran("hot")[0]).address]));
        assert!(hottest[1]["share"].as_f64() < Some(0.02));
    }
}

async fn memory_stays_flat(statements: usize) {
    const AT_ONCE: usize = 500;
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let (proxy, port) = port::start(in_front_of(&cluster)).await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    let mut warm = 0;
    for first in (0..statements).step_by(AT_ONCE) {
        let reads = (first..first + AT_ONCE).map(|it| format!("SELECT c{it} FROM shop.items WHERE key = 0x{it:08x}"));
        client.pipeline(reads).await.unwrap();
        cluster.take_received();
        if first == statements / 5 {
            port.status_when("a full board", |status| items(&status["statements"]).len() >= 20).await;
            warm = proxy.resident_bytes();
        }
    }
    let growth = proxy.resident_bytes().saturating_sub(warm);
    println!("{statements} statements and keys: {} KiB after a fifth, then {} KiB more", warm >> 10, growth >> 10);
    assert!(growth < 3 << 20, "{growth} bytes");
}

#[tokio::test]
async fn many_distinct_statements_and_keys_leave_memory_flat() {
    memory_stays_flat(50_000).await;
}

#[tokio::test]
#[ignore = "slow in a debug build; run by ./dev test --full"]
async fn a_million_distinct_statements_and_keys_leave_memory_flat() {
    memory_stays_flat(1_000_000).await;
}

#[tokio::test]
async fn slow_requests_are_logged_sparingly_and_without_values() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let (proxy, _) =
        port::start(in_front_of(&cluster).config_key("observability", json!({"slow_request_ms": 50}))).await;
    cluster.inject(Fault::Delay(Duration::from_millis(60)));
    let mut client = application(&proxy, "two\nlines", None).await;
    let traced = Request::query(READ).value("key").custom_payload("traceparent", "00-ab-01");
    client.call(traced.custom_payload("request-id", "r\n1")).await.unwrap();
    client.pipeline((0..200).map(|_| "SELECT key, value FROM shop.items WHERE key = 0xc0ffee0ddba11")).await.unwrap();
    client.call(Request::query(READ).value("private")).await.unwrap();

    let line = proxy.wait_for_complaint("Slow request").await.message;
    assert!(
        line.contains(READ)
            && line.contains(r#"application "two\nlines", traceparent "00-ab-01", request-id "r\n1", fingerprint q"#),
        "{line}"
    );
    let log = proxy.log();
    assert!(log.iter().filter(|line| line.message.contains("Slow request")).count() < 100);
    assert!(log.iter().all(|line| !line.message.contains("c0ffee0ddba11") && !line.message.contains("private")));
}

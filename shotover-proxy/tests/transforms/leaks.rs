//! Values and passwords that a real node quotes in an error, or that a client quotes wrongly.

use crate::real::{client_with, nodes};
use crate::rig::{proxy_for, status, tee_to};
use serde_json::json;
use test_helpers::wait;
use test_helpers::wire::Client;

#[tokio::test]
async fn they_reach_their_client_and_no_log_or_page() {
    let [old, new] = nodes().await;
    client_with(old, "quoted", &["t (k int PRIMARY KEY, email text, n text)"]).await;
    client_with(new, "quoted", &["t (k int PRIMARY KEY, email text, n int)"]).await;
    for behavior in ["Ignore", "LogWarningOnMismatch"] {
        let audit = tempfile::NamedTempFile::new().unwrap();
        let proxy = proxy_for(old).transform(json!({"AuditLog": {"path": audit.path()}}));
        let proxy = proxy.transform(json!("DebugPrinter")).transform(tee_to(new, json!({"behavior": behavior})));
        let mut proxy = proxy.config_key("main_log_level", json!("info,shotover=debug")).allow("Tee").start().await;
        let mut client = Client::to(proxy.address()).keyspace("quoted").connect().await.unwrap();
        for text in [
            "SELECT * FROM t WHERE k = 'secret'",
            "ALTER ROLE r WITH PASSWORD 'secret'",
            "SELECT * FROM t WHERE email = \"secret@example.com\"",
            "INSERT INTO t (k, email) VALUES (1, \"secret\")",
        ] {
            let error = client.call(text).await.unwrap().error().unwrap();
            assert!(error.message.contains("secret") || text.contains('"'), "{error}");
        }
        for text in [
            "ALTER ROLE nobody WITH PASSWORD = 'secret'",
            "UPDATE t SET email = 'the Smiths', secret street' WHERE k = 1",
            "BEGIN BATCH UPDATE t SET n = 'don't delete my secret' WHERE k = 1; APPLY BATCH",
        ] {
            client.call(text).await.unwrap().error().unwrap();
        }
        // Only the mirror refuses it.
        client.call("INSERT INTO t (k, n) VALUES (1, 'secret')").await.unwrap().void().unwrap();
        proxy.wait_for_complaint("lost a write").await;

        wait::until("the page to list them", async || status(&proxy).await.contains("WHERE email = ?")).await;
        assert!(!status(&proxy).await.contains("secret"));
        let leaks: Vec<_> = proxy.log().into_iter().filter(|line| line.message.contains("secret")).collect();
        assert!(leaks.is_empty(), "{leaks:#?}");
        proxy.stop().await;
        let audit = std::fs::read_to_string(audit).unwrap();
        assert!(audit.contains(r#"ALTER role r …","outcome":"syntax"#) && !audit.contains("secret"), "{audit}");
    }
}

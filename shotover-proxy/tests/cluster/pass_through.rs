//! What the proxy has no interest in arrives byte for byte, in both directions.

use crate::support::*;
use anyhow::Result;
use test_helpers::cluster::Cluster;
use test_helpers::wait;
use test_helpers::wire::{Client, Reply, Request, Value, Version, code, consistency};

/// A client of the proxy and one of a node, in the same version.
struct Pair<'a> {
    cluster: &'a Cluster,
    proxied: Client,
    node: Client,
}

impl Pair<'_> {
    async fn prepare(&mut self, text: &str) -> Result<Request> {
        self.node.prepare(text).await?;
        Ok(self.proxied.prepare(text).await?.execute())
    }

    /// Sends `request` both ways. The node must get the client's bytes, and the client the node's.
    async fn compare(&mut self, request: impl Into<Request>) -> Result<Reply> {
        let (request, mark) = marked(request);
        let tap = self.cluster.tap();
        let ours = self.proxied.call(request.clone()).await?;

        let sent = request.encode(self.proxied.version(), 0);
        let received = tap.take().into_iter().find(|received| received.contains(&mark.to_be_bytes())).unwrap().envelope;
        assert_eq!((received.header.flags, received.body), (sent.header.flags, sent.body), "{request:?}");

        let theirs = self.node.call(request.clone()).await?;
        assert_eq!(ours.envelope.header.flags, theirs.envelope.header.flags, "{request:?}");
        let trace_id_len = ours.trace_id.map_or(0, |id| id.as_bytes().len());
        assert_eq!(ours.envelope.body[trace_id_len..], theirs.envelope.body[trace_id_len..], "{request:?}");
        Ok(ours)
    }
}

async fn in_versions(
    cluster: &Cluster,
    versions: &[Version],
    test: impl AsyncFn(&mut Pair) -> Result<()>,
) -> Result<()> {
    let proxy = proxy_in(cluster, "rack1").start().await;
    for &version in versions {
        let proxied = Client::to(proxy.address()).version(version).connect().await?;
        let node = Client::to(cluster.node(0).direct_address).version(version).connect().await?;
        test(&mut Pair { cluster, proxied, node }).await?;
    }
    Ok(())
}

#[tokio::test]
async fn trace_ids_warnings_and_custom_payloads_pass_through() -> Result<()> {
    in_versions(&*shared().await, &[Version::V4, Version::V5], async |pair| {
        let text = "SELECT count(*) FROM rf1.kv WHERE k IN (1, 2)";
        for request in [Request::query(text), pair.prepare(text).await?] {
            let reply = pair.compare(request.tracing().custom_payload("note", [0, 255, 7])).await?;
            assert_eq!(reply.rows()?.get::<i64>(0, "count")?, 2);
            assert_eq!(reply.warnings, ["Aggregation query used on multiple partition keys (IN restriction)"]);
            assert_eq!(reply.custom_payload, [("note".to_owned(), vec![0, 255, 7])]);

            let trace =
                Request::query("SELECT * FROM system_traces.sessions WHERE session_id = ?").value(reply.trace_id);
            wait::until("the trace", async || {
                pair.proxied.call(trace.clone()).await.unwrap().rows().unwrap().len() == 1
            })
            .await;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn pages_follow_each_other_whichever_node_serves_them() -> Result<()> {
    in_versions(&*shared().await, &Version::ALL, async |pair| {
        let text = "SELECT k, v FROM rf1.kv";
        for request in [Request::query(text), pair.prepare(text).await?.skip_metadata()] {
            let (mut state, mut count) = (None, 0);
            loop {
                let page = pair.compare(request.clone().page_size(300).paging_state(state)).await?.rows()?;
                assert!(page.len() <= 300);
                count += page.len();
                state = page.metadata.paging_state;
                if state.is_none() {
                    break;
                }
            }
            assert_eq!(count, SEEDED_KEYS.len());
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn null_empty_and_unset_stay_distinct() -> Result<()> {
    in_versions(&*shared().await, &[Version::V4, Version::V5], async |pair| {
        let insert = pair.prepare("INSERT INTO only_dc2.kv (k, v) VALUES (?, ?)").await?;
        let key = 7;
        for (value, expected) in [(Value::Unset, Some("before")), ("".into(), Some("")), (Value::Null, None)] {
            pair.compare(insert.clone().value(key).value("before")).await?.void()?;
            pair.compare(insert.clone().value(key).value(value)).await?.void()?;
            let rows = pair.compare(format!("SELECT v FROM only_dc2.kv WHERE k = {key}")).await?.rows()?;
            assert_eq!(rows.get::<Option<String>>(0, "v")?.as_deref(), expected);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn custom_and_nested_column_types_pass_through() -> Result<()> {
    let cluster = exclusive().await;
    let custom = "'org.apache.cassandra.db.marshal.LexicalUUIDType'";
    let columns = format!("c {custom}, d duration, e vector<float, 2>, n map<int, frozen<list<tuple<int, text>>>>");
    define(&cluster, [format!("CREATE TABLE rf1.exotic (k int PRIMARY KEY, {columns})")]).await?;
    in_versions(&cluster, &Version::ALL, async |pair| {
        let insert = "INSERT INTO rf1.exotic (c, d, e, n, k) VALUES (?, 1h30m, ?, {1: [(2, 'x')]}, ?)";
        let insert = pair.prepare(insert).await?.value(vec![0xAB; 16]).value(vec![0x40; 8]).value(1);
        pair.compare(insert).await?.void()?;
        let select = pair.prepare("SELECT * FROM rf1.exotic WHERE k = ?").await?.value(1);
        assert_eq!(pair.compare(select).await?.rows()?.get::<Vec<u8>>(0, "c")?, [0xAB; 16]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn errors_keep_their_code_text_and_details() -> Result<()> {
    in_versions(&*shared().await, &Version::ALL, async |pair| {
        let three_of_one = Request::query("SELECT v FROM rf1.kv WHERE k = 1").consistency(consistency::THREE);
        for (request, expected) in [
            (three_of_one, code::UNAVAILABLE),
            ("SELEKT 1".into(), code::SYNTAX_ERROR),
            ("SELECT absent FROM rf1.kv".into(), code::INVALID),
            ("CREATE TABLE rf1.kv (k int PRIMARY KEY)".into(), code::ALREADY_EXISTS),
        ] {
            assert_eq!(pair.compare(request).await?.error_code(), Some(expected));
        }
        Ok(())
    })
    .await
}

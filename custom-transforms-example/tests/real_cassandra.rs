use serde_json::json;
use test_helpers::cluster::ClusterSpec;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::wire::{Client, Request, Value, Version};

#[tokio::test]
async fn no_way_of_selecting_the_column_shows_it() {
    let cluster = ClusterSpec::racks(&["rack1"]).start().await;
    cluster.execute("CREATE KEYSPACE shop WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}").await;
    cluster.execute("CREATE TABLE shop.customers (id int PRIMARY KEY, card text, name text)").await;
    for id in 0..2 {
        cluster.execute(&format!("INSERT INTO shop.customers (id, card, name) VALUES ({id}, '4111', 'kept')")).await;
    }
    let proxy = ProxyBuilder::new(env!("CARGO_BIN_EXE_custom-transforms-example"))
        .cluster_sink(&cluster.addresses(), "dc1", "rack1")
        .transform(json!({"MaskColumn": {"keyspace": "shop", "table": "customers", "column": "card"}}));
    let proxy = proxy.start().await;

    let (masked, kept) = (Value::from("****"), Value::from("kept"));
    for version in [Version::V3, Version::V4, Version::V5] {
        let mut client = Client::to(proxy.address()).version(version).keyspace("shop").connect().await.unwrap();
        for (text, row) in [
            ("SELECT * FROM customers WHERE id = 1", vec![1.into(), masked.clone(), kept.clone()]),
            ("SELECT name, CARD AS id FROM shop.customers", vec![kept.clone(), masked.clone()]),
            ("SELECT textAsBlob(card), name FROM customers", vec![Value::Null, kept.clone()]),
            ("SELECT JSON * FROM customers", vec![masked.clone()]),
            ("SELECT JSON name FROM customers", vec![r#"{"name": "kept"}"#.into()]),
            ("UPDATE customers SET name = '' WHERE id = 1 IF card = ''", vec![false.into(), masked.clone()]),
        ] {
            let prepared = client.prepare(text).await.unwrap();
            for request in [Request::query(text), prepared.execute().skip_metadata()] {
                assert_eq!(client.call(request).await.unwrap().rows().unwrap().rows[0], row, "{text}");
            }
        }
        let read = || Request::query("SELECT card FROM customers").page_size(1).tracing();
        let first = client.call(read()).await.unwrap();
        assert!(first.trace_id.is_some());
        let state = first.rows().unwrap().metadata.paging_state.expect("there is a second page");
        assert_eq!(client.call(read().paging_state(state)).await.unwrap().rows().unwrap().rows, [[masked.clone()]]);
    }
    proxy.shutdown().await;
}

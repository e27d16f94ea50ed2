//! The smaller built-in transforms, and the order in which a chain passes requests on.

use crate::rig::{BINARY, metric, proxy_for};
use serde_json::json;
use std::net::SocketAddr;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::scripted::{READ, Received, ScriptedCluster, WRITE};
use test_helpers::wire::{BatchKind, Client, Event, Request, code, consistency};

fn cluster() -> ScriptedCluster {
    ScriptedCluster::racks(&["rack1"]).start()
}

#[tokio::test]
async fn requests_keep_their_order_whether_or_not_a_transform_wants_them() {
    let cluster = cluster();
    let rules = json!({"ConsistencyOverride": {"rules": [{"kinds": ["Insert"], "consistency": "ALL"}]}});
    let proxy = proxy_for(cluster.node(0).address).transform(rules).start().await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    let (read, write) = (client.prepare(READ).await.unwrap(), client.prepare(WRITE).await.unwrap());
    let keys: Vec<_> = (0..600).map(|number| format!("{number:03}")).collect();
    let requests = keys.iter().enumerate().map(|(number, key)| match number % 3 {
        0 => read.execute().value(&**key),
        _ => write.execute().value(&**key).value("v"),
    });
    assert!(client.pipeline(requests).await.unwrap().iter().all(|reply| reply.error_code().is_none()));

    let received = cluster.received(Received::touches_items);
    assert!(received.iter().map(|it| &it.operations[0].key[..]).eq(keys.iter().map(String::as_bytes)));
    assert!(
        received.iter().all(|it| it.operations[0].is_write == (it.request.parameters.consistency == consistency::ALL))
    );
    assert_eq!(metric(&proxy, "shotover_transform_total_count", "ConsistencyOverride").await, 400.0);
}

#[tokio::test]
async fn a_deny_list_stops_every_form_of_write_and_the_counter_sees_each() {
    let cluster = cluster();
    let proxy = proxy_for(cluster.node(0).address)
        .transform(json!({"QueryCounter": {"name": "all"}}))
        .transform(json!({"QueryTypeFilter": {"name": "frozen", "DenyList": ["Write"]}}));
    let proxy = proxy.start().await;
    let mut client = Client::to(proxy.address()).keyspace("shop").connect().await.unwrap();
    let write = client.prepare(WRITE).await.unwrap();
    let literal = "INSERT INTO items (key, value) VALUES (0x01, 0x02)";
    for request in [
        Request::query(literal),
        write.execute().value("k").value("v"),
        Request::batch(BatchKind::Logged).statement(literal).statement(&write).value("k").value("v"),
        Request::query(format!("BEGIN BATCH {literal}; {literal} APPLY BATCH")),
    ] {
        let error = client.call(request).await.unwrap().error().unwrap();
        assert_eq!((error.code, &*error.message), (code::INVALID, "Message was filtered out by shotover"));
    }
    client.call(Request::query(READ).value("k")).await.unwrap().rows().unwrap();

    assert_eq!(cluster.count(|it| it.operations.iter().any(|operation| operation.is_write)), 0);
    assert_eq!(metric(&proxy, "shotover_query_count", r#"name="all",query="INSERT",type="cassandra""#).await, 6.0);
}

#[tokio::test]
async fn the_peers_rewrite_covers_prepared_queries_and_events() {
    let cluster = ScriptedCluster::racks(&["rack1", "rack2"]).start();
    let rewrite = json!({"CassandraPeersRewrite": {"port": 19042}});
    let proxy = ProxyBuilder::new(BINARY).single_sink(cluster.node(0).address).transform(rewrite).start().await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    for text in ["SELECT * FROM system.peers_v2", "SELECT peer_port, native_port FROM system.peers_v2"] {
        let prepared = client.prepare(text).await.unwrap();
        for request in [Request::query(text), prepared.execute().skip_metadata()] {
            let rows = client.call(request).await.unwrap().rows().unwrap();
            assert_eq!(rows.column::<i32>("native_port").unwrap(), [19042]);
            assert_eq!(rows.column::<i32>("peer_port").unwrap(), [7000]);
        }
    }
    client.call(Request::register(&["STATUS_CHANGE"])).await.unwrap().ok().unwrap();
    let peer = cluster.node(1).address;
    cluster.node(0).announce(&Event::Status { change: "UP".into(), node: peer });
    assert_eq!(
        client.event().await.unwrap(),
        Event::Status { change: "UP".into(), node: SocketAddr::new(peer.ip(), 19042) }
    );
}

#[tokio::test]
async fn a_filter_looks_inside_a_transaction() {
    let cluster = cluster();
    let filter = json!({"QueryTypeFilter": {"DenyList": ["Read"]}});
    let proxy = proxy_for(cluster.node(0).address).transform(filter).start().await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    for text in ["BEGIN TRANSACTION SELECT * FROM shop.items WHERE key = 0x01; COMMIT TRANSACTION", "BEGIN WORK"] {
        let error = client.call(text).await.unwrap().error().unwrap();
        assert_eq!(error.message, "Message was filtered out by shotover", "{text}");
    }
}

#[tokio::test]
async fn transforms_that_pooling_has_replaced_pass_requests_on_and_say_so_once() {
    let cluster = cluster();
    let sink = json!([{"CassandraSinkSingle": {"remote_address": cluster.node(0).address}}]);
    let pool = json!([{"ConnectionBalanceAndPool": {"name": "pool", "max_connections": 2, "chain": sink}}]);
    let chain = json!([
        "DebugPrinter",
        {"Coalesce": {"flush_when_buffered_message_count": 1000}},
        {"ParallelMap": {"parallelism": 3, "ordered_results": true, "chain": pool}},
    ]);
    let (_folder, builder) = crate::configuration::with_chain(&chain);
    let proxy = builder.workers(2).start().await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    client.call("INSERT INTO shop.items (key, value) VALUES (0x5ec2e7, 'hush')").await.unwrap().void().unwrap();

    proxy.wait_for_log("Response: RESULT Void").await;
    let count = |part| proxy.log().iter().filter(|line| line.message.contains(part)).count();
    assert_eq!(["Coalesce", "ParallelMap", "ConnectionBalanceAndPool", "Request: QUERY"].map(count), [1; 4]);
    assert_eq!(["5ec2e7", "hush"].map(count), [0; 2]);
}

#[tokio::test]
async fn a_terminal_transform_needs_no_cluster() {
    for (sink, message) in [
        (json!("NullSink"), "Handled by shotover null transform"),
        (json!({"DebugReturner": {"Fail": null}}), "Internal shotover error: DebugReturner is set to fail"),
    ] {
        let (_folder, builder) = crate::configuration::with_chain(&json!([sink]));
        let proxy = builder.allow("A transform failed").start().await;
        let mut client = Client::connect(proxy.address()).await.unwrap();
        for _ in 0..2 {
            let error = client.call(READ).await.unwrap().error().unwrap();
            assert_eq!((error.code, &*error.message), (code::SERVER_ERROR, message));
        }
    }
}

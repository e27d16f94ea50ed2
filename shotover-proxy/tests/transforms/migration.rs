//! Tee and the other built-ins between real clusters: from Cassandra 4.1 to 5.0.

use crate::real::{client_with, mirroring, nodes, rows_at, run};
use crate::rig::{Switch, lost_writes, metric, proxy_for, until_mirrored};
use serde_json::json;
use test_helpers::wire::{BatchKind, Client, Request, Value, Version, code, consistency};

const EVENTS: &str = "events (k int, c timeuuid, id uuid, at timestamp, day date, time time, note text, \
                      marks frozen<list<timeuuid>>, PRIMARY KEY (k, c))";
const EVERY_CELL: &str = "k, c, id, at, day, time, note, marks, writetime(id), writetime(at), writetime(day), \
                          writetime(time), writetime(note), writetime(marks)";

/// Leaves 9 rows of `events` in the partition `k`, and one counter.
async fn mixed_workload(client: &mut Client, k: i32) {
    let all_functions = "INSERT INTO events (c, id, k, at, day, time, note) \
                         VALUES (now(), uuid(), ?, currentTimestamp(), currentDate(), currentTime(), ?)";
    let all_functions_prepared = client.prepare(all_functions).await.unwrap();
    run(client, Request::query(all_functions).value(k).value("now() stays text")).await;
    run(client, all_functions_prepared.execute().value(k).value("prepared")).await;
    run(client, all_functions_prepared.execute().value(k).value(Value::Null).timestamp(77)).await;

    let nested = "INSERT INTO events (k, c, id, at, day, note) \
                  VALUES (:k, system.NOW ( ), currentTimeUUID(), toTimestamp(now()), toDate(currentTimestamp()), :note)";
    let nested = client.prepare(nested).await.unwrap();
    run(client, nested.execute().named("note", "by name").named("k", k)).await;

    let in_list = "UPDATE events SET marks = [now(), now()], at = currentTimestamp() - 1d WHERE k = ? AND c = now()";
    let in_list = client.prepare(in_list).await.unwrap();
    run(client, in_list.execute().value(k)).await;

    let literal = format!("INSERT INTO events (k, c, id) VALUES ({k}, now(), uuid())");
    let batch = Request::batch(BatchKind::Logged).statement(&*literal).statement(&all_functions_prepared);
    run(client, batch.value(k).value("batched")).await;
    run(client, format!("BEGIN BATCH {literal}; {literal}; APPLY BATCH")).await;

    let count = client.prepare("UPDATE tallies SET n = n + ? WHERE k = ?").await.unwrap();
    run(client, count.execute().value(5_i64).value(k)).await;
    run(client, format!("INSERT INTO claims (k, owner) VALUES ({k}, uuid()) IF NOT EXISTS")).await;
    run(client, format!("INSERT INTO claims (k, owner) VALUES ({}, uuid())", -k - 1)).await;
    run(client, format!("DELETE FROM claims WHERE k = {}", -k - 1)).await;
    run(client, format!("SELECT * FROM tallies WHERE k = {k}")).await;
}

#[tokio::test]
async fn both_clusters_end_with_the_same_rows_and_write_times() {
    let tables = [EVENTS, "tallies (k int PRIMARY KEY, n counter)", "claims (k int PRIMARY KEY, owner uuid)"];
    for (keyspace, behavior) in [("queued", "Ignore"), ("awaited", "FailOnMismatch")] {
        let proxy = mirroring(json!({"behavior": behavior})).await;
        client_with(proxy.address(), keyspace, &tables).await;
        for k in 0..30 {
            let version = [Version::V3, Version::V4, Version::V5][k as usize % 3];
            let mut client = Client::to(proxy.address()).version(version).keyspace(keyspace).connect().await.unwrap();
            mixed_workload(&mut client, k).await;
            if k == 14 {
                // Both clusters forget the table's prepared statements.
                run(&mut client, "ALTER TABLE events ADD extra int").await;
            }
        }
        until_mirrored(&proxy).await;

        let [old, new] = nodes().await;
        for (selection, table, count) in [(EVERY_CELL, "events", 270), ("*", "tallies", 30), ("*", "claims", 30)] {
            let query = format!("SELECT {selection} FROM {keyspace}.{table}");
            let rows = rows_at(old, &query).await;
            assert_eq!(rows.len(), count, "{query}");
            assert_eq!(rows, rows_at(new, &query).await, "{query}");
        }
        assert_eq!(lost_writes(&proxy).await, 0.0);
        assert_eq!(metric(&proxy, "shotover_tee_inexact_writes_total", "conditional").await, 30.0);
        assert_eq!(metric(&proxy, "shotover_tee_inexact_writes_total", "counter").await, 30.0);
        proxy.shutdown().await;
    }
}

#[tokio::test]
async fn pinned_functions_give_what_a_node_would() {
    let proxy = mirroring(json!({"behavior": "FailOnMismatch"})).await;
    let mut client = client_with(proxy.address(), "clocks", &[EVENTS]).await;
    let insert = "INSERT INTO events (k, c, at, day, time, note) \
                  VALUES (?, now(), currentTimestamp(), currentDate(), currentTime(), 'uuid()')";
    let prepared = client.prepare(insert).await.unwrap();
    run(&mut client, Request::query(insert).value(0)).await;
    run(&mut client, prepared.execute().value(1)).await;
    run(&mut client, prepared.execute().value(2).timestamp(77)).await;

    let query = "SELECT k, toUnixTimestamp(c), toUnixTimestamp(at), toUnixTimestamp(day), time, writetime(note), \
                 toUnixTimestamp(now()), note FROM clocks.events";
    let rows = rows_at(nodes().await[1], query).await;
    assert_eq!(rows.len(), 3);
    for row in rows {
        let [c, at, day, time, written, now] = [1, 2, 3, 4, 5, 6].map(|column| row[column].get::<i64>().unwrap());
        let is_stamped_by_client = row[0].get::<i32>().unwrap() == 2;
        assert_eq!(written == 77, is_stamped_by_client);
        let written = if is_stamped_by_client { now } else { written / 1000 };
        for millis in [c, at, day + time / 1_000_000, written] {
            assert!((0..120_000).contains(&(now - millis)), "{millis} is not just before {now}");
        }
        assert_eq!(row[7].get::<String>().unwrap(), "uuid()");
    }
}

#[tokio::test]
async fn paging_goes_on_across_a_switch_and_only_meaning_is_compared() {
    let switch = Switch::on_a_free_port();
    let proxy = mirroring(json!({"behavior": "FailOnMismatch", "switch_port": switch.0.port()})).await;
    let mut client = client_with(proxy.address(), "paging", &["t (k int, c int, PRIMARY KEY (k, c))"]).await;
    for number in 0..40 {
        run(&mut client, Request::query("INSERT INTO t (k, c) VALUES (?, ?)").value(number % 3).value(number)).await;
    }
    let read = client.prepare("SELECT c FROM t").await.unwrap();
    let (mut seen, mut state) = (Vec::new(), None);
    for side in ["regular-chain", "tee-chain"].iter().cycle() {
        assert_eq!(switch.put(side).await, 200);
        let request = read.execute().page_size(7).paging_state(state).skip_metadata().tracing();
        let page = client.call(request).await.unwrap().rows().unwrap();
        seen.extend(page.rows.iter().map(|row| row[0].get::<i32>().unwrap()));
        state = page.metadata.paging_state;
        if state.is_none() {
            break;
        }
    }
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..40));

    rows_differ_after(&mut client, "INSERT INTO paging.t (k, c) VALUES (9, 9)").await;
    assert_eq!(metric(&proxy, "shotover_tee_mismatches_total", "").await, 1.0);
}

async fn rows_differ_after(client: &mut Client, write_to_new_alone: &str) {
    run(&mut Client::connect(nodes().await[1]).await.unwrap(), write_to_new_alone).await;
    let error = client.call("SELECT * FROM t").await.unwrap().error().unwrap();
    assert_eq!(error.code, code::SERVER_ERROR);
    assert!(error.message.starts_with("Tee mismatch: the result source gave 4"), "{}", error.message);
    assert!(error.message.contains("in table \"paging.t\" at token "), "{}", error.message);
}

#[tokio::test]
async fn a_real_driver_connects_through_a_filter_that_allows_no_class_it_needs() {
    let [_, node] = nodes().await;
    client_with(node, "filtered", &["t (k int PRIMARY KEY)"]).await;
    let proxy = proxy_for(node).transform(json!({"QueryTypeFilter": {"AllowList": ["Write"]}})).start().await;
    let builder = scylla::client::session_builder::SessionBuilder::new().known_node_addr(proxy.address());
    let session = builder.use_keyspace("filtered", false).build().await.unwrap();

    assert!(session.get_cluster_state().get_keyspace("filtered").unwrap().tables.contains_key("t"));
    session.query_unpaged("INSERT INTO t (k) VALUES (1)", ()).await.unwrap();
    let read = session.prepare("SELECT k FROM t").await.unwrap();
    let refusal = session.execute_unpaged(&read, ()).await.unwrap_err().to_string();
    assert!(refusal.contains("Message was filtered out by shotover"), "{refusal}");
}

#[tokio::test]
async fn a_node_obeys_an_overridden_consistency_level() {
    let [_, node] = nodes().await;
    client_with(node, "levels", &["t (k int PRIMARY KEY)"]).await;
    let rules = json!([{"keyspaces": ["levels"], "kinds": ["Insert"], "consistency": "ONE"}]);
    let proxy = proxy_for(node).transform(json!({"ConsistencyOverride": {"rules": rules}})).start().await;
    for version in [Version::V3, Version::V4, Version::V5] {
        let mut client = Client::to(proxy.address()).version(version).keyspace("levels").connect().await.unwrap();
        let insert = client.prepare("INSERT INTO t (k) VALUES (?)").await.unwrap();
        run(&mut client, insert.execute().value(1).consistency(consistency::THREE)).await;
        let read = client.call(Request::query("SELECT k FROM t").consistency(consistency::THREE)).await.unwrap();
        assert_eq!(read.error_code(), Some(code::UNAVAILABLE));
    }
}

#[tokio::test]
async fn values_for_one_type_are_never_stored_as_another() {
    let [old, new] = nodes().await;
    for (node, number) in [(old, "int"), (new, "float")] {
        let mut client = client_with(node, "retyped", &[&format!("t (k int PRIMARY KEY, n {number}, v int)")]).await;
        run(&mut client, format!("CREATE TYPE boxed (n {number})")).await;
        run(&mut client, "CREATE TABLE u (k int PRIMARY KEY, b frozen<boxed>)").await;
    }
    let proxy = mirroring(json!({})).await;
    proxy.allow("lost a write");
    let mut client = Client::to(proxy.address()).keyspace("retyped").connect().await.unwrap();
    let (plain, boxed) = ("INSERT INTO t (k, n) VALUES (1, ?)", "INSERT INTO u (k, b) VALUES (1, ?)");
    for (text, value) in [(plain, Value::from(7)), (boxed, vec![0, 0, 0, 4, 0, 0, 0, 7].into())] {
        let prepared = client.prepare(text).await.unwrap();
        run(&mut client, prepared.execute().value(value.clone())).await;
        run(&mut client, Request::query(text).value(value.clone())).await;
        run(&mut client, Request::batch(BatchKind::Logged).statement(text).value(value)).await;
    }
    run(&mut client, Request::query("INSERT INTO t (k, v) VALUES (2, ?)").value(7)).await;
    until_mirrored(&proxy).await;
    assert_eq!(lost_writes(&proxy).await, 6.0);
    assert_eq!(rows_at(new, "SELECT k FROM retyped.t").await, [[2.into()]]);
    assert!(rows_at(new, "SELECT k FROM retyped.u").await.is_empty());
}

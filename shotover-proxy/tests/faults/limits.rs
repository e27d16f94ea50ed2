//! Past each limit the refusal is quick and names the setting. Below it nothing changes.

use crate::rig::{MIB, Rig, is_error, is_row_of, one_node, read, served};
use anyhow::{Context, Result};
use serde_json::json;
use std::time::Duration;
use test_helpers::scripted::{Fault, Gate, READ, Received, WRITE};
use test_helpers::wait;
use test_helpers::wire::{Column, Compression, Header, Metadata, Prepared, Request, Version};
use test_helpers::wire::{code, flag, opcode, segment};

fn write_of(key: &str, bytes: usize) -> Request {
    Request::query(WRITE).value(key).value(vec![0; bytes])
}

#[tokio::test]
async fn a_request_over_max_request_bytes_is_refused_and_its_connection_lives() -> Result<()> {
    let rig = Rig::limited(json!({"max_request_bytes": MIB})).await;
    for version in Version::ALL {
        let mut client = rig.client_of(version).await?;
        let replies = client.pipeline([write_of("over", MIB), write_of("under", MIB - 200), read("behind")]).await?;
        is_error(&replies[0], code::INVALID, "max_request_bytes")?;
        replies[1].void()?;
        is_row_of(&replies[2], "behind")?;
    }
    assert!(rig.cluster.nodes_that_received("over").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_declared_length_is_refused_before_its_body_arrives() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in Version::ALL {
        let mut client = rig.client_of(version).await?;
        let mut bytes = Header::request(version, 9, opcode::QUERY).to_bytes(i32::MAX).to_vec();
        if version == Version::V5 {
            let header = std::mem::take(&mut bytes);
            segment::write(&mut bytes, &header, false, false);
        }
        client.send_bytes(&bytes).await?;
        let reply = client.receive().await?;
        is_error(&reply, code::INVALID, "max_request_bytes")?;
        assert_eq!(reply.stream(), 9);
    }
    Ok(())
}

#[tokio::test]
async fn the_default_admits_the_largest_request_that_cassandra_does() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in Version::ALL {
        rig.client_of(version).await?.call(write_of("large", 16 * MIB - 200)).await?.void()?;
    }
    Ok(())
}

#[tokio::test]
async fn max_request_bytes_applies_after_decompression() -> Result<()> {
    let rig = Rig::limited(json!({"max_request_bytes": MIB})).await;
    for (version, compression) in [
        (Version::V3, Compression::Lz4),
        (Version::V3, Compression::Snappy),
        (Version::V4, Compression::Lz4),
        (Version::V4, Compression::Snappy),
        (Version::V5, Compression::Lz4),
    ] {
        let mut client = rig.connector().version(version).compression(compression).connect().await?;
        is_error(&client.call(write_of("inflates", 2 * MIB)).await?, code::INVALID, "max_request_bytes")?;
        client.call(write_of("fits", MIB / 2)).await?.void()?;
    }
    assert!(rig.cluster.nodes_that_received("inflates").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_claim_to_inflate_to_two_gibibytes_is_not_believed() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let header = Header { flags: flag::COMPRESSED, ..Header::request(Version::V4, 9, opcode::QUERY) };
    for (compression, claim) in
        [(Compression::Lz4, &b"\x7F\xFF\xFF\xFF\0"[..]), (Compression::Snappy, b"\xFF\xFF\xFF\xFF\x07\0")]
    {
        let mut client = rig.connector().compression(compression).connect().await?;
        client.encoder().push_declaring(header, claim.len() as i32, claim);
        client.flush().await?;
        is_error(&client.receive().await?, code::INVALID, "max_request_bytes")?;
        served(&mut client).await?;
    }
    assert!((rig.proxy.peak_resident_bytes() as usize) < 100 * MIB);
    Ok(())
}

#[tokio::test]
async fn a_request_past_max_requests_in_flight_is_overloaded() -> Result<()> {
    let rig = Rig::limited(json!({"max_requests_in_flight": 10})).await;
    rig.proxy.allow("max_requests_in_flight");
    let (mut client, mut neighbour) = (rig.client().await?, rig.client().await?);
    let gate = Gate::default();
    rig.cluster.inject(gate.hold().on_key("held"));
    for _ in 0..10 {
        client.queue(read("held"));
    }

    is_error(&client.call(read("excess")).await?, code::OVERLOADED, "max_requests_in_flight")?;
    client.call(Request::options()).await?.supported().context("a heartbeat must still be answered")?;
    served(&mut neighbour).await?;
    gate.open();
    for _ in 0..10 {
        is_row_of(&client.receive().await?, "held")?;
    }
    served(&mut client).await?;
    assert!(rig.cluster.nodes_that_received("excess").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_client_past_max_unsent_reply_bytes_is_closed() -> Result<()> {
    let rig = Rig::limited(json!({"max_unsent_reply_bytes": 4 * MIB})).await;
    let mut client = rig.client().await?;
    rig.cluster.inject(Fault::LargeRow(MIB).on_key("large"));
    for _ in 0..40 {
        client.queue(read("large"));
    }
    client.flush().await?;

    rig.proxy.wait_for_log("max_unsent_reply_bytes").await;
    assert!(client.until_closed().await?.len() < 40);
    rig.client().await.map(drop)
}

#[tokio::test]
async fn requests_past_max_buffered_bytes_are_overloaded() -> Result<()> {
    const SENT: usize = 200;
    let limits = json!({"max_buffered_bytes": 16 * MIB});
    let rig = Rig::start_with(one_node(), |proxy| proxy.config_key("limits", limits)).await;
    rig.proxy.allow("max_buffered_bytes");
    let mut client = rig.client().await?;
    let (gate, before) = (Gate::default(), rig.proxy.resident_bytes());
    rig.cluster.inject(gate.hold().on_key("held"));

    for _ in 0..SENT {
        client.send(write_of("held", MIB)).await?;
    }
    is_error(&client.receive().await?, code::OVERLOADED, "max_buffered_bytes")?;
    gate.open();
    let mut acknowledged = 0;
    for _ in 1..SENT {
        let reply = client.receive().await?;
        acknowledged += usize::from(reply.void().is_ok());
        reply.void().or_else(|_| is_error(&reply, code::OVERLOADED, "max_buffered_bytes"))?;
    }
    assert_eq!(rig.cluster.nodes_that_ran("held").len(), acknowledged);
    let growth = (rig.proxy.peak_resident_bytes() - before) as usize / MIB;
    assert!(growth < 64, "the proxy grew by {growth} MiB");
    served(&mut client).await.map(drop)
}

#[tokio::test]
async fn a_client_past_connection_limit_waits_for_a_place() -> Result<()> {
    let rig = Rig::start_with(one_node(), |proxy| proxy.source_key("connection_limit", json!(2))).await;
    let (first, mut second) = (rig.client().await?, rig.client().await?);
    let mut waiting = rig.connector().open().await?;
    waiting.send(Request::options()).await?;
    rig.proxy.wait_for_log("connection_limit").await;
    served(&mut second).await?;
    assert!(tokio::time::timeout(Duration::from_millis(200), waiting.receive()).await.is_err());

    drop(first);
    waiting.receive().await?.supported().map(drop)
}

#[tokio::test]
async fn a_client_past_a_hard_connection_limit_is_turned_away() -> Result<()> {
    let rig = Rig::start_with(one_node(), |proxy| {
        proxy.source_key("connection_limit", json!(2)).source_key("hard_connection_limit", json!(true))
    })
    .await;
    let (first, mut second) = (rig.client().await?, rig.client().await?);
    let refusal = rig.connector().connect().await.err().context("a third client got in")?;
    assert!(!format!("{refusal:#}").contains("no reply"), "it was left waiting");
    rig.proxy.wait_for_log("connection_limit").await;
    served(&mut second).await?;

    drop(first);
    wait::until_ok("a free place", async || rig.client().await).await;
    Ok(())
}

#[tokio::test]
async fn either_limit_on_prepared_statements_evicts_and_the_client_prepares_again() -> Result<()> {
    for (setting, limit) in [("max_prepared_statements", 10), ("max_prepared_bytes", 20_000)] {
        let rig = Rig::start_with(one_node(), |proxy| proxy.config_key("limits", json!({setting: limit}))).await;
        let mut client = rig.client().await?;
        let text = |number| format!("{READ} LIMIT {number} {}", " ".repeat(1000));
        let oldest = client.prepare(&text(1)).await?;
        for number in 2..50 {
            client.prepare(&text(number)).await?;
        }
        rig.proxy.wait_for_log(setting).await;

        is_error(&client.call(oldest.execute().value("key")).await?, code::UNPREPARED, "").context(setting)?;
        assert_eq!(client.prepare(&text(1)).await?.id, oldest.id);
        is_row_of(&client.call(oldest.execute().value("key")).await?, "key")?;
    }
    Ok(())
}

#[tokio::test]
async fn a_statement_larger_than_max_prepared_bytes_is_refused() -> Result<()> {
    let limits = json!({"max_prepared_bytes": 20_000});
    let rig = Rig::start_with(one_node(), |proxy| proxy.config_key("limits", limits)).await;
    let reply = rig.client().await?.call(Request::prepare(format!("{READ}{}", " ".repeat(30_000)))).await?;
    is_error(&reply, code::INVALID, "max_prepared_bytes")
}

#[tokio::test]
async fn a_keyspace_past_max_pools_is_refused_and_the_others_carry_on() -> Result<()> {
    let nodes = one_node().keyspace("second", 1).keyspace("third", 1);
    let rig = Rig::start_with(nodes, |proxy| proxy.sink_key("max_pools", json!(3))).await;
    rig.proxy.allow("max_pools");
    let mut admitted = vec![rig.client().await?];
    for keyspace in ["shop", "second"] {
        admitted.push(rig.connector().keyspace(keyspace).connect().await?);
        served(admitted.last_mut().unwrap()).await?;
    }

    let mut excess = rig.connector().keyspace("third").connect().await?;
    is_error(&excess.call(read("excess")).await?, code::OVERLOADED, "max_pools")?;
    for client in &mut admitted {
        served(client).await?;
    }
    Ok(())
}

#[tokio::test]
async fn text_nested_past_max_cql_nesting_is_refused() -> Result<()> {
    let nested = |depth| format!("SELECT * FROM shop.items WHERE key = {}0x01{}", "(".repeat(depth), ")".repeat(depth));
    let rig = Rig::limited(json!({"max_cql_nesting": 20})).await;
    let mut client = rig.client().await?;
    client.call(nested(19)).await?.rows()?;
    for depth in [21, 100_000] {
        for request in [Request::query(nested(depth)), Request::prepare(nested(depth))] {
            is_error(&client.call(request).await?, code::INVALID, "max_cql_nesting")?;
        }
    }
    let nested_type = format!("CREATE TYPE shop.deep (field {}int{})", "frozen<list<".repeat(11), ">>".repeat(11));
    is_error(&client.call(nested_type).await?, code::INVALID, "max_cql_nesting")?;
    assert_eq!(rig.cluster.count(|it| it.is_query_containing("(((") || it.is_prepare()), 1);
    Ok(())
}

#[tokio::test]
async fn a_type_nested_a_million_deep_passes_through() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let mut client = rig.client().await?;
    let list_of_lists = [[0, 0x20].repeat(1_000_000), vec![0, 0x09]].concat();
    let columns = vec![Column::new("shop", "items", "key", &list_of_lists)];
    let prepared =
        Prepared { id: vec![1; 16], markers: columns.clone(), result: Metadata::of(columns), ..Prepared::default() };
    rig.cluster.inject(Fault::Forge(opcode::RESULT, prepared.encode(Version::V4)).when(Received::is_prepare));

    assert!(client.call(Request::prepare(READ)).await?.message() == prepared.encode(Version::V4));
    served(&mut client).await.map(drop)
}

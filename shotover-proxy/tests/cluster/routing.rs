//! Which nodes a request may go to.

use crate::support::*;
use anyhow::Result;
use std::collections::BTreeSet;
use std::iter::repeat_n;
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Client, Request, consistency};

const RACKS: [(&str, &[usize]); 3] = [("rack1", &RACK1), ("rack2", &RACK2), ("rack3", &RACK3)];

fn among(nodes: &BTreeSet<usize>, group: &[usize]) -> BTreeSet<usize> {
    nodes.iter().copied().filter(|node| group.contains(node)).collect()
}

/// Racks of two, two and one, with fewer replicas than racks, as many, and more.
#[tokio::test]
async fn executes_reach_exactly_the_replicas_that_cassandra_names_rack_first() -> Result<()> {
    let cluster = shared().await;
    let keys = keys_with_tokens(&cluster).await?;
    let mut proxies = Vec::new();
    for (rack, nodes) in RACKS {
        proxies.push((proxy_in(&cluster, rack).start().await, rack, nodes));
    }
    for keyspace in ["rf1", "rf2", "rf3", "rf4", "simple2"] {
        let ring = Ring::of(&cluster, keyspace).await;
        for (proxy, rack, rack_nodes) in &proxies {
            let mut client = Client::connect(proxy.address()).await?;
            let select = client.prepare(&format!("SELECT v FROM {keyspace}.kv WHERE k = ?")).await?;
            for (key, token) in ring.one_key_per_range(&keys) {
                let choices = [rack_nodes, &DC1[..]].map(|group| among(ring.replicas(token), group));
                let expected = choices.into_iter().find(|nodes| !nodes.is_empty()).unwrap();
                let mut seen = BTreeSet::new();
                let mut burst = 2;
                wait::until(&format!("{keyspace} key {key} to reach all of {expected:?} from {rack}"), async || {
                    seen.extend(
                        route(&cluster, &mut client, repeat_n(select.execute().value(key), burst)).await.unwrap(),
                    );
                    assert!(seen.is_subset(&expected), "{keyspace} key {key} from {rack}: {seen:?}, not {expected:?}");
                    burst = 64.min(burst * 4);
                    seen == expected
                })
                .await;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn requests_without_a_key_go_round_the_rack() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy_in(&cluster, "rack2").start().await;
    let mut client = Client::connect(proxy.address()).await?;
    let text = "SELECT k FROM rf5.kv LIMIT 1";
    for request in [Request::query(text), client.prepare(text).await?.execute()] {
        let nodes = route(&cluster, &mut client, repeat_n(request, 20)).await?;
        assert_eq!(shares(&nodes), RACK2.map(|node| (node, 10)).into());
    }
    Ok(())
}

/// At replication factor 1 only one node is right. The bounds are the ring's own, so an error of one token shows.
#[tokio::test]
async fn a_scan_of_a_token_range_goes_to_the_replica_of_that_range() -> Result<()> {
    let cluster = shared().await;
    let ring = Ring::of(&cluster, "rf1").await;
    let ranges = ring.ranges();
    let owners: Vec<_> = ranges.iter().map(|&(_, end)| ring.owner(end)).collect();
    let proxy = proxy_in(&cluster, "rack3").start().await;
    let mut client = Client::to(proxy.address()).keyspace("rf1").connect().await?;

    type Bind = fn(Request, i64, i64) -> Request;
    let forms: [(&str, Bind); 6] = [
        ("token(k) > ? AND token(k) <= ?", |it, start, end| it.values([start, end])),
        ("token(k) > :start AND token(k) <= :end", |it, start, end| it.named("end", end).named("start", start)),
        (r#"TOKEN("k") < ? AND TOKEN("k") >= ?"#, |it, start, end| it.values([end, start + 1])),
        ("token(k) > ? LIMIT 1", |it, start, _| it.value(start)),
        ("token(k) > ? LIMIT 1", |it, start, _| it.named("partition key token", start)),
        ("v = ? AND token(k) > ? AND token(k) <= ? ALLOW FILTERING", |it, start, end| {
            it.value("7").values([start, end])
        }),
    ];
    for (relations, bind) in forms {
        let text = format!("SELECT k FROM kv WHERE {relations}");
        for request in [client.prepare(&text).await?.execute(), Request::query(&text)] {
            let scans = ranges.iter().map(|&(start, end)| bind(request.clone(), start, end));
            assert_eq!(route(&cluster, &mut client, scans).await?, owners, "{text}: {request:?}");
        }
    }

    let mut keys = BTreeSet::new();
    for (&(start, end), &owner) in ranges.iter().zip(&owners) {
        let relations = match (start, end) {
            (i64::MIN, _) => format!("token(k) <= {end}"),
            _ => format!("token(k) > {start} AND token(k) <= {end}"),
        };
        let (node, reply) = route_one(&cluster, &mut client, format!("SELECT k FROM kv WHERE {relations}")).await?;
        assert_eq!(node, owner, "{relations}");
        keys.extend(reply.rows()?.column::<i32>("k")?);
    }
    assert!(SEEDED_KEYS.into_iter().all(|key| keys.contains(&key)), "the ranges do not cover the table");
    Ok(())
}

#[tokio::test]
async fn each_proxy_keeps_to_its_own_data_center() -> Result<()> {
    let cluster = shared().await;
    for (rack, local_nodes) in [("rack1", &RACK1[..]), ("remote", &DC2[..])] {
        let proxy = proxy_in(&cluster, rack).start().await;
        let mut client = Client::connect(proxy.address()).await?;
        // Replicas in both data centers, and in only one of them.
        for keyspace in ["rf3", "rf5", "only_dc2"] {
            let select = client.prepare(&format!("SELECT v FROM {keyspace}.kv WHERE k = ?")).await?;
            let nodes = route(&cluster, &mut client, (0..40).map(|key| select.execute().value(key))).await?;
            assert!(nodes.iter().all(|node| local_nodes.contains(node)), "{keyspace} from {rack}: {nodes:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn conditional_writes_and_serial_reads_of_a_key_meet_on_one_replica() -> Result<()> {
    let cluster = shared().await;
    let ring = Ring::of(&cluster, "rf3").await;
    let keys = &keys_with_tokens(&cluster).await?[..12];
    let mut visited = vec![BTreeSet::new(); keys.len()];
    for (rack, _) in RACKS {
        let proxy = proxy_in(&cluster, rack).start().await;
        let mut client = Client::connect(proxy.address()).await?;
        let insert = client.prepare("INSERT INTO rf3.kv (k, v) VALUES (?, 'first') IF NOT EXISTS").await?;
        let select = client.prepare("SELECT v FROM rf3.kv WHERE k = ?").await?;
        for (&(key, _), visited) in keys.iter().zip(&mut visited) {
            let requests = [
                insert.execute().value(key),
                format!("UPDATE rf3.kv SET v = 'second' WHERE k = {key} IF v = 'first'").into(),
                Request::batch(BatchKind::Logged).statement(&insert).value(key),
                select.execute().value(key).consistency(consistency::LOCAL_SERIAL),
                Request::query(format!("SELECT v FROM rf3.kv WHERE k = {key}")).consistency(consistency::SERIAL),
            ];
            for request in requests {
                visited.extend(route(&cluster, &mut client, [request]).await?);
            }
        }
    }
    for (&(key, token), visited) in keys.iter().zip(&visited) {
        assert_eq!(visited.len(), 1, "key {key} went to {visited:?}");
        assert!(visited.is_subset(&among(ring.replicas(token), &DC1)), "key {key} went to {visited:?}");
    }
    assert!(BTreeSet::from_iter(visited).len() > 1, "one node got every key");
    Ok(())
}

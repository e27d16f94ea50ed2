//! Drivers see the proxies as the cluster.

use crate::support::*;
use anyhow::Result;
use std::collections::BTreeSet;
use std::net::IpAddr;
use test_helpers::cluster::Cluster;
use test_helpers::proxy::ShotoverNode;
use test_helpers::wire::{Client, Request, Rows, Version};
use uuid::Uuid;

fn tokens(rows: &Rows, row: usize) -> Result<BTreeSet<String>> {
    Ok(rows.get::<Vec<String>>(row, "tokens")?.into_iter().collect())
}

async fn tokens_of(cluster: &Cluster, nodes: &[usize]) -> Result<BTreeSet<String>> {
    let mut all = BTreeSet::new();
    for &node in nodes {
        all.extend(tokens(&direct(cluster, node).await?.call("SELECT tokens FROM system.local").await?.rows()?, 0)?);
    }
    Ok(all)
}

#[tokio::test]
async fn a_lone_proxy_is_the_whole_cluster() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy().contact_point(cluster.node(0).address).start().await;
    let (mut client, mut node) = (Client::connect(proxy.address()).await?, direct(&cluster, 0).await?);

    for table in ["local", "peers", "peers_v2"] {
        let query = format!("SELECT * FROM system.{table}");
        let (ours, theirs) = (client.call(&*query).await?.rows()?, node.call(&*query).await?.rows()?);
        assert_eq!(ours.metadata.columns, theirs.metadata.columns);
        assert_eq!(ours.len(), usize::from(table == "local"));
    }
    let local = client.call("SELECT * FROM system.local").await?.rows()?;
    for column in ["rpc_address", "broadcast_address", "listen_address"] {
        assert_eq!(local.get::<IpAddr>(0, column)?, proxy.address().ip());
    }
    assert_eq!(local.get::<String>(0, "release_version")?, cluster.version().release());
    assert_eq!(local.get::<String>(0, "cluster_name")?, "test");
    assert!(tokens(&local, 0)?.is_superset(&tokens_of(&cluster, &DC1).await?));
    Ok(())
}

#[tokio::test]
async fn proxies_describe_one_ring_in_which_each_rack_keeps_its_tokens() -> Result<()> {
    let cluster = shared().await;
    let proxies = ["rack1", "rack1", "rack2", "rack3"].map(|rack| ShotoverNode::new("dc1", rack));
    let mut views = Vec::new();
    // The last one is never started.
    for (index, own) in proxies.iter().enumerate().take(3) {
        let builder = proxy_in(&cluster, &own.rack).among(&proxies, index);
        let proxy = proxies.iter().fold(builder, |it, sibling| it.allow(&sibling.address.to_string())).start().await;
        let mut client = Client::connect(proxy.address()).await?;
        let mut view = Vec::new();
        for query in [
            "SELECT host_id, rack, tokens, rpc_address AS ip FROM system.local",
            "SELECT host_id, rack, tokens, native_address AS ip FROM system.peers_v2",
        ] {
            let rows = client.call(query).await?.rows()?;
            for row in 0..rows.len() {
                let entry =
                    proxies.iter().position(|it| it.host_id == rows.get::<Uuid>(row, "host_id").unwrap()).unwrap();
                assert_eq!(rows.get::<IpAddr>(row, "ip")?, proxies[entry].address.ip());
                assert_eq!(rows.get::<String>(row, "rack")?, proxies[entry].rack);
                view.push((entry, tokens(&rows, row)?));
            }
        }
        assert_eq!(view[0].0, index);
        view.sort();
        views.push(Vec::from_iter(view.into_iter().map(|(_, tokens)| tokens)));
    }

    assert!(views.iter().all(|view| view == &views[0]), "the proxies disagree");
    let [first, second, rack2, rack3] = &views[0][..] else { panic!("{} proxies", views[0].len()) };
    assert!(!first.is_empty() && !second.is_empty() && first.is_disjoint(second));
    // The tokens of a rack with no proxy, here dc2's, are dealt out among the others.
    let unclaimed = tokens_of(&cluster, &DC2).await?;
    assert_eq!(&(first | second) - &unclaimed, tokens_of(&cluster, &RACK1).await?);
    assert_eq!(rack2 - &unclaimed, tokens_of(&cluster, &RACK2).await?);
    assert_eq!(rack3 - &unclaimed, tokens_of(&cluster, &RACK3).await?);
    Ok(())
}

#[tokio::test]
async fn no_phrasing_of_a_query_shows_a_nodes_address() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let mut secrets = Vec::new();
    for address in cluster.nodes().iter().flat_map(|node| [node.address.ip(), node.direct_address.ip()]) {
        let IpAddr::V4(ip) = address else { unreachable!() };
        secrets.extend([[&[0, 0, 0, 4], &ip.octets()[..]].concat(), format!("{ip}\"").into_bytes()]);
        secrets.push([&(ip.to_string().len() as i32).to_be_bytes(), ip.to_string().as_bytes()].concat());
    }
    let leaks = |bytes: &[u8]| secrets.iter().any(|secret| bytes.windows(secret.len()).any(|window| window == secret));
    let queries = [
        "SELECT * FROM system.local WHERE key = 'local'",
        "select rpc_address as a, listen_address from SYSTEM.Local;",
        r#"/* hidden */ SELECT broadcast_address FROM "system" . "local""#,
        "SELECT * FROM local",
        "SELECT JSON * FROM peers_v2",
        "SELECT DISTINCT peer FROM peers",
        "SELECT toJson(rpc_address) FROM system.local",
        "SELECT CAST(rpc_address AS text) FROM system.peers",
        "SELECT inetAsBlob(peer) FROM system.peers LIMIT 1",
        "SELECT max(peer) FROM system.peers_v2",
        "SELECT now(), rpc_address FROM system.local",
        "SELECT peer FROM system.peers WHERE rack = 'rack2' ALLOW FILTERING",
    ];
    for version in Version::ALL {
        let mut client = Client::to(proxy.address()).version(version).keyspace("system").connect().await?;
        let mut node = Client::to(cluster.node(0).direct_address).version(version).keyspace("system").connect().await?;
        for query in queries {
            assert!(leaks(node.call(query).await?.message()), "{query} shows nothing even on a node");
            assert!(!leaks(client.call(query).await?.message()), "{query}");
            let prepared = client.call(Request::prepare(query)).await?;
            if prepared.error_code().is_none() {
                assert!(!leaks(client.call(prepared.prepared()?.execute()).await?.message()), "prepared {query}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_single_sink_shows_its_node_as_it_is() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy().single_sink(cluster.node(2).address).start().await;
    let (mut client, mut node) = (Client::connect(proxy.address()).await?, direct(&cluster, 2).await?);
    for query in ["SELECT host_id, rpc_address, tokens FROM system.local", "SELECT peer, host_id FROM system.peers_v2"]
    {
        assert_eq!(client.call(query).await?.ok()?.message(), node.call(query).await?.message());
    }
    let reads = (0..20).map(|key| format!("SELECT v FROM rf1.kv WHERE k = {key}"));
    assert_eq!(route(&cluster, &mut client, reads).await?, [2; 20]);
    Ok(())
}

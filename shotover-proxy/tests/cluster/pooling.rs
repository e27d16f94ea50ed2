//! Clients share connections to nodes, and never each other's keyspace.

use crate::support::*;
use anyhow::Result;
use futures_util::future::try_join_all;
use test_helpers::cluster::Cluster;
use test_helpers::wait;
use test_helpers::wire::{Client, Request, Version, code};

fn sockets(cluster: &Cluster) -> usize {
    cluster.nodes().iter().map(|node| cluster.relay(node.index).open_connections()).sum()
}

#[tokio::test]
async fn two_hundred_clients_need_at_most_24_sockets_with_two_workers() -> Result<()> {
    let cluster = exclusive().await;
    wait::until("earlier proxies to be gone", async || sockets(&cluster) == 0).await;
    let proxy = proxy_in(&cluster, "rack1").workers(2).start().await;
    let tap = cluster.tap();

    let session = async |number: i32| {
        let mut client = Client::to(proxy.address()).keyspace("rf1").connect().await?;
        schema_version(&mut client).await?;
        let select = client.prepare("SELECT v FROM kv WHERE k = ?").await?;
        let keys = number * 5..number * 5 + 5;
        let replies = client.pipeline(keys.clone().map(|key| select.execute().value(key))).await?;
        for (key, reply) in keys.zip(replies) {
            assert_eq!(reply.rows()?.column::<String>("v")?, [key.to_string()]);
        }
        anyhow::Ok(client)
    };
    let _still_connected = try_join_all((0..200).map(session)).await?;

    assert!(sockets(&cluster) <= 24, "{} sockets", sockets(&cluster));
    let requests = tap.take();
    assert!(DC1.iter().all(|&node| requests.iter().filter(|received| received.node == node).count() > 50));
    Ok(())
}

/// The keyspace that a client's unqualified names resolve to, according to a node.
async fn keyspace_of(client: &mut Client) -> Result<Option<String>> {
    let reply = client.call("SELECT v FROM kv WHERE k = 1").await?;
    if reply.error().is_ok_and(|error| error.message.contains("No keyspace has been specified")) {
        return Ok(None);
    }
    Ok(Some(reply.rows()?.metadata.columns[0].keyspace.clone()))
}

#[tokio::test]
async fn use_affects_only_its_own_client() -> Result<()> {
    let cluster = shared().await;
    for sink in [proxy_in(&cluster, "rack3"), proxy().single_sink(cluster.node(RACK3[0]).address)] {
        let proxy = sink.start().await;
        let connector = Client::to(proxy.address());
        let mut bystander = connector.connect().await?;
        let (mut by_text, mut by_execute) = (connector.connect().await?, connector.connect().await?);

        for (first, second) in [("rf2", "rf4"), ("rf4", "rf5"), ("rf2", "rf2"), ("rf5", "rf2")] {
            let before = keyspace_of(&mut by_execute).await?;
            assert_eq!(by_text.call(format!("USE {first}")).await?.set_keyspace()?, first);
            let prepared = by_execute.prepare(&format!("USE {second}")).await?;
            assert_eq!(keyspace_of(&mut by_execute).await?, before, "only executing a USE has an effect");
            assert_eq!(by_execute.call(prepared.execute()).await?.set_keyspace()?, second);

            assert_eq!(keyspace_of(&mut by_text).await?.as_deref(), Some(first));
            assert_eq!(keyspace_of(&mut by_execute).await?.as_deref(), Some(second));
            assert_eq!(keyspace_of(&mut bystander).await?, None);
        }
    }
    Ok(())
}

#[tokio::test]
async fn use_is_answered_as_a_node_would() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let statements = [
        ("USE rf2", None),
        ("USE absent", Some(code::INVALID)),
        ("  /* comment */ uSe RF4 ; -- comment\n", None),
        (r#"USE "RF2""#, Some(code::INVALID)),
        (r#"USE "rf5""#, None),
        (r#"USE "a""b""#, Some(code::INVALID)),
        ("USE", Some(code::SYNTAX_ERROR)),
        ("USE rf2 rf4", Some(code::SYNTAX_ERROR)),
        ("USE rf2; USE rf4", Some(code::SYNTAX_ERROR)),
        ("USE 'rf2'", Some(code::SYNTAX_ERROR)),
        ("USE select", Some(code::SYNTAX_ERROR)),
    ];
    for (version, as_prepared) in Version::ALL.into_iter().flat_map(|version| [(version, false), (version, true)]) {
        let mut client = Client::to(proxy.address()).version(version).connect().await?;
        let mut node = Client::to(cluster.node(0).direct_address).version(version).connect().await?;
        for (text, error) in statements {
            let mut next = Some(if as_prepared { Request::prepare(text) } else { Request::query(text) });
            while let Some(request) = next {
                let (ours, theirs) = (client.call(request.clone()).await?, node.call(request.clone()).await?);
                assert!(ours.message() == theirs.message(), "{version:?} {request:?}: {ours:?}, not {theirs:?}");
                assert_eq!(keyspace_of(&mut client).await?, keyspace_of(&mut node).await?, "after {text}");
                next = ours.prepared().ok().map(|prepared| prepared.execute());
                assert!(next.is_some() || ours.error_code() == error, "{text}: {ours:?}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_same_text_in_two_keyspaces_is_two_statements() -> Result<()> {
    let cluster = shared().await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let mut client = Client::connect(proxy.address()).await?;
    let mut statements = Vec::new();
    for keyspace in ["rf2", "rf4"] {
        client.call(format!("USE {keyspace}")).await?.ok()?;
        statements.push((keyspace, client.prepare("SELECT v FROM kv WHERE k = ?").await?));
    }
    for (keyspace, select) in statements {
        let rows = client.call(select.execute().value(1)).await?.rows()?;
        assert_eq!(rows.metadata.columns[0].keyspace, keyspace);
    }
    Ok(())
}

//! Schema agreement, schema events, and routing that follows the schema.

use crate::support::*;
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use std::time::Duration;
use test_helpers::cluster::Cluster;
use test_helpers::drivers::{Driver, Options, Session};
use test_helpers::wait;
use test_helpers::wire::{Client, Event, Request, Version, consistency};

async fn direct_clients(cluster: &Cluster) -> Result<Vec<Client>> {
    try_join_all(cluster.nodes().iter().map(|node| direct(cluster, node.index))).await
}

async fn write_on_every_node(nodes: &mut [Client], table: &str) -> Result<()> {
    let write = Request::query(format!("INSERT INTO {table} (k) VALUES (1)")).consistency(consistency::ALL);
    // The last node first: it is the one that a test holds back.
    for node in nodes.iter_mut().rev() {
        node.call(write.clone()).await?.void()?;
    }
    Ok(())
}

/// A lone proxy has no peers to compare, so a driver's wait ends with its first read.
#[tokio::test]
async fn a_table_can_be_written_on_every_node_once_a_drivers_wait_returns() -> Result<()> {
    let cluster = exclusive().await;
    let mut nodes = direct_clients(&cluster).await?;
    let (first, second) = (proxy_in(&cluster, "rack1").start().await, proxy_in(&cluster, "rack2").start().await);
    let mut client = Client::connect(first.address()).await?;
    for (round, asked) in [&first, &second, &first].into_iter().enumerate() {
        let mut control = Client::connect(asked.address()).await?;
        schema_version(&mut control).await?;

        client.call(format!("CREATE TABLE rf3.agreed{round} (k int PRIMARY KEY)")).await?.schema_change()?;
        let agreed = schema_version(&mut control).await?;
        write_on_every_node(&mut nodes, &format!("rf3.agreed{round}")).await?;
        assert_eq!(agreed, schema_version(&mut nodes[0]).await?);
    }
    Ok(())
}

#[tokio::test]
async fn the_wait_lasts_until_a_lagging_node_of_another_data_center_agrees() -> Result<()> {
    let cluster = exclusive().await;
    let mut nodes = direct_clients(&cluster).await?;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let mut client = Client::connect(proxy.address()).await?;
    schema_version(&mut client).await?;

    cluster.freeze(DC2[0]).await;
    client.call("CREATE TABLE rf3.lagging (k int PRIMARY KEY)").await?.schema_change()?;
    client.send("SELECT schema_version FROM system.local WHERE key='local'").await?;
    let early = tokio::time::timeout(Duration::from_secs(1), client.receive()).await;
    assert!(early.is_err(), "answered while a node lacked the table: {early:?}");
    client.call("SELECT v FROM rf1.kv WHERE k = 1").await?.rows()?;

    let use_at_once = async {
        client.receive().await?.rows()?;
        write_on_every_node(&mut nodes, "rf3.lagging").await
    };
    tokio::join!(cluster.thaw(DC2[0]), use_at_once).1
}

#[tokio::test]
#[ignore = "outwaits four drivers; run by ./dev test --full"]
async fn no_driver_finds_agreement_while_a_node_lacks_a_table() -> Result<()> {
    let cluster = expendable().await;
    let proxy = proxy_in(&cluster, "rack1").allow("still disagree").start().await;
    let options = Options::new(proxy.address());
    let drivers = [Driver::Gocql, Driver::Java, Driver::Python, Driver::Node];
    let mut sessions = try_join_all(drivers.map(|driver| Session::connect(driver, &options))).await?;
    let mut verdicts = async || try_join_all(sessions.iter_mut().map(Session::schema_agrees)).await.unwrap();
    assert_eq!(verdicts().await, [true; 4]);

    // It still serves clients, and hears of no change.
    cluster.nodetool(2, &["disablegossip"]).await;
    cluster.wait_until_seen_down(2).await;
    direct(&cluster, 0).await?.call("CREATE TABLE rf3.unheard (k int PRIMARY KEY)").await?.ok()?;
    let while_it_lags = verdicts().await;
    cluster.nodetool(2, &["enablegossip"]).await;
    cluster.restart(2).await;
    proxy.allow(&cluster.node(2).address.to_string());
    assert_eq!(while_it_lags, [false; 4], "of {drivers:?}");
    wait::until("the drivers to find agreement", async || verdicts().await == [true; 4]).await;
    Ok(())
}

#[tokio::test]
async fn gocql_can_use_a_keyspace_with_replicas_only_where_there_is_no_proxy() -> Result<()> {
    let cluster = exclusive().await;
    let proxy = proxy_in(&cluster, "rack1").start().await;
    let bystander = Options { keyspace: Some("rf3".into()), ..Options::new(proxy.address()) };
    let mut bystander = Session::connect(Driver::Gocql, &bystander).await?;

    let replication = "{'class': 'NetworkTopologyStrategy', 'dc2': 1}";
    let keyspace = format!("CREATE KEYSPACE far WITH replication = {replication}");
    define(&cluster, [keyspace, "CREATE TABLE far.kv (k int PRIMARY KEY)".into()]).await?;
    let user = Options { keyspace: Some("far".into()), ..Options::new(proxy.address()) };
    let mut user = Session::connect(Driver::Gocql, &user).await?;
    user.execute("INSERT INTO kv (k) VALUES (1)").await?;
    // It makes gocql wait for the schema, and read the keyspace again.
    bystander
        .execute(format!("ALTER KEYSPACE far WITH replication = {replication} AND durable_writes = false"))
        .await?;
    assert_eq!(bystander.execute("SELECT k FROM far.kv").await?.rows.len(), 1);

    let truth = "SELECT toJson(replication) FROM system_schema.keyspaces WHERE keyspace_name = 'far'";
    assert!(user.execute(truth).await?.rows[0].to_string().contains("dc2"));
    let tool =
        Request::query("SELECT durable_writes, replication FROM system_schema.keyspaces WHERE keyspace_name = ?");
    let through = Client::connect(proxy.address()).await?.call(tool.clone().value("far")).await?.rows()?;
    assert_eq!(through.rows, direct(&cluster, 0).await?.call(tool.value("far")).await?.rows()?.rows);
    Ok(())
}

#[tokio::test]
async fn schema_events_reach_registered_clients_once_and_no_others() -> Result<()> {
    let cluster = exclusive().await;
    let proxy = proxy_in(&cluster, "rack1").workers(2).start().await;
    let mut listeners = Vec::new();
    for version in Version::ALL {
        let mut client = Client::to(proxy.address()).version(version).connect().await?;
        client.call(Request::register(&["SCHEMA_CHANGE", "STATUS_CHANGE"])).await?.ok()?;
        listeners.push(client);
    }
    let mut unregistered = Client::connect(proxy.address()).await?;
    let mut uninterested = Client::connect(proxy.address()).await?;
    uninterested.call(Request::register(&["TOPOLOGY_CHANGE"])).await?.ok()?;
    schema_version(&mut unregistered).await?;

    for (statement, change) in [
        ("CREATE TABLE rf2.announced (k int PRIMARY KEY)", "CREATED"),
        ("ALTER TABLE rf2.announced ADD v int", "UPDATED"),
        ("DROP TABLE rf2.announced", "DROPPED"),
    ] {
        define(&cluster, [statement]).await?;
        let (target, keyspace, name) = ("TABLE".into(), "rf2".into(), Some("announced".into()));
        let expected = Event::Schema { change: change.into(), target, keyspace, name };
        for listener in &mut listeners {
            assert_eq!(listener.event().await?, expected);
        }
    }
    for client in listeners.iter_mut().chain([&mut unregistered, &mut uninterested]) {
        client.call(Request::options()).await?.ok()?;
        assert_eq!(client.take_events(), []);
    }
    Ok(())
}

#[tokio::test]
async fn routing_follows_a_keyspace_that_is_created_altered_and_dropped_under_load() -> Result<()> {
    let cluster = exclusive().await;
    let rf1 = Ring::of(&cluster, "rf1").await;
    let keys = &keys_with_tokens(&cluster).await?[..30];
    let owners: Vec<usize> = keys.iter().map(|&(_, token)| rf1.owner(token)).collect();
    let proxy = proxy_in(&cluster, "rack3").start().await;
    let mut client = Client::connect(proxy.address()).await?;
    let load = Load::start(&[proxy.address()]).await?;

    let replication = |factor| format!("replication = {{'class': 'NetworkTopologyStrategy', 'dc1': {factor}}}");
    let create = [
        format!("CREATE KEYSPACE changing WITH {}", replication(1)),
        "CREATE TABLE changing.kv (k int PRIMARY KEY)".to_owned(),
    ];
    let steps = [
        (create.to_vec(), owners.clone()),
        (vec![format!("ALTER KEYSPACE changing WITH {}", replication(3))], vec![RACK3[0]; keys.len()]),
        ([&["DROP KEYSPACE changing".to_owned()], &create[..]].concat(), owners),
    ];
    for (statements, expected) in steps {
        define(&cluster, statements).await?;
        wait::until_ok("routing to follow the keyspace", async || {
            let reads = keys.iter().map(|(key, _)| format!("SELECT k FROM changing.kv WHERE k = {key}"));
            let nodes = route(&cluster, &mut client, reads).await.unwrap();
            ensure!(nodes == expected, "{nodes:?}, not {expected:?}");
            Ok(())
        })
        .await;
    }
    load.finish(&cluster).await?.assert_nothing_failed();
    Ok(())
}

/// The schema is read in pages of 5,000 columns, in order of name. After an event, only its table is read.
#[tokio::test]
async fn routing_knows_a_table_past_the_first_page_of_the_schema_and_follows_its_key() -> Result<()> {
    let cluster = exclusive().await;
    let rf1 = Ring::of(&cluster, "rf1").await;
    let keys = &keys_with_tokens(&cluster).await?[..30];
    let owners: Vec<usize> = keys.iter().map(|&(_, token)| rf1.owner(token)).collect();
    let columns = String::from_iter((0..5200).map(|number| format!("c{number} int, ")));
    define(&cluster, [format!("CREATE TABLE rf1.wide ({columns} z int PRIMARY KEY)")]).await?;
    let proxy = proxy_in(&cluster, "rack3").start().await;
    let mut client = Client::connect(proxy.address()).await?;
    let mut routes_by = async |table: &str, column: &str| {
        wait::until_ok("reads to reach their owners", async || {
            let reads = keys.iter().map(|(key, _)| format!("SELECT {column} FROM rf1.{table} WHERE {column} = {key}"));
            let nodes = route(&cluster, &mut client, reads).await?;
            ensure!(nodes == owners, "{nodes:?}, not {owners:?}");
            Ok(())
        })
        .await
    };
    routes_by("wide", "z").await;

    define(&cluster, ["DROP TABLE rf1.wide", "CREATE TABLE rf1.wide (a int PRIMARY KEY, z int)"]).await?;
    routes_by("wide", "a").await;
    routes_by("kv", "k").await;
    define(&cluster, ["DROP TABLE rf1.wide"]).await
}

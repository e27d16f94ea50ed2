//! Preparing and repairing statements on nodes that are silent or forgetful.

use crate::rig::{Rig, is_error, is_row_of, one_node, three_racks};
use anyhow::Result;
use test_helpers::scripted::{Fault, Gate, READ, Received, WRITE};
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Request, Version, code};

#[tokio::test]
async fn a_silent_node_does_not_delay_prepare() -> Result<()> {
    for silent in 0..3 {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        // It answers heartbeats, so a proxy that waited for it would outwait the client.
        rig.cluster.inject(Fault::NeverAnswer.when(Received::is_prepare).on_node(silent));

        let statement = client.prepare(READ).await?;
        wait::until("every node to be asked", async || rig.cluster.count(Received::is_prepare) == 3).await;
        is_row_of(&client.call(statement.execute().value("key")).await?, "key")?;
    }
    Ok(())
}

#[tokio::test]
async fn one_prepare_reprepares_a_node_however_many_requests_wait() -> Result<()> {
    const EACH: usize = 50;
    let rig = Rig::start(one_node()).await;
    let mut clients = [rig.client().await?, rig.client().await?, rig.client().await?];
    let statement = clients[0].prepare(WRITE).await?;
    rig.cluster.take_received();

    // Every EXECUTE is answered UNPREPARED before the repair is answered.
    let (executes, reprepare) = (Gate::default(), Gate::default());
    rig.cluster.node(0).forget_statements();
    rig.cluster.inject(executes.hold().on_key("waiting"));
    rig.cluster.inject(reprepare.hold().when(Received::is_prepare));
    for client in &mut clients {
        for _ in 0..EACH {
            client.send(statement.execute().value("waiting").value("value")).await?;
        }
    }
    rig.wait_until_received("waiting", 3 * EACH).await;
    executes.open();
    wait::until("the repair", async || rig.cluster.count(Received::is_prepare) > 0).await;
    reprepare.open();

    for client in &mut clients {
        for _ in 0..EACH {
            client.receive().await?.void()?;
        }
    }
    assert_eq!(rig.cluster.count(Received::is_prepare), 1);
    assert_eq!(rig.cluster.nodes_that_ran("waiting").len(), 3 * EACH);
    Ok(())
}

#[tokio::test]
async fn a_batch_of_many_forgotten_statements_is_reprepared() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in Version::ALL {
        let mut client = rig.client_of(version).await?;
        let (key, mut batch) = (format!("{version:?}"), Request::batch(BatchKind::Logged));
        for ttl in 1..=20 {
            let statement = client.prepare(&format!("{WRITE} USING TTL {ttl}")).await?;
            batch = batch.statement(&statement).value(key.as_str()).value("value");
        }
        rig.cluster.node(0).forget_statements();
        client.call(batch).await?.void()?;
        assert_eq!(rig.cluster.nodes_that_ran(&key), [0]);
    }
    Ok(())
}

#[tokio::test]
async fn a_reprepare_uses_the_keyspace_that_the_statement_was_prepared_in() -> Result<()> {
    let rig = Rig::start(one_node().keyspace("other", 1)).await;
    let mut client = rig.connector().keyspace("other").connect().await?;
    let statement = client.prepare("SELECT key, value FROM items WHERE key = ?").await?;
    client.call("USE shop").await?.set_keyspace()?;

    rig.cluster.node(0).forget_statements();
    let rows = client.call(statement.execute().value("key")).await?.rows()?;
    assert_eq!(rows.metadata.columns[0].keyspace, "other");
    Ok(())
}

#[tokio::test]
async fn reprepares_of_a_node_that_never_remembers_come_to_an_end() -> Result<()> {
    let rig = Rig::start(one_node()).await.expecting_trouble();
    let mut client = rig.client().await?;
    let statement = client.prepare(READ).await?;
    rig.cluster.inject(Fault::ForgetStatements);

    client.call(statement.execute().value("forgotten")).await?.error()?;
    assert!((2..=10).contains(&rig.cluster.nodes_that_received("forgotten").len()));
    Ok(())
}

#[tokio::test]
async fn an_unknown_id_is_never_forwarded() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let mut client = rig.client().await?;
    let mut unknown = client.prepare(WRITE).await?;
    let batch = Request::batch(BatchKind::Logged).statement(&unknown).value("unknown").value("value");
    unknown.id = vec![7; 16];

    for request in [unknown.execute(), batch.statement(&unknown)] {
        let reply = client.call(request.value("unknown").value("value")).await?;
        is_error(&reply, code::UNPREPARED, "")?;
        assert!(reply.error()?.details.ends_with(&unknown.id));
    }
    assert!(rig.cluster.nodes_that_received("unknown").is_empty());
    Ok(())
}

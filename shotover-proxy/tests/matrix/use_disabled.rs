//! A node with `use_statements_enabled: false`, whose clients name their keyspace in each v5 request.

use anyhow::Result;
use serde_json::json;
use test_helpers::cluster::ClusterSpec;
use test_helpers::wire::{Client, Request, Version, code};

use crate::backend::builder;
use crate::schema::run;

const KEYSPACES: [&str; 2] = ["north", "south"];
const SELECT: &str = "SELECT name FROM places WHERE id = ?";

#[tokio::test]
#[ignore = "needs a node of its own; run by `./dev test --full`"]
async fn a_statement_with_its_own_keyspace_is_prepared_again_without_use() -> Result<()> {
    let cluster = ClusterSpec::racks(&["rack1"]).setting("use_statements_enabled", json!(false)).start().await;
    let address = cluster.node(0).address;
    let mut node = Client::to(address).version(Version::V5).connect().await?;
    for keyspace in KEYSPACES {
        let replication = "{'class': 'NetworkTopologyStrategy', 'dc1': 1}";
        run(&mut node, &format!("CREATE KEYSPACE {keyspace} WITH replication = {replication}")).await;
        run(&mut node, &format!("CREATE TABLE {keyspace}.places (id int PRIMARY KEY, name text)")).await;
        run(&mut node, &format!("INSERT INTO {keyspace}.places (id, name) VALUES (1, '{keyspace}')")).await;
    }
    let refusal = node.call("USE north").await?.error()?;

    let mut gc_grace_seconds = 0;
    for builder in [builder().cluster_sink(&[address], "dc1", "rack1"), builder().single_sink(address)] {
        let proxy = builder.start().await;
        let mut client = Client::to(proxy.address()).version(Version::V5).connect().await?;
        let error = client.call("USE north").await?.error()?;
        assert_eq!((error.code, &error.message), (refusal.code, &refusal.message));

        for keyspace in KEYSPACES {
            let select = client.call(Request::prepare(SELECT).keyspace(keyspace)).await?.prepared()?;
            let read = select.execute().value(1);
            assert_eq!(name(&mut client, read.clone()).await?, keyspace);

            // A new value of this option makes the node forget the table's statements.
            gc_grace_seconds += 1;
            run(&mut node, &format!("ALTER TABLE {keyspace}.places WITH gc_grace_seconds = {gc_grace_seconds}")).await;
            assert_eq!(node.call(read.clone()).await?.error_code(), Some(code::UNPREPARED));

            assert_eq!(name(&mut client, read).await?, keyspace);
            assert_eq!(name(&mut client, Request::query(SELECT).value(1).keyspace(keyspace)).await?, keyspace);
        }
    }
    Ok(())
}

async fn name(client: &mut Client, read: Request) -> Result<String> {
    client.call(read).await?.rows()?.get(0, "name")
}

//! Drivers that speak v5, in front of a node that stops at v4.

use anyhow::Result;
use serde_json::json;
use test_helpers::cluster::{SUPERUSER, Version};
use test_helpers::drivers::{Driver, Login, Options, Session, Statement};

use crate::backend::{Backend, unique};

/// A Cassandra 5.0 node greets the drivers, and a 3.11 mirror gives the results.
#[tokio::test]
#[ignore = "needs Cassandra 3.11; run by `./dev test --full`"]
async fn v5_drivers_read_and_write_a_mirror_that_stops_at_v4() {
    let new = Backend::with_logins().await;
    Backend::with(Version::V3_11, true, async |old| {
        let mirror = json!({"CassandraSinkSingle": {"remote_address": old.cluster.node(0).address}});
        let tee = json!({"Tee": {"chain": [mirror], "result_source": "tee-chain", "writes_only": true}});
        let proxy = new.proxy().transform(tee).allow("Tee").start().await;
        for driver in [Driver::Java, Driver::Python, Driver::Gocql2] {
            let login = Some(Login::new(SUPERUSER, SUPERUSER));
            let options =
                Options { version: Some(5), login, keyspace: Some("matrix".into()), ..Options::new(proxy.address()) };
            let mut session = Session::connect(driver, &options).await.unwrap();
            use_the_mirror(&mut session, old).await.unwrap_or_else(|error| panic!("{driver}: {error:?}"));
        }
    })
    .await;
}

async fn use_the_mirror(session: &mut Session, old: &Backend) -> Result<()> {
    const INSERT: &str = "INSERT INTO items (owner, id, value) VALUES (?, ?, ?)";
    let owner = unique("owner");
    session.batch((0..25).map(|id| Statement::prepared(INSERT, json!([owner, id, "old"]))).collect()).await?;
    let stored = old.direct().await.call(format!("SELECT id FROM matrix.items WHERE owner = '{owner}'")).await?;
    assert_eq!(stored.rows()?.len(), 25);

    let read = Statement::prepared("SELECT id, value FROM items WHERE owner = ?", json!([owner]));
    let outcome = session.execute(read.page_size(10)).await?;
    assert_eq!((outcome.pages, outcome.rows), (3, (0..25).map(|id| json!([id, "old"])).collect()));
    let claim = Statement::prepared(format!("{INSERT} IF NOT EXISTS"), json!([owner, 99, "new"]));
    assert_eq!(session.execute(claim).await?.rows, [json!([true])]);

    // A v4 node cannot say that the columns have changed.
    session.execute("INSERT INTO growing (id) VALUES (-1)").await?;
    let everything = || Statement::prepared("SELECT * FROM growing WHERE id = ?", json!([-1]));
    let width = |rows: Vec<serde_json::Value>| rows[0].as_array().map_or(0, Vec::len);
    let before = width(session.execute(everything()).await?.rows);
    old.change_schema(&format!("ALTER TABLE matrix.growing ADD {} int", unique("added"))).await;
    assert_eq!(width(session.execute(everything()).await?.rows), before + 1);
    Ok(())
}

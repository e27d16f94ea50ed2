//! Prepared statements across racks, and across a change of their table.

use std::collections::BTreeSet;

use serde_json::json;
use test_helpers::drivers::{Driver, Options, Session, Statement};
use test_helpers::wire::{Client, Prepared, Request, Version, code};

use crate::backend::{Backend, builder, unique};
use crate::schema;

/// Two thirds of these keys live outside the proxy's rack. gocql prepares again on UNPREPARED,
/// without limit, so a proxy that prepares only in its rack makes it spin.
#[tokio::test]
async fn gocql_reaches_all_racks_through_a_proxy_in_one() {
    let backend = Backend::three_racks().await;
    let proxy = builder().contact_point(backend.cluster.node(0).address).args(["--rack", "rack1"]).start().await;
    let options = Options { keyspace: Some("matrix".into()), ..Options::new(proxy.address()) };
    let mut session = Session::connect(Driver::Gocql, &options).await.unwrap();
    let (tap, run) = (backend.cluster.tap(), unique("owner"));
    // The run's name makes these texts new to every node.
    let insert = format!("INSERT INTO items (owner, id, value) VALUES (?, ?, '{run}')");
    let select = format!("SELECT id, value AS {run} FROM items WHERE owner = ?");

    for id in 0..60 {
        let owner = format!("{run}_{id}");
        session.execute(Statement::prepared(&insert, json!([owner, id]))).await.unwrap();
        let rows = session.execute(Statement::prepared(&select, json!([owner]))).await.unwrap().rows;
        assert_eq!(rows, [json!([id, run])]);
    }

    let nodes = BTreeSet::from_iter(tap.nodes_that_received(format!("{run}_")));
    assert_eq!(nodes, BTreeSet::from([0, 1, 2]));
}

/// A table with one row, to which [`Table::add_column`] adds a column in the middle.
struct Table {
    backend: &'static Backend,
    name: String,
}

impl Table {
    async fn create(backend: &'static Backend) -> Self {
        let name = unique("matrix.altered");
        backend.change_schema(&format!("CREATE TABLE {name} (id int PRIMARY KEY, old text)")).await;
        schema::run(&mut backend.direct().await, &format!("INSERT INTO {name} (id, old) VALUES (1, 'kept')")).await;
        Self { backend, name }
    }

    async fn add_column(&self) {
        self.backend.change_schema(&format!("ALTER TABLE {} ADD new int", self.name)).await;
        let update = format!("UPDATE {} SET new = 7 WHERE id = 1", self.name);
        schema::run(&mut self.backend.direct().await, &update).await;
    }

    /// Each `variant` is a statement of its own.
    fn select_all(&self, variant: &str) -> String {
        format!("SELECT * /* {variant} */ FROM {} WHERE id = ?", self.name)
    }
}

fn read_without_metadata(select: &Prepared) -> Request {
    select.execute().value(1).skip_metadata()
}

#[tokio::test]
async fn a_client_learns_of_new_columns_before_it_gets_them() {
    let backend = Backend::three_racks().await;
    let (proxy, table) = (backend.proxy().workers(2).start().await, Table::create(backend).await);
    let mut cases = Vec::new();
    for version in Version::ALL {
        // Either the proxy repairs the statement unasked, or another client has prepared it again.
        for prepared_by_another in [false, true] {
            let text = table.select_all(&format!("{version:?} {prepared_by_another}"));
            let mut client = Client::to(proxy.address()).version(version).connect().await.unwrap();
            let select = client.prepare(&text).await.unwrap();
            let rows = client.call(read_without_metadata(&select)).await.unwrap().rows().unwrap();
            assert_eq!((rows.metadata.column_count, rows.metadata.columns.len()), (2, 0), "{text}");
            cases.push((client, text, select, prepared_by_another));
        }
    }

    table.add_column().await;

    for (mut client, text, mut select, prepared_by_another) in cases {
        if prepared_by_another {
            Client::connect(proxy.address()).await.unwrap().prepare(&text).await.unwrap();
        }
        let reply = client.call(read_without_metadata(&select)).await.unwrap();
        if client.version() == Version::V5 {
            let rows = reply.rows().unwrap();
            assert_eq!(rows.column_names(), ["id", "new", "old"], "{text}");
            select.result_metadata_id = rows.metadata.changed_id.expect("a new result metadata id");
        } else {
            assert_eq!(reply.error_code(), Some(code::UNPREPARED), "{text}");
            select = client.prepare(&text).await.unwrap();
            assert_eq!(select.result.column_count, 3, "{text}");
        }
        let rows = client.call(read_without_metadata(&select)).await.unwrap().rows().unwrap();
        assert_eq!(rows.rows, [[1.into(), 7.into(), "kept".into()]], "{text}");
        assert_eq!(rows.metadata.changed_id, None, "{text}");
    }
}

/// In v4 a reply cannot say that its columns have changed, and each driver copes in its own way.
#[tokio::test]
async fn every_driver_reads_new_columns_under_a_prepared_select_all() {
    let backend = Backend::three_racks().await;
    let (proxy, table) = (backend.proxy().workers(2).start().await, Table::create(backend).await);
    let select = Statement::prepared(table.select_all("shared"), json!([1]));
    let mut sessions = Vec::new();
    for &driver in Driver::ALL {
        let options = Options { version: Some(4), ..Options::new(proxy.address()) };
        let mut session = Session::connect(driver, &options).await.unwrap();
        assert_eq!(session.execute(select.clone()).await.unwrap().rows, [json!([1, "kept"])], "{driver}");
        sessions.push((driver, session));
    }

    table.add_column().await;

    for (driver, mut session) in sessions {
        for _ in 0..3 {
            let rows = session.execute(select.clone()).await.map(|outcome| outcome.rows);
            assert_eq!(rows.map_err(|error| error.message), Ok(vec![json!([1, 7, "kept"])]), "{driver}");
        }
    }
}

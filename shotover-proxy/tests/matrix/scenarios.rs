//! What every driver must be able to do, written once. The `direct` tests check these against a node alone.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use test_helpers::cluster::{SUPERUSER, Version};
use test_helpers::drivers::{Driver, Error, Login, Options, Session, Statement};
use test_helpers::wait::{self, Deadline};
use test_helpers::wire::Client;

use crate::backend::{Backend, unique};
use crate::cells::Cell;
use crate::driver_logs;
use crate::front::Front;
use crate::schema::{self, Sample};

const INSERT: &str = "INSERT INTO matrix.items (owner, id, value) VALUES (?, ?, ?)";
const SELECT: &str = "SELECT id, value FROM matrix.items WHERE owner = ?";

/// Under a minute, after which some drivers reload the schema without any event.
const EVENT_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    Discovery,
    Ddl,
    SchemaEvents,
    NativeTypes,
    TypesSinceV4,
    BigNumbers,
    Durations,
    Collections,
    Tuples,
    UserTypes,
    Vectors,
    PlainStatements,
    PreparedStatements,
    Batches,
    ConditionalWrites,
    Paging,
    Tracing,
    LargeValue,
    Errors,
    Restart,
}

use Scenario::*;

/// In the order they run, each with its name in the compatibility table.
pub const SCENARIOS: &[(Scenario, &str)] = &[
    (Discovery, "Connects and sees only proxies"),
    (Ddl, "DDL, then immediate use"),
    (SchemaEvents, "Schema events"),
    (NativeTypes, "Native types, other than the next seven"),
    (TypesSinceV4, "date, time, smallint and tinyint"),
    (BigNumbers, "decimal and varint"),
    (Durations, "duration"),
    (Collections, "Collections"),
    (Tuples, "Tuples"),
    (UserTypes, "User types"),
    (Vectors, "Vectors"),
    (PlainStatements, "Plain statements"),
    (PreparedStatements, "Prepared statements"),
    (Batches, "Batches"),
    (ConditionalWrites, "Conditional writes"),
    (Paging, "Paging"),
    (Tracing, "Tracing"),
    (LargeValue, "A 1 MiB value"),
    (Errors, "Server errors by type"),
    (Restart, "Reconnects after a proxy restart"),
];

impl Scenario {
    /// Why the cell's driver or release cannot do this, even with no proxy.
    pub fn obstacle(self, cell: &Cell) -> Option<&'static str> {
        match (self, cell.driver) {
            (Vectors, _) if cell.cassandra < Version::V5_0 => Some("Cassandra has none before 5.0"),
            (Vectors, Driver::Gocql | Driver::Java3) => Some("no vector type"),
            (TypesSinceV4, Driver::Gocql | Driver::Cdrs) if cell.protocol < 4 => Some("not before v4"),
            (Durations, Driver::Cdrs) if cell.protocol < 5 => Some("not before v5"),
            (BigNumbers, Driver::Acsylla) => Some("reads them as text"),
            (Tracing, Driver::CassandraCpp) => Some("gives no trace id"),
            (Ddl, Driver::Cdrs) if Backend::racks(cell.cassandra, cell.login).len() > 1 => {
                Some("only on one node: it never waits for agreement")
            }
            _ => None,
        }
    }
}

/// Runs every scenario in one session, and reports all that fail.
pub async fn run_all(cell: Cell, backend: &Backend, front: Front) {
    let options = Options {
        version: Some(cell.protocol),
        compression: cell.compression,
        login: cell.login.then(|| Login::new(SUPERUSER, SUPERUSER)),
        authority: cell.tls.then(|| backend.cluster.authority().certificate_path()),
        keyspace: Some("matrix".into()),
        ..Options::new(front.addresses()[0])
    };
    let session = Session::connect(cell.driver, &options).await.unwrap();
    let mut run = Run { cell, backend, session, node: backend.direct().await, front, owner: String::new() };

    let mut failures = String::new();
    for &(scenario, name) in SCENARIOS {
        if let Some(obstacle) = scenario.obstacle(&cell) {
            println!("skipped \"{name}\" for {}: {obstacle}", cell.driver);
            continue;
        }
        run.owner = unique("owner");
        let outcome = run.play(scenario).await;
        let complaints = driver_logs::complaints(&cell, scenario, run.session.take_log());
        if let Err(error) = outcome {
            failures += &format!("{name}: {error:#}\n");
        }
        if !complaints.is_empty() {
            failures += &format!("{name}: the driver logged {complaints:#?}\n");
        }
    }
    assert!(failures.is_empty(), "{cell:?}\n{failures}");
}

struct Run<'a> {
    cell: Cell,
    backend: &'a Backend,
    session: Session,
    /// For looking at what was really stored.
    node: Client,
    front: Front,
    /// The partition key of the current scenario.
    owner: String,
}

impl Run<'_> {
    async fn play(&mut self, scenario: Scenario) -> Result<()> {
        match scenario {
            Discovery => self.discovery().await,
            Ddl => self.ddl().await,
            SchemaEvents => self.schema_events().await,
            NativeTypes => self.round_trip(schema::NATIVE).await.and(self.counter().await),
            TypesSinceV4 => self.round_trip(schema::SINCE_V4).await,
            BigNumbers => self.round_trip(schema::BIG_NUMBERS).await,
            Durations => self.round_trip(schema::DURATION).await,
            Collections => self.round_trip(schema::COLLECTIONS).await,
            Tuples => self.round_trip(schema::TUPLES).await,
            UserTypes => self.round_trip(schema::USER_TYPES).await,
            Vectors => self.round_trip(schema::VECTORS).await,
            PlainStatements => self.plain_statements().await,
            PreparedStatements => self.prepared_statements().await,
            Batches => self.batches().await,
            ConditionalWrites => self.conditional_writes().await,
            Paging => self.paging().await,
            Tracing => self.tracing().await,
            LargeValue => self.large_value().await,
            Errors => self.errors().await,
            Restart => self.restart().await,
        }
    }

    async fn discovery(&mut self) -> Result<()> {
        let version = self.session.protocol_version().await?;
        ensure!(version.is_none_or(|version| version == self.cell.protocol), "it speaks {version:?}");
        let mut expected = self.front.addresses();
        expected.sort();
        let hosts = self.session.hosts().await?;
        ensure!(hosts == expected, "it sees {hosts:?} in place of {expected:?}");
        Ok(())
    }

    async fn ddl(&mut self) -> Result<()> {
        let _exclusive = self.backend.schema_lock.lock().await;
        let table = unique("matrix.fresh");
        self.session.execute(format!("CREATE TABLE {table} (id int PRIMARY KEY)")).await?;
        // Enough keys to reach every node.
        for id in 0..20 {
            self.session
                .execute(Statement::prepared(format!("INSERT INTO {table} (id) VALUES (?)"), json!([id])))
                .await?;
        }
        let stored = self.session.execute(format!("SELECT id FROM {table}")).await?.rows.len();
        ensure!(stored == 20, "{stored} of 20 rows were stored");
        Ok(())
    }

    async fn schema_events(&mut self) -> Result<()> {
        let column = unique("added");
        // Also fills the caches of drivers that load the schema on demand.
        ensure!(!self.session.knows_column("matrix", "growing", &column).await?, "it knows a column too early");
        self.backend.change_schema(&format!("ALTER TABLE matrix.growing ADD {column} int")).await;
        let mut deadline = Deadline::after(EVENT_TIMEOUT);
        while !self.session.knows_column("matrix", "growing", &column).await? {
            ensure!(deadline.pause().await, "it did not hear of the new column");
        }
        Ok(())
    }

    /// The driver decodes the sample values and encodes them again. The node judges the copy.
    async fn round_trip(&mut self, samples: &[Sample]) -> Result<()> {
        let columns = schema::join(samples, |(name, ..)| (*name).to_owned());
        let markers = schema::join(samples, |(name, ..)| format!("{name} = ?"));
        self.copy("matrix.typed", &columns, &markers).await
    }

    async fn counter(&mut self) -> Result<()> {
        self.copy("matrix.counters", "count", "count = count + ?").await
    }

    async fn copy(&mut self, table: &str, columns: &str, assignments: &str) -> Result<()> {
        let select = format!("SELECT {columns} FROM {table} WHERE owner = 'original'");
        let update = format!("UPDATE {table} SET {assignments} WHERE owner = '{}'", self.owner);
        self.session.copy(&select, &update).await?;
        let mut read = async |owner| {
            let reply = self.node.call(format!("SELECT JSON {columns} FROM {table} WHERE owner = '{owner}'")).await?;
            reply.rows()?.get::<String>(0, "[json]")
        };
        let (original, copy) = (read("original").await?, read(&self.owner).await?);
        ensure!(copy == original, "{original} became {copy}");
        Ok(())
    }

    /// These leave the keyspace to the session.
    async fn plain_statements(&mut self) -> Result<()> {
        let owner = self.owner.clone();
        self.session.execute(format!("INSERT INTO items (owner, id, value) VALUES ('{owner}', 1, 'it''s')")).await?;
        self.session.execute(format!("INSERT INTO items (owner, id) VALUES ('{owner}', 2)")).await?;
        let select = format!("SELECT id, value FROM items WHERE owner = '{owner}'");
        self.expect(select.as_str(), json!([[1, "it's"], [2, null]])).await?;
        self.session.execute(format!("DELETE FROM items WHERE owner = '{owner}'")).await?;
        self.expect(select, json!([])).await
    }

    async fn prepared_statements(&mut self) -> Result<()> {
        for id in 0..12 {
            let owner = format!("{}_{id}", self.owner);
            let value = [json!("é"), json!(""), Value::Null][id % 3].clone();
            self.session.execute(Statement::prepared(INSERT, json!([owner, id, value]))).await?;
            self.expect(Statement::prepared(SELECT, json!([owner])), json!([[id, value]])).await?;
        }
        Ok(())
    }

    async fn batches(&mut self) -> Result<()> {
        let (owner, other) = (self.owner.clone(), unique("other"));
        let plain = |id| format!("INSERT INTO matrix.items (owner, id, value) VALUES ('{owner}', {id}, 'plain')");
        self.session.batch(vec![plain(1).into(), plain(2).into()]).await?;
        let prepared = |owner, id| Statement::prepared(INSERT, json!([owner, id, "prepared"]));
        self.session.batch(vec![prepared(&owner, 3), plain(4).into(), prepared(&other, 5)]).await?;

        let expected = json!([[1, "plain"], [2, "plain"], [3, "prepared"], [4, "plain"]]);
        self.expect(Statement::prepared(SELECT, json!([owner])), expected).await?;
        self.expect(Statement::prepared(SELECT, json!([other])), json!([[5, "prepared"]])).await
    }

    async fn conditional_writes(&mut self) -> Result<()> {
        let owner = self.owner.clone();
        let insert = |value| Statement::prepared(format!("{INSERT} IF NOT EXISTS"), json!([owner, 1, value]));
        self.expect(insert("first"), json!([[true]])).await?;
        self.expect(insert("second"), json!([[false, owner, 1, "first"]])).await?;
        let update = format!("UPDATE items SET value = 'third' WHERE owner = '{owner}' AND id = 1 IF value = 'first'");
        self.expect(update.as_str(), json!([[true]])).await?;
        self.expect(update, json!([[false, "third"]])).await
    }

    async fn paging(&mut self) -> Result<()> {
        let inserts = (0..25).map(|id| Statement::prepared(INSERT, json!([self.owner, id, "paged"])));
        self.session.batch(inserts.collect()).await?;
        let expected: Vec<_> = (0..25).map(|id| json!([id, "paged"])).collect();
        let plain = Statement::plain(SELECT.replace('?', &format!("'{}'", self.owner)));
        for select in [plain, Statement::prepared(SELECT, json!([self.owner]))] {
            let outcome = self.session.execute(select.page_size(10)).await?;
            ensure!(outcome.pages == 3 && outcome.rows == expected, "{outcome:?}");
        }
        Ok(())
    }

    async fn tracing(&mut self) -> Result<()> {
        let cql = format!("SELECT id FROM matrix.items WHERE owner = '{}'", self.owner);
        let outcome = self.session.execute(Statement::plain(&cql).traced()).await?;
        let id = outcome.trace_id.context("no trace id")?;
        let lookup = format!("SELECT parameters FROM system_traces.sessions WHERE session_id = {id}");
        let read_trace =
            async || self.node.call(lookup.as_str()).await?.rows()?.get::<BTreeMap<String, String>>(0, "parameters");
        let traced = wait::until_ok("the trace to be stored", read_trace).await;
        ensure!(traced.get("query").is_some_and(|query| query.ends_with(&cql)), "the trace is of {traced:?}");
        Ok(())
    }

    async fn large_value(&mut self) -> Result<()> {
        // Random, so that it fills several v5 segments even when compressed.
        let value: String = std::iter::repeat_with(fastrand::alphanumeric).take(1 << 20).collect();
        self.session.execute(Statement::prepared(INSERT, json!([self.owner, 1, value]))).await?;
        let rows = self.session.execute(Statement::prepared(SELECT, json!([self.owner]))).await?.rows;
        ensure!(rows == [json!([1, value])], "the value came back changed");
        Ok(())
    }

    async fn errors(&mut self) -> Result<()> {
        let unknown_strategy = "CREATE KEYSPACE never WITH replication = {'class': 'Unknown'}";
        for (statement, code) in [
            (Statement::plain("SELEC 1"), Error::SYNTAX),
            (Statement::plain("SELECT id FROM missing"), Error::INVALID),
            (Statement::prepared("SELECT missing FROM matrix.items WHERE owner = ?", json!(["a"])), Error::INVALID),
            (Statement::plain("CREATE TABLE items (id int PRIMARY KEY)"), Error::ALREADY_EXISTS),
            (Statement::plain("DROP KEYSPACE system"), Error::UNAUTHORIZED),
            (Statement::plain(unknown_strategy), Error::CONFIGURATION),
            (Statement::plain("SELECT id FROM no_quorum.items WHERE id = 1"), Error::UNAVAILABLE),
        ] {
            match self.session.execute(statement.clone()).await {
                Err(error) if error.code == Some(code) => {}
                other => bail!("{statement:?} gave {other:?} in place of error {code:#06x}"),
            }
        }
        Ok(())
    }

    /// The restarted proxies know none of the statements that the driver has prepared.
    async fn restart(&mut self) -> Result<()> {
        self.session.execute(Statement::prepared(INSERT, json!([self.owner, 1, "before"]))).await?;
        self.stop_with_no_schema_change_pending().await?;
        let select = Statement::prepared(SELECT, json!([self.owner]));
        ensure!(self.session.execute(select.clone()).await.is_err(), "it found a way round the proxies");
        self.front.start_again().await;

        let mut deadline = Deadline::after(EVENT_TIMEOUT);
        while let Err(error) = self.session.execute(select.clone()).await {
            ensure!(deadline.pause().await, "it did not reconnect: {error}");
        }
        self.expect(select, json!([[1, "before"]])).await?;
        self.plain_statements().await.context("in the session's keyspace")?;
        self.discovery().await
    }

    /// Java reloads the schema a second after any test changes it, and warns if it has no connection by then.
    async fn stop_with_no_schema_change_pending(&mut self) -> Result<()> {
        let _exclusive = self.backend.schema_lock.lock().await;
        if self.cell.driver == Driver::Java {
            self.session.refresh_schema().await?;
        }
        self.front.stop().await;
        Ok(())
    }

    async fn expect(&mut self, statement: impl Into<Statement>, expected: Value) -> Result<()> {
        let statement = statement.into();
        let rows = Value::from(self.session.execute(statement.clone()).await?.rows);
        ensure!(rows == expected, "{statement:?} gave {rows} in place of {expected}");
        Ok(())
    }
}

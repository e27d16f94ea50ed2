//! The adapter of the `scylla` crate.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::errors::{ExecutionError, PrepareError, RequestAttemptError};
use scylla::response::PagingState;
use scylla::response::query_result::QueryResult;
use scylla::statement::batch::Batch;
use scylla::statement::prepared::PreparedStatement;
use scylla::statement::{Consistency, unprepared};
use scylla::value::{CqlValue, Row};
use serde_json::{Value, json};

use super::in_process::{RustAdapter, as_int, trusting};
use super::request::{Compression, Error, Options, Outcome, Statement};

const TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_PAGE_SIZE: i32 = 5000;

pub(super) struct Scylla {
    session: Session,
    prepared: HashMap<String, PreparedStatement>,
}

impl Scylla {
    async fn prepare(&mut self, cql: &str) -> Result<PreparedStatement, Error> {
        if !self.prepared.contains_key(cql) {
            let prepared = self.session.prepare(cql).await.map_err(ExecutionError::from)?;
            self.prepared.insert(cql.into(), prepared);
        }
        Ok(self.prepared[cql].clone())
    }
}

impl RustAdapter for Scylla {
    async fn connect(options: Options) -> Result<Self, Error> {
        let profile =
            ExecutionProfile::builder().consistency(Consistency::Quorum).request_timeout(Some(TIMEOUT)).build();
        let mut builder = SessionBuilder::new()
            .known_node_addr(options.contact_point())
            .prefer_datacenter(options.data_center)
            .default_execution_profile_handle(profile.into_handle())
            .connection_timeout(TIMEOUT)
            .tls_context(options.authority.as_deref().map(trusting).transpose()?)
            .compression(options.compression.map(|compression| match compression {
                Compression::Lz4 => scylla::frame::Compression::Lz4,
                Compression::Snappy => scylla::frame::Compression::Snappy,
            }));
        if !options.default_timers {
            // A refresh reads the schema of only those keyspaces that an event has named.
            builder = builder.cluster_metadata_refresh_interval(Duration::from_secs(1));
        }
        if let Some(login) = options.login {
            builder = builder.user(login.username, login.password);
        }
        if let Some(keyspace) = options.keyspace {
            builder = builder.use_keyspace(keyspace, false);
        }
        let session = builder.build().await.map_err(Error::other)?;
        Ok(Self { session, prepared: HashMap::new() })
    }

    async fn execute(&mut self, statement: Statement) -> Result<Outcome, Error> {
        let page_size = statement.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let mut outcome = Outcome::default();
        let mut state = PagingState::start();
        loop {
            let (page, next) = if let Some(values) = &statement.values {
                let mut prepared = self.prepare(&statement.cql).await?;
                prepared.set_page_size(page_size);
                prepared.set_tracing(statement.tracing);
                self.session.execute_single_page(&prepared, encode(values)?, state).await?
            } else {
                let mut plain = unprepared::Statement::new(&statement.cql);
                plain.set_page_size(page_size);
                plain.set_tracing(statement.tracing);
                self.session.query_single_page(plain, (), state).await?
            };
            outcome.pages += 1;
            outcome.trace_id = page.tracing_id();
            for row in rows(page)? {
                outcome.rows.push(row.columns.into_iter().map(decode).collect::<Result<_, _>>()?);
            }
            match next.into_paging_control_flow() {
                ControlFlow::Continue(next) => state = next,
                ControlFlow::Break(()) => return Ok(outcome),
            }
        }
    }

    async fn batch(&mut self, statements: Vec<Statement>) -> Result<(), Error> {
        let mut batch = Batch::default();
        let mut values = Vec::new();
        for statement in statements {
            match statement.values {
                Some(_) => batch.append_statement(self.prepare(&statement.cql).await?),
                None => batch.append_statement(statement.cql.as_str()),
            }
            values.push(encode(&statement.values.unwrap_or_default())?);
        }
        self.session.batch(&batch, values).await?;
        Ok(())
    }

    async fn copy(&mut self, select: String, update: String) -> Result<(), Error> {
        let row = rows(self.session.query_unpaged(select, ()).await?)?.pop();
        let row = row.ok_or_else(|| Error::other("no row to copy"))?;
        let update = self.prepare(&update).await?;
        self.session.execute_unpaged(&update, row.columns).await?;
        Ok(())
    }

    async fn write_each(&mut self, cql: String, keys: Vec<String>, writers: usize) -> Result<Vec<String>, Error> {
        let prepared = self.prepare(&cql).await?;
        let writes = stream::iter(keys).map(|key| self.session.execute_unpaged(&prepared, (key,)));
        Ok(writes.buffer_unordered(writers).filter_map(async |ran| Some(ran.err()?.to_string())).collect().await)
    }

    async fn hosts(&self) -> Result<Vec<SocketAddr>, Error> {
        let cluster = self.session.get_cluster_state();
        let nodes = cluster.get_nodes_info().iter();
        Ok(nodes.map(|node| SocketAddr::new(node.address.ip(), node.address.port())).collect())
    }

    fn knows_column(&mut self, keyspace: &str, table: &str, column: &str) -> bool {
        let cluster = self.session.get_cluster_state();
        let table = cluster.get_keyspace(keyspace).and_then(|keyspace| keyspace.tables.get(table));
        table.is_some_and(|table| table.columns.contains_key(column))
    }
}

fn rows(result: QueryResult) -> Result<Vec<Row>, Error> {
    if !result.is_rows() {
        return Ok(Vec::new());
    }
    let result = result.into_rows_result().map_err(Error::other)?;
    result.rows().map_err(Error::other)?.collect::<Result<_, _>>().map_err(Error::other)
}

fn encode(values: &[Value]) -> Result<Vec<Option<CqlValue>>, Error> {
    let encode_one = |value: &Value| match value {
        Value::Null => Ok(None),
        Value::Bool(boolean) => Ok(Some(CqlValue::Boolean(*boolean))),
        Value::Number(number) => Ok(Some(CqlValue::Int(as_int(number)?))),
        Value::String(text) => Ok(Some(CqlValue::Text(text.clone()))),
        other => Err(Error::other(format!("cannot bind {other}"))),
    };
    values.iter().map(encode_one).collect()
}

fn decode(cell: Option<CqlValue>) -> Result<Value, Error> {
    match cell {
        None => Ok(Value::Null),
        Some(CqlValue::Boolean(boolean)) => Ok(json!(boolean)),
        Some(CqlValue::Int(int)) => Ok(json!(int)),
        Some(CqlValue::Text(text)) => Ok(json!(text)),
        Some(other) => Err(Error::other(format!("cannot return {other:?}"))),
    }
}

impl From<ExecutionError> for Error {
    fn from(error: ExecutionError) -> Self {
        let code = match &error {
            ExecutionError::LastAttemptError(RequestAttemptError::DbError(cause, _))
            | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed {
                first_attempt: RequestAttemptError::DbError(cause, _),
            }) => Some(cause.code(&Default::default())),
            _ => None,
        };
        Self { code, message: error.to_string() }
    }
}

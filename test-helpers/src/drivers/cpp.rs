//! The adapter of the `cassandra-cpp` crate. The library logs to stderr, so a session's log stays empty.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use cassandra_cpp::{
    BatchType, CassErrorCode, CassResult, Cluster, Consistency, ErrorKind, LendingIterator, PreparedStatement,
    RetryPolicy, Session, Ssl, SslVerifyFlag, ValueType,
};
use serde_json::{Value, json};

use super::in_process::{RustAdapter, as_int};
use super::request::{Error, Options, Outcome, Statement};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Cpp {
    session: Session,
    port: u16,
    prepared: HashMap<String, PreparedStatement>,
}

impl Cpp {
    async fn bind(&mut self, statement: &Statement) -> Result<cassandra_cpp::Statement, Error> {
        let Some(values) = &statement.values else { return Ok(self.session.statement(&statement.cql)) };
        if !self.prepared.contains_key(&statement.cql) {
            self.prepared.insert(statement.cql.clone(), self.session.prepare(&statement.cql).await?);
        }
        let mut bound = self.prepared[&statement.cql].bind();
        for (index, value) in values.iter().enumerate() {
            match value {
                Value::Null => bound.bind_null(index)?,
                Value::Bool(boolean) => bound.bind_bool(index, *boolean)?,
                Value::Number(number) => bound.bind_int32(index, as_int(number)?)?,
                Value::String(text) => bound.bind_string(index, text)?,
                other => return Err(Error::other(format!("cannot bind {other}"))),
            };
        }
        Ok(bound)
    }
}

impl RustAdapter for Cpp {
    async fn connect(options: Options) -> Result<Self, Error> {
        let mut cluster = Cluster::default();
        cluster.set_contact_points(&options.host.to_string())?.set_port(options.port)?;
        cluster.set_load_balance_dc_aware::<()>(&options.data_center, 0, false)?;
        cluster.set_connect_timeout(TIMEOUT);
        cluster.set_request_timeout(TIMEOUT);
        cluster.set_reconnect_wait_time(500);
        // The default policy reports UNAVAILABLE as "no hosts".
        cluster.set_retry_policy(RetryPolicy::fallthrough_new());
        if let Some(version) = options.version {
            cluster.set_protocol_version(version.into())?;
        }
        if let Some(login) = &options.login {
            cluster.set_credentials(&login.username, &login.password)?;
        }
        if let Some(authority) = &options.authority {
            let mut tls = Ssl::default();
            tls.add_trusted_cert(std::fs::read_to_string(authority).map_err(Error::other)?)?;
            tls.set_verify_flags(&[SslVerifyFlag::PEER_CERT, SslVerifyFlag::PEER_IDENTITY]);
            cluster.set_ssl(tls);
        }
        let session = match &options.keyspace {
            Some(keyspace) => cluster.connect_keyspace(keyspace).await?,
            None => cluster.connect().await?,
        };
        Ok(Self { session, port: options.port, prepared: HashMap::new() })
    }

    async fn execute(&mut self, statement: Statement) -> Result<Outcome, Error> {
        let mut outcome = Outcome::default();
        let mut paging_state: Option<Vec<u8>> = None;
        while outcome.pages == 0 || paging_state.is_some() {
            let mut bound = self.bind(&statement).await?;
            bound.set_consistency(Consistency::QUORUM)?.set_paging_size(statement.page_size.unwrap_or(-1))?;
            if let Some(state) = &paging_state {
                bound.set_paging_state_token(state)?;
            }
            let page = bound.execute().await?;
            outcome.pages += 1;
            outcome.rows.extend(rows(&page)?);
            paging_state = page.paging_state_token()?;
        }
        Ok(outcome)
    }

    async fn batch(&mut self, statements: Vec<Statement>) -> Result<(), Error> {
        let mut batch = self.session.batch(BatchType::LOGGED);
        batch.set_consistency(Consistency::QUORUM)?;
        for statement in &statements {
            batch.add_statement(self.bind(statement).await?)?;
        }
        batch.execute().await?;
        Ok(())
    }

    /// The crate has no dynamic type, so cells are copied as bytes, which only an unprepared statement takes.
    async fn copy(&mut self, select: String, update: String) -> Result<(), Error> {
        let page = self.session.execute(select).await?;
        let row = page.first_row().ok_or_else(|| Error::other("no row to copy"))?;
        let mut update = self.session.statement(update);
        for index in 0..page.column_count() as usize {
            update.bind_bytes(index, whole_bytes(&row.get_column(index)?)?)?;
        }
        update.execute().await?;
        Ok(())
    }

    /// The crate lists no hosts, so this reads what the library builds its list from.
    async fn hosts(&self) -> Result<Vec<SocketAddr>, Error> {
        let mut hosts = Vec::new();
        // Reads take turns over the hosts, and a host's peers leave out that host.
        for table in ["local", "peers", "peers"] {
            let page = self.session.execute(format!("SELECT rpc_address FROM system.{table}")).await?;
            let mut rows = page.iter();
            while let Some(row) = rows.next() {
                let address = row.get_column(0)?.get_inet()?;
                hosts.push(SocketAddr::new((&address).into(), self.port));
            }
        }
        hosts.sort();
        hosts.dedup();
        Ok(hosts)
    }

    fn knows_column(&mut self, keyspace: &str, table: &str, column: &str) -> bool {
        let schema = self.session.get_schema_meta();
        let keyspace = schema.get_keyspace_by_name(keyspace);
        keyspace
            .table_by_name(table)
            .is_some_and(|table| (0..table.column_count()).any(|index| table.column(index).name() == column))
    }
}

/// The library leaves a collection's count out of its bytes.
fn whole_bytes(cell: &cassandra_cpp::Value) -> Result<Vec<u8>, Error> {
    fn count(mut items: impl LendingIterator) -> Vec<u8> {
        let count = std::iter::from_fn(|| items.next().map(drop)).count();
        (count as i32).to_be_bytes().into()
    }
    let mut bytes = match cell.get_type() {
        ValueType::LIST | ValueType::SET => count(cell.get_set()?),
        ValueType::MAP => count(cell.get_map()?),
        _ => Vec::new(),
    };
    bytes.extend(cell.get_bytes()?);
    Ok(bytes)
}

fn rows(page: &CassResult) -> Result<Vec<Value>, Error> {
    let (mut rows, mut all) = (page.iter(), Vec::new());
    while let Some(row) = rows.next() {
        let cells = (0..page.column_count() as usize).map(|index| decode(&row.get_column(index)?));
        all.push(cells.collect::<Result<_, _>>()?);
    }
    Ok(all)
}

fn decode(cell: &cassandra_cpp::Value) -> Result<Value, Error> {
    if cell.is_null() {
        return Ok(Value::Null);
    }
    Ok(match cell.get_type() {
        ValueType::BOOLEAN => json!(cell.get_bool()?),
        ValueType::INT => json!(cell.get_i32()?),
        _ => json!(cell.get_str()?),
    })
}

impl From<cassandra_cpp::Error> for Error {
    fn from(error: cassandra_cpp::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::CassError(code, _) | ErrorKind::CassErrorResult(code, ..) => match code {
                CassErrorCode::SERVER_BAD_CREDENTIALS => Some(Self::AUTHENTICATION),
                CassErrorCode::SERVER_UNAVAILABLE => Some(Self::UNAVAILABLE),
                CassErrorCode::SERVER_SYNTAX_ERROR => Some(Self::SYNTAX),
                CassErrorCode::SERVER_UNAUTHORIZED => Some(Self::UNAUTHORIZED),
                CassErrorCode::SERVER_INVALID_QUERY => Some(Self::INVALID),
                CassErrorCode::SERVER_CONFIG_ERROR => Some(Self::CONFIGURATION),
                CassErrorCode::SERVER_ALREADY_EXISTS => Some(Self::ALREADY_EXISTS),
                _ => None,
            },
            _ => None,
        };
        Self { code, message: error.to_string() }
    }
}

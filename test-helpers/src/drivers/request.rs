//! What an adapter is asked and what it answers. The JSON form is the child processes' protocol.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::Load;

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(super) enum Request {
    Connect(Options),
    Execute(Statement),
    Batch { statements: Vec<Statement> },
    Copy { select: String, update: String },
    WriteEach { cql: String, keys: Vec<String>, writers: usize },
    Hosts,
    ProtocolVersion,
    KnowsColumn { keyspace: String, table: String, column: String },
    SchemaAgrees,
    RefreshSchema,
    StartLoad(Load),
    StopLoad,
}

pub(super) type Reply = Result<Value, Error>;

/// How to connect. Requests run at QUORUM, with the driver's token-aware policy.
#[derive(Clone, Debug, Serialize)]
pub struct Options {
    pub host: IpAddr,
    pub port: u16,
    pub data_center: String,
    /// `None` leaves the choice to the driver.
    pub version: Option<u8>,
    pub compression: Option<Compression>,
    pub login: Option<Login>,
    /// A PEM file of the authority to trust. Turns TLS on, with the server's address checked.
    pub authority: Option<PathBuf>,
    pub keyspace: Option<String>,
    /// Leaves the timers of `scylla`, gocql and Python for finding nodes again as they come, and not shortened.
    pub default_timers: bool,
    /// Leaves Java's timeouts as they come, such as 2 s for a request, and not lengthened to a minute.
    pub default_timeouts: bool,
    /// How many connections Java keeps to each node.
    pub pool_size: Option<u8>,
}

impl Options {
    /// The driver's defaults, in data center `dc1`.
    pub fn new(contact_point: SocketAddr) -> Self {
        Self {
            host: contact_point.ip(),
            port: contact_point.port(),
            data_center: "dc1".into(),
            version: None,
            compression: None,
            login: None,
            authority: None,
            keyspace: None,
            default_timers: false,
            default_timeouts: false,
            pool_size: None,
        }
    }

    pub fn contact_point(&self) -> SocketAddr {
        SocketAddr::new(self.host, self.port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    Lz4,
    Snappy,
}

#[derive(Clone, Debug, Serialize)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl Login {
    pub fn new(username: &str, password: &str) -> Self {
        Self { username: username.into(), password: password.into() }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Statement {
    pub(super) cql: String,
    /// `None` sends the statement as text.
    pub(super) values: Option<Vec<Value>>,
    pub(super) page_size: Option<i32>,
    pub(super) tracing: bool,
}

impl Statement {
    pub fn plain(cql: impl Into<String>) -> Self {
        Self { cql: cql.into(), values: None, page_size: None, tracing: false }
    }

    /// `values` is a JSON array of `int`, `text`, `boolean` and null. A session prepares each
    /// text once.
    pub fn prepared(cql: impl Into<String>, values: Value) -> Self {
        let Value::Array(values) = values else { panic!("the values are not an array: {values}") };
        Self { values: Some(values), ..Self::plain(cql) }
    }

    pub fn page_size(self, rows: i32) -> Self {
        Self { page_size: Some(rows), ..self }
    }

    pub fn traced(self) -> Self {
        Self { tracing: true, ..self }
    }
}

impl From<&str> for Statement {
    fn from(cql: &str) -> Self {
        Self::plain(cql)
    }
}

impl From<String> for Statement {
    fn from(cql: String) -> Self {
        Self::plain(cql)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// One JSON array per row. Select only `int`, `text` and `boolean` columns.
    pub rows: Vec<Value>,
    pub pages: usize,
    pub trace_id: Option<Uuid>,
}

#[derive(Debug, Deserialize)]
pub struct Error {
    /// The CQL error code that the driver's error type stands for.
    pub code: Option<i32>,
    pub message: String,
}

impl Error {
    pub const AUTHENTICATION: i32 = 0x0100;
    pub const UNAVAILABLE: i32 = 0x1000;
    pub const SYNTAX: i32 = 0x2000;
    pub const UNAUTHORIZED: i32 = 0x2100;
    pub const INVALID: i32 = 0x2200;
    pub const CONFIGURATION: i32 = 0x2300;
    pub const ALREADY_EXISTS: i32 = 0x2400;

    pub(super) fn other(cause: impl fmt::Display) -> Self {
        Self { code: None, message: cause.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Some(code) => write!(formatter, "{} (code {code:#06x})", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

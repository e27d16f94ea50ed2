//! Every driver behind one interface, so that a test is written once and run with each.
//!
//! A [`Session`] sends [`Request`](request::Request)s to an adapter. Drivers in other languages
//! run as child processes (see `drivers/README.md`), and Rust drivers on a thread of their own.

mod cdrs;
#[cfg(feature = "cassandra-cpp")]
mod cpp;
mod cqlsh;
mod driver;
mod in_process;
mod load;
mod log;
mod request;
mod scylla;
mod subprocess;

use std::net::SocketAddr;
use std::time::Duration;

use serde::de::DeserializeOwned;

pub use cqlsh::cqlsh;
pub use driver::Driver;
pub use load::{Load, Sample};
pub use request::{Compression, Error, Login, Options, Outcome, Statement};

use in_process::InProcess;
use log::Log;
use request::Request;
use subprocess::Subprocess;

/// Longer than any driver's own timeout: it only turns a hang into a failure.
const REPLY_TIMEOUT: Duration = Duration::from_secs(90);

/// One driver's connections to a cluster. Dropping it closes them.
pub struct Session {
    adapter: Adapter,
    log: Log,
}

enum Adapter {
    InProcess(InProcess),
    Subprocess(Box<Subprocess>),
}

impl Adapter {
    async fn start(driver: Driver, log: &Log) -> anyhow::Result<Self> {
        let log = log.writer()?;
        let command = match driver {
            Driver::Scylla => return Ok(Self::InProcess(InProcess::start::<scylla::Scylla>(log)?)),
            Driver::Cdrs => return Ok(Self::InProcess(InProcess::start::<cdrs::Cdrs>(log)?)),
            #[cfg(feature = "cassandra-cpp")]
            Driver::CassandraCpp => return Ok(Self::InProcess(InProcess::start::<cpp::Cpp>(log)?)),
            #[cfg(not(feature = "cassandra-cpp"))]
            Driver::CassandraCpp => anyhow::bail!("{driver} needs the cargo feature of that name"),
            Driver::Gocql => subprocess::go("go").await?,
            Driver::Gocql2 => subprocess::go("go2").await?,
            Driver::Java => subprocess::java("java").await?,
            Driver::Java3 => subprocess::java("java3").await?,
            Driver::Python => subprocess::python("python_adapter.py").await?,
            Driver::Node => subprocess::node().await?,
            Driver::Acsylla => subprocess::python("acsylla_adapter.py").await?,
        };
        Ok(Self::Subprocess(Box::new(Subprocess::start(command, log)?)))
    }
}

impl Session {
    pub async fn connect(driver: Driver, options: &Options) -> Result<Self, Error> {
        let log = Log::new().map_err(Error::other)?;
        let adapter = Adapter::start(driver, &log).await.map_err(|e| Error::other(format!("{e:#}")))?;
        let mut session = Self { adapter, log };
        session.call::<()>(Request::Connect(options.clone())).await?;
        Ok(session)
    }

    /// Runs a statement and fetches all its pages. A `&str` or `String` is sent as text.
    pub async fn execute(&mut self, statement: impl Into<Statement>) -> Result<Outcome, Error> {
        self.call(Request::Execute(statement.into())).await
    }

    /// Runs a logged batch.
    pub async fn batch(&mut self, statements: Vec<Statement>) -> Result<(), Error> {
        self.call(Request::Batch { statements }).await
    }

    /// Decodes the row of `select` into the driver's own types, and binds those to `update`.
    pub async fn copy(&mut self, select: &str, update: &str) -> Result<(), Error> {
        self.call(Request::Copy { select: select.into(), update: update.into() }).await
    }

    /// Runs the prepared `cql` once for each key, `writers` at a time, and returns the errors' messages.
    pub async fn write_each(&mut self, cql: &str, keys: &[String], writers: usize) -> Result<Vec<String>, Error> {
        self.call(Request::WriteEach { cql: cql.into(), keys: keys.into(), writers }).await
    }

    /// What the driver takes for the cluster's nodes, in order.
    pub async fn hosts(&mut self) -> Result<Vec<SocketAddr>, Error> {
        let mut hosts: Vec<SocketAddr> = self.call(Request::Hosts).await?;
        hosts.sort();
        Ok(hosts)
    }

    /// `None` if the driver does not tell.
    pub async fn protocol_version(&mut self) -> Result<Option<u8>, Error> {
        self.call(Request::ProtocolVersion).await
    }

    /// Whether the driver's cached schema has the column. Only an event updates that cache.
    pub async fn knows_column(&mut self, keyspace: &str, table: &str, column: &str) -> Result<bool, Error> {
        let (keyspace, table, column) = (keyspace.into(), table.into(), column.into());
        self.call(Request::KnowsColumn { keyspace, table, column }).await
    }

    /// gocql, Java, Python and Node only: the outcome of the driver's own wait for schema agreement.
    pub async fn schema_agrees(&mut self) -> Result<bool, Error> {
        self.call(Request::SchemaAgrees).await
    }

    /// Java only: reloads the schema now, in place of any reload that an event has scheduled.
    pub async fn refresh_schema(&mut self) -> Result<(), Error> {
        self.call(Request::RefreshSchema).await
    }

    /// Java only: sends the load in the background until [`stop_load`](Self::stop_load).
    pub async fn start_load(&mut self, load: &Load) -> Result<(), Error> {
        self.call(Request::StartLoad(load.clone())).await
    }

    /// Waits for the requests in flight, and returns a sample for each request, in the order they were due.
    pub async fn stop_load(&mut self) -> Result<Vec<Sample>, Error> {
        self.call(Request::StopLoad).await
    }

    /// The warnings and errors that the driver has logged since the last call.
    pub fn take_log(&mut self) -> Vec<String> {
        self.log.take()
    }

    async fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T, Error> {
        let reply = async {
            match &mut self.adapter {
                Adapter::InProcess(thread) => thread.call(request).await,
                Adapter::Subprocess(process) => process.call(request).await,
            }
        };
        match tokio::time::timeout(REPLY_TIMEOUT, reply).await {
            Ok(Ok(reply)) => serde_json::from_value(reply?).map_err(Error::other),
            Ok(Err(cause)) => Err(self.broken(&format!("failed: {cause:#}"))),
            Err(_) => Err(self.broken(&format!("did not answer within {REPLY_TIMEOUT:?}"))),
        }
    }

    fn broken(&mut self, what: &str) -> Error {
        Error::other(format!("the adapter {what}; its log: {:#?}", self.take_log()))
    }
}

//! Rust drivers' adapters. Each session has a thread, so that its log can be told from others'.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::request::{Error, Options, Outcome, Reply, Request, Statement};

/// The operations of [`Session`](super::Session), which documents them.
pub(super) trait RustAdapter: Sized {
    async fn connect(options: Options) -> Result<Self, Error>;
    async fn execute(&mut self, statement: Statement) -> Result<Outcome, Error>;
    async fn batch(&mut self, statements: Vec<Statement>) -> Result<(), Error>;
    async fn copy(&mut self, select: String, update: String) -> Result<(), Error>;
    async fn hosts(&self) -> Result<Vec<SocketAddr>, Error>;
    fn knows_column(&mut self, keyspace: &str, table: &str, column: &str) -> bool;

    /// One at a time, unless the adapter does better.
    async fn write_each(&mut self, cql: String, keys: Vec<String>, _writers: usize) -> Result<Vec<String>, Error> {
        let mut errors = Vec::new();
        for key in keys {
            errors.extend(self.execute(Statement::prepared(&cql, json!([key]))).await.err().map(|error| error.message));
        }
        Ok(errors)
    }
}

pub(super) struct InProcess {
    requests: Sender<Request>,
    replies: Receiver<Reply>,
}

impl InProcess {
    pub(super) fn start<A: RustAdapter>(log: File) -> anyhow::Result<Self> {
        let (requests, mut request_receiver) = channel(1);
        let (reply_sender, replies) = channel(1);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::spawn(move || {
            let subscriber =
                tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false).with_writer(log);
            let _logging = tracing::subscriber::set_default(subscriber.finish());
            runtime.block_on(async {
                let mut adapter = None::<A>;
                while let Some(request) = request_receiver.recv().await {
                    let _ = reply_sender.send(handle(&mut adapter, request).await).await;
                }
            });
        });
        Ok(Self { requests, replies })
    }

    pub(super) async fn call(&mut self, request: Request) -> anyhow::Result<Reply> {
        self.requests.send(request).await.ok().context("its thread ended")?;
        self.replies.recv().await.context("its thread ended")
    }
}

async fn handle<A: RustAdapter>(slot: &mut Option<A>, request: Request) -> Reply {
    Ok(match (request, slot.as_mut()) {
        (Request::Connect(options), _) => {
            *slot = Some(A::connect(options).await?);
            Value::Null
        }
        (_, None) => return Err(Error::other("not connected")),
        (Request::Execute(statement), Some(adapter)) => json!(adapter.execute(statement).await?),
        (Request::Batch { statements }, Some(adapter)) => json!(adapter.batch(statements).await?),
        (Request::Copy { select, update }, Some(adapter)) => {
            json!(adapter.copy(select, update).await?)
        }
        (Request::WriteEach { cql, keys, writers }, Some(adapter)) => {
            json!(adapter.write_each(cql, keys, writers).await?)
        }
        (Request::Hosts, Some(adapter)) => json!(adapter.hosts().await?),
        // None of these drivers tells.
        (Request::ProtocolVersion, Some(_)) => Value::Null,
        (Request::KnowsColumn { keyspace, table, column }, Some(adapter)) => {
            json!(adapter.knows_column(&keyspace, &table, &column))
        }
        (Request::SchemaAgrees, Some(_)) => return Err(Error::other("this adapter does not report schema agreement")),
        (Request::RefreshSchema | Request::StartLoad(_) | Request::StopLoad, Some(_)) => {
            return Err(Error::other("only the Java adapter does this"));
        }
    })
}

pub(super) fn trusting(authority: &Path) -> Result<Arc<ClientConfig>, Error> {
    let mut roots = RootCertStore::empty();
    let certificate = CertificateDer::from_pem_file(authority).map_err(Error::other)?;
    roots.add(certificate).map_err(Error::other)?;
    let builder = ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    Ok(Arc::new(builder.map_err(Error::other)?.with_root_certificates(roots).with_no_client_auth()))
}

pub(super) fn as_int(number: &serde_json::Number) -> Result<i32, Error> {
    let int = number.as_i64().and_then(|number| number.try_into().ok());
    int.ok_or_else(|| Error::other(format!("{number} is not an int")))
}

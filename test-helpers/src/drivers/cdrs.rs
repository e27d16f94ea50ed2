//! The adapter of the `cdrs-tokio` crate.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cdrs_tokio::authenticators::{
    NoneAuthenticatorProvider, SaslAuthenticatorProvider, StaticPasswordAuthenticatorProvider,
};
use cdrs_tokio::cluster::session::{RustlsSessionBuilder, Session, SessionBuilder, TcpSessionBuilder};
use cdrs_tokio::cluster::{
    ConnectionManager, NodeRustlsConfigBuilder, NodeTcpConfigBuilder, RustlsConnectionManager, TcpConnectionManager,
};
use cdrs_tokio::consistency::Consistency;
use cdrs_tokio::frame::events::{SchemaChangeOptions, SchemaChangeType, ServerEvent};
use cdrs_tokio::frame::message_response::ResponseBody;
use cdrs_tokio::frame::message_result::{BodyResResultRows, ResResultBody};
use cdrs_tokio::frame::{Envelope, Version};
use cdrs_tokio::load_balancing::TopologyAwareLoadBalancingStrategy as TokenAware;
use cdrs_tokio::load_balancing::node_distance_evaluator::TopologyAwareNodeDistanceEvaluator;
use cdrs_tokio::query::{BatchQueryBuilder, PreparedQuery, QueryValues};
use cdrs_tokio::retry::{ConstantReconnectionPolicy, FallthroughRetryPolicy};
use cdrs_tokio::statement::{StatementParams, StatementParamsBuilder};
use cdrs_tokio::transport::{CdrsTransport, TransportRustls, TransportTcp};
use cdrs_tokio::types::CBytes;
use cdrs_tokio::types::cassandra_type::{CassandraType, wrapper_fn};
use cdrs_tokio::types::value::Value as BoundValue;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::broadcast::Receiver;

use super::in_process::{RustAdapter, as_int, trusting};
use super::request::{Compression, Error, Options, Outcome, Statement};

/// The driver's session has a type per transport.
enum AnySession {
    Tcp(SessionOver<TransportTcp, TcpConnectionManager>),
    Tls(SessionOver<TransportRustls, RustlsConnectionManager>),
}

type SessionOver<T, M> = Session<T, M, TokenAware<T, M>>;

macro_rules! with_session {
    ($any:expr, |$session:ident| $body:expr) => {
        match $any {
            AnySession::Tcp($session) => $body,
            AnySession::Tls($session) => $body,
        }
    };
}

pub(super) struct Cdrs {
    session: AnySession,
    events: Receiver<ServerEvent>,
    prepared: HashMap<String, Arc<PreparedQuery>>,
}

impl Cdrs {
    async fn prepare(&mut self, cql: &str) -> Result<Arc<PreparedQuery>, Error> {
        if !self.prepared.contains_key(cql) {
            let prepared = with_session!(&self.session, |session| session.prepare(cql).await?);
            self.prepared.insert(cql.into(), Arc::new(prepared));
        }
        Ok(self.prepared[cql].clone())
    }

    /// Prepares the statement if `params` has values.
    async fn send(&mut self, cql: &str, params: StatementParams) -> Result<Envelope, Error> {
        Ok(if params.query_params.values.is_some() {
            let prepared = self.prepare(cql).await?;
            with_session!(&self.session, |s| s.exec_with_params(&prepared, &params).await?)
        } else {
            with_session!(&self.session, |s| s.query_with_params(cql, params).await?)
        })
    }
}

impl RustAdapter for Cdrs {
    async fn connect(options: Options) -> Result<Self, Error> {
        let version = Version::try_from(options.version.unwrap_or(4))?;
        let login: Arc<dyn SaslAuthenticatorProvider + Send + Sync> = match &options.login {
            Some(login) => Arc::new(StaticPasswordAuthenticatorProvider::new(&login.username, &login.password)),
            None => Arc::new(NoneAuthenticatorProvider),
        };
        let session = if let Some(authority) = &options.authority {
            let nodes = NodeRustlsConfigBuilder::new(options.host.into(), trusting(authority)?)
                .with_contact_point(options.contact_point().into())
                .with_authenticator_provider(login)
                .with_version(version);
            let builder = RustlsSessionBuilder::new(TokenAware::new(None, false), nodes.build().await?);
            AnySession::Tls(build(builder, options).await?)
        } else {
            let nodes = NodeTcpConfigBuilder::new()
                .with_contact_point(options.contact_point().into())
                .with_authenticator_provider(login)
                .with_version(version);
            let builder = TcpSessionBuilder::new(TokenAware::new(None, false), nodes.build().await?);
            AnySession::Tcp(build(builder, options).await?)
        };
        let events = with_session!(&session, |session| session.create_event_receiver());
        Ok(Self { session, events, prepared: HashMap::new() })
    }

    async fn execute(&mut self, statement: Statement) -> Result<Outcome, Error> {
        let mut params = at_quorum();
        params.tracing = statement.tracing;
        params.query_params.page_size = statement.page_size;
        params.query_params.values = statement.values.as_deref().map(encode).transpose()?;
        let mut outcome = Outcome::default();
        loop {
            let reply = self.send(&statement.cql, params.clone()).await?;
            outcome.pages += 1;
            outcome.trace_id = reply.tracing_id;
            let Some(page) = page(&reply)? else { return Ok(outcome) };
            for row in &page.rows_content {
                let cells = decode(row, &page)?.into_iter().map(to_json);
                outcome.rows.push(cells.collect::<Result<_, _>>()?);
            }
            params.query_params.paging_state = page.metadata.paging_state;
            if params.query_params.paging_state.is_none() {
                return Ok(outcome);
            }
        }
    }

    async fn batch(&mut self, statements: Vec<Statement>) -> Result<(), Error> {
        let mut batch = BatchQueryBuilder::new().with_consistency(Consistency::Quorum);
        for Statement { cql, values, .. } in statements {
            batch = match values {
                Some(values) => batch.add_query_prepared(&*self.prepare(&cql).await?, encode(&values)?),
                None => batch.add_query(cql, encode(&[])?),
            };
        }
        with_session!(&self.session, |session| session.batch(batch.build()?).await?);
        Ok(())
    }

    /// The driver cannot bind its dynamic type, so each cell is decoded and then bound as bytes.
    async fn copy(&mut self, select: String, update: String) -> Result<(), Error> {
        let page = page(&self.send(&select, at_quorum()).await?)?;
        let page = page.filter(|page| page.rows_count > 0);
        let page = page.ok_or_else(|| Error::other("no row to copy"))?;
        let row = &page.rows_content[0];
        decode(row, &page)?;
        let bind = |cell: &CBytes| cell.as_slice().map_or(BoundValue::Null, |bytes| BoundValue::Some(bytes.to_vec()));
        let mut params = at_quorum();
        params.query_params.values = Some(QueryValues::SimpleValues(row.iter().map(bind).collect()));
        self.send(&update, params).await?;
        Ok(())
    }

    async fn write_each(&mut self, cql: String, keys: Vec<String>, writers: usize) -> Result<Vec<String>, Error> {
        let prepared = self.prepare(&cql).await?;
        let write = async |key: String| {
            let mut params = at_quorum();
            params.query_params.values = Some(encode(&[json!(key)])?);
            with_session!(&self.session, |session| session.exec_with_params(&prepared, &params).await?);
            Ok::<_, Error>(())
        };
        let writes = stream::iter(keys).map(write).buffer_unordered(writers);
        Ok(writes.filter_map(async |ran| Some(ran.err()?.message)).collect().await)
    }

    async fn hosts(&self) -> Result<Vec<SocketAddr>, Error> {
        with_session!(&self.session, |session| {
            let cluster = session.cluster_metadata();
            Ok(cluster.nodes().values().map(|node| node.broadcast_rpc_address()).collect())
        })
    }

    /// The driver caches no tables and hands events over instead: any update of the table counts.
    fn knows_column(&mut self, keyspace: &str, table: &str, _column: &str) -> bool {
        let table = SchemaChangeOptions::TableType(keyspace.into(), table.into());
        std::iter::from_fn(|| self.events.try_recv().ok()).any(|event| {
            matches!(event, ServerEvent::SchemaChange(change)
                if change.change_type == SchemaChangeType::Updated && change.options == table)
        })
    }
}

async fn build<T: CdrsTransport + 'static, M: ConnectionManager<T> + 'static>(
    builder: impl SessionBuilder<T, M, TokenAware<T, M>>,
    options: Options,
) -> Result<SessionOver<T, M>, Error> {
    let distances = TopologyAwareNodeDistanceEvaluator::new(options.data_center);
    let reconnection = ConstantReconnectionPolicy::new(Duration::from_millis(500));
    let mut builder = builder
        .with_node_distance_evaluator(Box::new(distances))
        // The default policy reports UNAVAILABLE as "no nodes".
        .with_retry_policy(Box::new(FallthroughRetryPolicy))
        .with_reconnection_policy(Arc::new(reconnection))
        .with_compression(match options.compression {
            None => cdrs_tokio::compression::Compression::None,
            Some(Compression::Lz4) => cdrs_tokio::compression::Compression::Lz4,
            Some(Compression::Snappy) => cdrs_tokio::compression::Compression::Snappy,
        });
    if let Some(keyspace) = options.keyspace {
        builder = builder.with_keyspace(keyspace);
    }
    builder.build().await.map_err(Error::other)
}

fn at_quorum() -> StatementParams {
    StatementParamsBuilder::new().with_consistency(Consistency::Quorum).build()
}

fn page(reply: &Envelope) -> Result<Option<BodyResResultRows>, Error> {
    Ok(match reply.response_body()? {
        ResponseBody::Result(ResResultBody::Rows(page)) => Some(page),
        _ => None,
    })
}

fn encode(values: &[Value]) -> Result<QueryValues, Error> {
    let encode_one = |value: &Value| match value {
        Value::Null => Ok(BoundValue::Null),
        Value::Bool(boolean) => Ok((*boolean).into()),
        Value::Number(number) => Ok(as_int(number)?.into()),
        Value::String(text) => Ok(text.as_str().into()),
        other => Err(Error::other(format!("cannot bind {other}"))),
    };
    Ok(QueryValues::SimpleValues(values.iter().map(encode_one).collect::<Result<_, _>>()?))
}

fn decode(row: &[CBytes], page: &BodyResResultRows) -> Result<Vec<CassandraType>, Error> {
    let types = page.metadata.col_specs.iter().map(|column| &column.col_type);
    let cells = row.iter().zip(types);
    cells.map(|(cell, kind)| Ok(wrapper_fn(&kind.id)(cell, kind, page.protocol_version)?)).collect()
}

fn to_json(cell: CassandraType) -> Result<Value, Error> {
    match cell {
        CassandraType::Null => Ok(Value::Null),
        CassandraType::Boolean(boolean) => Ok(json!(boolean)),
        CassandraType::Int(int) => Ok(json!(int)),
        CassandraType::Varchar(text) => Ok(json!(text)),
        other => Err(Error::other(format!("cannot return {other:?}"))),
    }
}

impl From<cdrs_tokio::error::Error> for Error {
    fn from(error: cdrs_tokio::error::Error) -> Self {
        let code = match &error {
            cdrs_tokio::error::Error::Server { body, .. } => Some(body.ty.to_error_code()),
            _ => None,
        };
        Self { code, message: error.to_string() }
    }
}

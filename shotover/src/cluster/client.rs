//! Runs the proxy's own statements on a cluster, with the routing, preparing and retries that clients' requests get.

use super::{Cluster, Dispatcher};
use crate::message::{Account, Budget, Call, CheckedRequest, Session, SessionIdentity};
use crate::prepared::{Definition, Prepared, PreparedRef};
use anyhow::{Result, anyhow};
use shotover_cql::protocol::envelope::{Header, Opcode, Version};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::parameters::{BoundValue, ConsistencyCode, NamedValue, Options, Parameters, write_values};
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::table::Table;
use shotover_cql::protocol::wire::Writer;
use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use tokio::time::Instant;

/// The oldest version that can leave a marker unset.
const VERSION: Version = Version::V4;
/// The most that a client's requests and replies hold at once. A reply that does not fit is a `Transient` error.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
const PAGE_SIZE: i32 = 1000;

/// A failure that may pass, so that the same work is worth trying again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Transient(pub String);

/// A prepared statement with its values. `None` leaves a marker unset.
pub(crate) struct BoundStatement<'a> {
    pub prepared: PreparedRef,
    pub values: Vec<Option<Cow<'a, [u8]>>>,
}

impl BoundStatement<'_> {
    pub fn size(&self) -> usize {
        self.values.iter().flatten().map(|value| value.len()).sum()
    }

    fn named_values(&self) -> Vec<NamedValue<'_>> {
        self.values.iter().map(|value| (None, value.as_deref().map_or(BoundValue::Unset, BoundValue::Bytes))).collect()
    }
}

/// A reply that counts against its client's memory until it is dropped.
pub(crate) struct Answer {
    pub reply: Reply<'static>,
    _request: CheckedRequest,
}

/// It belongs to one thread, and logs in with the sink's own credentials.
pub(crate) struct Client {
    dispatcher: Rc<Dispatcher>,
    session: Rc<Session>,
}

impl Client {
    pub fn new(cluster: Arc<Cluster>) -> Rc<Self> {
        let budget = Budget::default();
        budget.set_limit(MAX_BUFFERED_BYTES);
        let identity = SessionIdentity::new(VERSION, cluster.settings.credentials.clone(), None);
        let session = Session::new(identity, Account::new(budget.into()));
        Rc::new(Self { dispatcher: Dispatcher::new(cluster), session })
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.dispatcher.cluster
    }

    pub fn role(&self) -> Option<&str> {
        self.session.identity.login()?.role()
    }

    /// The statement is prepared on the nodes when it is first run.
    pub fn prepare(text: &str) -> PreparedRef {
        Arc::new(Prepared::new(Definition::new(text, None))).into()
    }

    /// Every row of a small result, or no columns if the statement gives no rows.
    pub async fn query(&self, text: &str, values: &[&[u8]], consistency: ConsistencyCode) -> Result<Table> {
        let values = Vec::from_iter(values.iter().map(|value| (None, BoundValue::Bytes(value))));
        let (mut all, mut paging_state) = (Table::default(), None::<Vec<u8>>);
        loop {
            let mut body = Writer::default();
            let options =
                Options { page_size: Some(PAGE_SIZE), paging_state: paging_state.as_deref(), ..Options::default() };
            Parameters { consistency, values: &values, skips_metadata: false, options }
                .write(body.long_string(text), VERSION);
            let reply = self.call(Opcode::QUERY, &body.finish(), &[]).await?.reply;
            if reply.rows_shape().is_none() {
                return Ok(all);
            }
            let page = reply.to_table()?;
            all.rows.extend(page.rows);
            all.columns = page.columns;
            paging_state = reply.paging_state().map(Vec::from);
            if paging_state.is_none() {
                return Ok(all);
            }
        }
    }

    /// Runs DDL, and waits for the live nodes to agree.
    pub async fn change_schema(&self, text: &str) -> Result<()> {
        self.query(text, &[], ConsistencyCode::ONE).await?;
        Ok(self.cluster().schema_agreement().await?)
    }

    pub async fn execute(
        &self,
        statement: &BoundStatement<'_>,
        consistency: ConsistencyCode,
        options: Options<'_>,
    ) -> Result<Answer> {
        let mut body = Writer::default();
        self.write_id(statement, &mut body);
        Parameters { consistency, values: &statement.named_values(), skips_metadata: false, options }
            .write(&mut body, VERSION);
        self.call(Opcode::EXECUTE, &body.finish(), std::slice::from_ref(statement)).await
    }

    /// Runs writes to one partition, in order, as one mutation at LOCAL_QUORUM.
    pub async fn write(&self, statements: &[BoundStatement<'_>], are_counters: bool) -> Result<()> {
        const UNLOGGED: u8 = 1;
        const COUNTER: u8 = 2;
        const BY_ID: u8 = 1;
        let (consistency, options) = (ConsistencyCode::LOCAL_QUORUM, Options::default());
        if let [statement] = statements {
            return self.execute(statement, consistency, options).await.map(drop);
        }
        let mut body = Writer::default();
        body.raw(&[if are_counters { COUNTER } else { UNLOGGED }]).short(statements.len().try_into()?);
        for statement in statements {
            self.write_id(statement, body.raw(&[BY_ID]));
            write_values(&mut body, &statement.named_values());
        }
        Parameters { consistency, values: &[], skips_metadata: false, options }.write(&mut body, VERSION);
        self.call(Opcode::BATCH, &body.finish(), statements).await.map(drop)
    }

    /// Any id will do until the statement has one, since the dispatcher puts in the one that the node knows.
    fn write_id(&self, statement: &BoundStatement, body: &mut Writer) {
        let form = statement.prepared.form(self.cluster().id);
        body.short_bytes(form.as_ref().map_or(&[0], |form| &form.id));
    }

    async fn call(&self, opcode: Opcode, body: &[u8], statements: &[BoundStatement<'_>]) -> Result<Answer> {
        let (now, prepared) = (Instant::now(), RefCell::new(statements.iter()));
        let look_up = |_: &[u8]| Some(prepared.borrow_mut().next()?.prepared.clone());
        let request =
            CheckedRequest::read(Header::request(VERSION, 0, opcode), body, self.session.clone(), now, look_up)
                .map_err(|why| anyhow!("cannot make a request: {why:?}"))?;
        let (call, reply) = Call::awaited(request.clone());
        self.dispatcher.submit(call, now);
        let reply = reply.await;
        let Some(error) = reply.as_error() else { return Ok(Answer { reply, _request: request }) };
        // INVALID can quote a value, and those of a prepared statement are users' data.
        let what = if error.is_invalid() && !statements.is_empty() { reply.summary() } else { reply.describe() };
        let message = format!("the cluster at {} answered with {what}", self.cluster().name());
        match error.code {
            ErrorCode::UNPREPARED => Err(anyhow!("a column's type has changed on {}", self.cluster().name())),
            _ if error.blames_statement() => Err(anyhow!(message)),
            _ => Err(Transient(message).into()),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.dispatcher.close();
    }
}

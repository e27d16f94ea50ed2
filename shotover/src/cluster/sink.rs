//! CassandraSinkCluster and CassandraSinkSingle.
//!
//! Both pool connections and reprepare statements. The cluster sink also routes, and answers the tables from which
//! drivers would learn the nodes' addresses.

use super::{Cluster, Dispatcher, RunningCluster, Scope};
use crate::message::{
    Call, CheckedRequest, Login, Notice, Outage, Part, Sink, SinkFactory, StatementRef, Undiscovered,
};
use crate::net::in_turns;
use shotover_cql::text::StatementKind;

use futures_util::future::{FutureExt, LocalBoxFuture};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::handshake::Greeting;
use shotover_cql::protocol::presence::Introduction;
use shotover_cql::protocol::reply::Reply;
use shotover_ring::system_tables::{Answer, SystemTable, gocql, polls_schema_version};
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::broadcast;
use tokio::time::Instant;

impl RunningCluster {
    /// The cluster is followed for as long as the factory or any of its sinks lives.
    pub fn into_sink(self: Arc<Self>) -> SinkFactory {
        let hides_nodes = matches!(self.cluster.settings.scope, Scope::Cluster { .. });
        Arc::new(move |sinks| {
            sinks.keep_or_make(self.cluster.id, || {
                let dispatcher = Dispatcher::new(self.cluster.clone());
                Rc::new(CassandraSink { _running: self.clone(), dispatcher, hides_nodes })
            })
        })
    }
}

struct CassandraSink {
    _running: Arc<RunningCluster>,
    dispatcher: Rc<Dispatcher>,
    hides_nodes: bool,
}

impl Drop for CassandraSink {
    fn drop(&mut self) {
        self.dispatcher.close();
    }
}

impl Sink for CassandraSink {
    fn submit(&self, call: Call, now: Instant) {
        let gist = call.request.gist();
        let may_be_ours = gist.is_in_system_keyspace && gist.kind == StatementKind::Select && self.hides_nodes;
        match may_be_ours.then(|| call.request.executed()).flatten() {
            Some(select) if discovery_table(select).is_some() => {
                drop(tokio::task::spawn_local(answer_discovery(self.dispatcher.clone(), call)))
            }
            Some(select) if gocql::is_keyspace_query(select.text()) => {
                drop(tokio::task::spawn_local(answer_gocql(self.dispatcher.clone(), call)))
            }
            _ => self.dispatcher.submit(call, now),
        }
    }

    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, Undiscovered>> {
        self.dispatcher.cluster.greeting().boxed_local()
    }

    fn check_login(&self, login: Login) -> LocalBoxFuture<'static, Reply<'static>> {
        self.dispatcher.check_login(login)
    }

    fn notices(&self) -> broadcast::Receiver<Notice> {
        self.dispatcher.cluster.notices()
    }

    fn discovery(&self, asker: Option<&Login>) -> Option<LocalBoxFuture<'_, ()>> {
        (!self.dispatcher.has_discovered()).then(|| {
            let asker = asker.cloned();
            async move { drop(self.dispatcher.cluster.snapshot(asker.as_ref()).await) }.boxed_local()
        })
    }

    fn token(&self, part: &Part) -> Option<i64> {
        self.dispatcher.token(part)
    }

    fn introduction(&self) -> Option<Introduction> {
        self.dispatcher.cluster.introduction()
    }

    fn outage(&self) -> Option<Outage> {
        self.dispatcher.cluster.outage()
    }
}

/// The table that `select` reads, if `system.local` or a peers table. Its PREPARE shows no rows, so goes to a node.
fn discovery_table(select: StatementRef) -> Option<SystemTable> {
    let keyspace = select.keyspace().filter(|keyspace| keyspace == "system")?;
    SystemTable::named(&keyspace, &select.table()?)
}

async fn answer_gocql(dispatcher: Rc<Dispatcher>, call: Call) {
    let mut described = call.request.clone();
    described.ask_for_metadata();
    let (asking, reply) = Call::awaited(described);
    dispatcher.submit(asking, Instant::now());
    let reply = dispatcher.cluster.safe_for_gocql(reply.await, &dispatcher.cluster);
    call.answer(reply);
}

async fn answer_discovery(dispatcher: Rc<Dispatcher>, call: Call) {
    match dispatcher.cluster.evaluate(&call.request, &dispatcher.cluster).await {
        Some(reply) => call.answer(reply),
        None => dispatcher.submit(call, Instant::now()),
    }
}

impl Cluster {
    /// The proxy's own reply to a read of `system.local` or a peers table, for a driver that knows the cluster as
    /// `front`. `None` if it is safe for a node to answer.
    pub async fn evaluate(&self, request: &CheckedRequest, front: &Cluster) -> Option<Reply<'static>> {
        let (statement, login) = (request.executed()?, request.session().identity.login());
        let table = discovery_table(statement)?;
        let mut snapshot = self.snapshot(login).await;
        if snapshot.is_ok() && table == SystemTable::Local && polls_schema_version(statement.text()) {
            if let Err(cause) = self.schema_agreement().await {
                return Some(Reply::read_timeout(request.consistency(), cause));
            }
            snapshot = self.snapshot(login).await;
        }
        let snapshot = match snapshot {
            Ok(snapshot) => snapshot,
            Err(cause) => return Some(Reply::unavailable(request.consistency(), cause)),
        };
        // A short query can have a result of megabytes, and a client can send many at once.
        let _place = request.session().costly_work.lock().await;
        in_turns(async {
            match self.facade(&snapshot, front)?.select(
                table,
                statement.text(),
                &statement.indexed_values(request.version()),
            ) {
                Answer::Rows(rows) => Some(Reply::rows(&rows, request.layout().omits_metadata(request.body()))),
                Answer::Refused(reason) => Some(Reply::error(ErrorCode::INVALID, reason)),
                Answer::AskNode => None,
            }
        })
        .await
    }

    /// A node's reply to gocql's keyspace query, for a driver that knows the cluster as `front`.
    pub fn safe_for_gocql(&self, reply: Reply<'static>, front: &Cluster) -> Reply<'static> {
        let facade = self.current_snapshot().and_then(|snapshot| self.facade(&snapshot, front));
        let changed = facade.and_then(|facade| gocql::safe_answer(reply.to_table().ok()?, &facade.data_centers));
        changed.map_or(reply, |table| Reply::rows(&table, false))
    }
}

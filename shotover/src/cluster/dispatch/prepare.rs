//! Keeps prepared statements working on every node.
//!
//! A new statement is prepared on many nodes at once. If a node turns out not to know a statement, it is reprepared
//! there without the client noticing, so no client has to guess where its EXECUTE will go.

use super::outcome::not_run;
use super::view::{NodeView, View};
use super::{Attempt, Dispatcher, History};
use crate::cluster::node::Health;
use crate::message::{Call, CheckedRequest, SessionIdentity};
use crate::prepared::{Definition, Prepared, PreparedRef};

use crate::seam::{HashMap, HashSet};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// After one node rejects a statement, how long the others get to accept it. Its table may be new.
const SECOND_OPINION: Duration = Duration::from_millis(250);
/// A larger PREPARE goes to one node only, to save memory. The others prepare it when it is first executed on them.
const MAX_BROADCAST_BYTES: usize = 64 << 10;
/// What each node's copy of a PREPARE costs, apart from its body.
const BYTES_PER_COPY: usize = 2 << 10;
/// How many statements of one batch are prepared at once.
const MAX_CONCURRENT_PREPARES: usize = 16;

/// The statements that are being prepared for a pool, by their address. Whoever holds the lock is preparing one now.
pub(super) type Introductions = RefCell<HashMap<(*const Prepared, SessionIdentity), Rc<Mutex<()>>>>;

impl Dispatcher {
    pub(super) async fn prepare_for_client(self: Rc<Self>, call: Call) {
        let request = &call.request;
        let Some(prepared) = request.being_prepared() else { return };
        let reply = match self.cluster.snapshot(request.session().identity.login()).await {
            Ok(_) => self.prepare_on_nodes(request, &prepared.definition).await,
            Err(cause) => Reply::unavailable(request.consistency(), cause),
        };
        // An error reply has nothing to learn from, and goes to the client as it is.
        let _ = prepared.learn_from((self.cluster.id, None), &reply, request.version());
        call.answer(reply);
    }

    /// A known statement goes to one node, which still judges the client's rights and gives today's columns.
    async fn prepare_on_nodes(self: &Rc<Self>, request: &CheckedRequest, statement: &Definition) -> Reply<'static> {
        if let Some(reply) = self.prepare_widely(request, statement).await {
            return reply;
        }
        let reply = self.ask(request.clone(), None).await;
        // Schema is changed on the control node, so only that one is sure to know a new table.
        if reply.as_error().is_some_and(|error| error.is_invalid())
            && let Some(view) = self.view().filter(|view| view.node_views.len() > 1)
            && let Some(control) = usable(&view, &view.snapshot.control_first, request).next()
            && let Ok(second) = timeout(SECOND_OPINION, self.ask(request.clone(), Some(control))).await
            && second.as_error().is_none()
        {
            return second;
        }
        reply
    }

    /// Prepares a new statement on many nodes and returns the first success, so a slow or dead node delays nobody.
    /// The rest carry on. `None` if the statement is known, there is no memory to spare, or no node would judge it.
    async fn prepare_widely(
        self: &Rc<Self>,
        request: &CheckedRequest,
        statement: &Definition,
    ) -> Option<Reply<'static>> {
        let (view, account, length) = (self.view()?, &request.session().account, request.body().len());
        let nodes = self.policy().prepare_on.nodes(&view.snapshot.eligible);
        let bytes = nodes.len() * (length + BYTES_PER_COPY);
        if length > MAX_BROADCAST_BYTES || !account.can_spare(bytes) || !self.cluster.widely_prepared.insert(statement)
        {
            return None;
        }
        let copies = account.another().charge(bytes);
        let mut replies =
            FuturesUnordered::from_iter(usable(&view, nodes, request).map(|it| self.ask(request.clone(), Some(it))));
        let verdict = first_verdict(&mut replies).await;
        tokio::task::spawn_local(replies.count().map(|_| drop(copies)));
        verdict
    }

    /// Sends a request of the dispatcher's own to `node_view`, or with `None`, to any node that will take it.
    fn ask(
        self: &Rc<Self>,
        request: CheckedRequest,
        node_view: Option<&Rc<NodeView>>,
    ) -> impl Future<Output = Reply<'static>> + use<> {
        let (call, reply) = Call::awaited(request);
        let history = History { pinned: node_view.cloned(), ..History::default() };
        self.redispatch(Attempt { call, sent_at: Instant::now(), history: Some(Box::new(history)) });
        reply
    }

    /// Prepares a statement that `request` executes. Returns the digest of its markers, or the error for `request`.
    async fn prepare_for(
        self: &Rc<Self>,
        request: &CheckedRequest,
        prepared: &Prepared,
        node_view: Option<&Rc<NodeView>>,
    ) -> Result<Option<u64>, Reply<'static>> {
        let reply = self.ask(request.preparing(&prepared.definition), node_view).await;
        let failure = |fault| match reply.as_error() {
            // Only the PREPARE timed out. The request itself, which may be a write, has not run.
            Some(error) if error.code == ErrorCode::READ_TIMEOUT => {
                Reply::unavailable(request.consistency(), error.message)
            }
            Some(_) => reply.clone(),
            None => Reply::error(ErrorCode::SERVER, format_args!("A node's answer to PREPARE is unreadable: {fault}")),
        };
        let origin = (self.cluster.id, node_view.map(|it| it.node.id));
        prepared.learn_from(origin, &reply, request.version()).map_err(|fault| failure(fault).unrun())
    }

    /// Prepares the statements that this cluster is not known to have with the client's types, then sends the attempt.
    pub(super) async fn dispatch_once_prepared(self: Rc<Self>, attempt: Attempt) {
        let request = &attempt.call.request;
        let unknown = executed_statements(request).into_iter().filter(|it| self.fits(it) != Some(true));
        let outcome = a_few_at_a_time(unknown.map(|prepared| self.introduce_in_turn(prepared, request))).await;
        match outcome.map(|()| self.retyped(request)) {
            _ if self.is_unwanted(&attempt, Instant::now()) => self.drop_unsent(attempt),
            Ok(None) => self.redispatch(attempt),
            Ok(Some(failure)) | Err(failure) => attempt.fail(failure),
        }
    }

    /// One PREPARE serves all the requests of a pool that are waiting for it.
    async fn introduce_in_turn(
        self: &Rc<Self>,
        prepared: &Prepared,
        request: &CheckedRequest,
    ) -> Result<(), Reply<'static>> {
        let key = (std::ptr::from_ref(prepared), request.session().identity.clone());
        let turn =
            Turn { lock: self.introductions.borrow_mut().entry(key.clone()).or_default().clone(), key, of: self };
        let _preparing = turn.lock.lock().await;
        if self.fits(prepared) == Some(true) { Ok(()) } else { self.introduce(prepared, request).await }
    }

    async fn introduce(self: &Rc<Self>, prepared: &Prepared, request: &CheckedRequest) -> Result<(), Reply<'static>> {
        let markers = self.prepare_for(request, prepared, None).await?;
        // A transform's text can have markers of its own. Then the client's text shows whether the table has changed.
        if let Some(origin) = prepared.origin.upgrade().filter(|_| prepared.markers().is_none())
            && origin.markers().is_some_and(|told| told != markers)
            && let Ok(now) = self.ask(request.preparing(&origin.definition), None).await.as_prepared(request.version())
            && origin.markers() != Some(now.markers_digest)
        {
            return Ok(());
        }
        prepared.settle_markers(markers);
        Ok(())
    }

    /// Whether this cluster's markers have the types that the client has. `None` until it has prepared the statement.
    fn fits(&self, prepared: &Prepared) -> Option<bool> {
        prepared.with_form(self.cluster.id, |form| prepared.fits(form))
    }

    /// An UNPREPARED reply, if a node could read the request's values as other types than they were encoded for.
    fn retyped(&self, request: &CheckedRequest) -> Option<Reply<'static>> {
        let is_retyped = |it: &PreparedRef| self.fits(it) == Some(false);
        request.statements().find(|it| it.prepared().is_some_and(is_retyped))?.id().map(Reply::unprepared)
    }

    /// Prepares the attempt's statements on the node that forgot one, and sends it there again. A node
    /// names only the first unknown id of a batch, so all of them are prepared.
    pub(super) async fn reprepare(self: Rc<Self>, attempt: Attempt, node_view: Rc<NodeView>) {
        let request = &attempt.call.request;
        let statements = executed_statements(request);
        let reprepares = statements.iter().map(|it| self.reprepare_statement(it, &attempt, &node_view));
        let (outcome, now) = (a_few_at_a_time(reprepares).await, Instant::now());
        if let Some(reply) = self.retyped(request) {
            return attempt.fail(reply);
        }
        let is_known = statements.iter().all(|it| it.form(self.cluster.id).is_some());
        match outcome {
            _ if self.is_unwanted(&attempt, now) => self.drop_unsent(attempt),
            // If the node went quiet, it may be another that answered.
            Ok(_) if !is_known || node_view.node.health() != Health::Well => self.redispatch(attempt),
            // Preparing may have changed an id.
            Ok(_) => self.send(Attempt { sent_at: now, ..attempt }, &node_view, true),
            // The statement's table may only be too new for this node.
            Err(failure) if node_view.node.is_up() => self.refused(attempt, &node_view, failure),
            Err(failure) => self.move_on(attempt, &node_view, failure),
        }
    }

    /// Reprepares on one node. One PREPARE serves every request, of any worker, sent before it was answered.
    async fn reprepare_statement(
        self: &Rc<Self>,
        prepared: &Prepared,
        attempt: &Attempt,
        node_view: &Rc<NodeView>,
    ) -> Result<(), Reply<'static>> {
        let request = &attempt.call.request;
        let Some(form) = prepared.form(self.cluster.id) else { return Ok(()) };
        let (turn, was_up) = (form.reprepare_turn(node_view.node.id), node_view.node.is_up());
        let mut reprepared_at = turn.lock().await;
        if *reprepared_at > Some(attempt.sent_at) {
            return Ok(());
        }
        // Fail now, or each request queued for this lock would wait on the dead node in turn.
        if was_up && !node_view.node.is_up() {
            return Err(not_run(request, node_view, "it went down while the statement was prepared again"));
        }
        self.prepare_for(request, prepared, Some(node_view)).await?;
        *reprepared_at = Some(Instant::now());
        Ok(())
    }
}

/// A request's place in the queue of one of the `Introductions`. The last to leave removes the queue.
struct Turn<'a> {
    of: &'a Dispatcher,
    key: (*const Prepared, SessionIdentity),
    lock: Rc<Mutex<()>>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if Rc::strong_count(&self.lock) == 2 {
            self.of.introductions.borrow_mut().remove(&self.key);
        }
    }
}

fn usable<'a>(view: &'a View, nodes: &'a [u16], request: &CheckedRequest) -> impl Iterator<Item = &'a Rc<NodeView>> {
    let node_views = nodes.iter().map(|&index| view.node_view(index));
    node_views.filter(|it| it.node.health() == Health::Well && !it.setbacks.block(request, request.received()))
}

/// The first success, or an error that blames the statement and that no other node soon contradicts.
async fn first_verdict(replies: &mut (impl Stream<Item = Reply<'static>> + Unpin)) -> Option<Reply<'static>> {
    while let Some(reply) = replies.next().await {
        match reply.as_error() {
            None => return Some(reply),
            Some(error) if error.blames_statement() => {
                let mut successes = replies.filter(|reply| std::future::ready(reply.as_error().is_none()));
                return timeout(SECOND_OPINION, successes.next()).await.ok().flatten().or(Some(reply));
            }
            Some(_) => {}
        }
    }
    None
}

async fn a_few_at_a_time<E>(steps: impl Iterator<Item = impl Future<Output = Result<(), E>>>) -> Result<(), E> {
    stream::iter(steps).buffer_unordered(MAX_CONCURRENT_PREPARES).try_collect().await
}

/// The prepared statements that `request` executes, each once however often a batch repeats it.
fn executed_statements(request: &CheckedRequest) -> Vec<&PreparedRef> {
    let mut seen = HashSet::default();
    request.statements().filter_map(|it| it.prepared()).filter(|prepared| seen.insert(Arc::as_ptr(prepared))).collect()
}

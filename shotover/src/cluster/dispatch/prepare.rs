//! Keeps prepared statements working on every node.
//!
//! A client's PREPARE goes to many nodes at once. If a node turns out not to know a statement, it is reprepared there
//! without the client noticing, so no client has to guess where its EXECUTE will go.

use super::outcome::not_run;
use super::view::NodeView;
use super::{Attempt, Dispatcher, History};
use crate::cluster::node::Health;
use crate::message::{Call, CheckedRequest};
use crate::prepared::{Prepared, PreparedRef};

use crate::seam::HashSet;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// After one node rejects a statement, how long the others get to accept it. Its table may be new.
const SECOND_OPINION: Duration = Duration::from_millis(250);
/// A larger PREPARE goes to one node only, to save memory. The others prepare it when it is first executed on them.
const MAX_BROADCAST_BYTES: usize = 64 << 10;

impl Dispatcher {
    pub(super) async fn prepare_for_client(self: Rc<Self>, call: Call) {
        let request = &call.request;
        let Some(prepared) = request.being_prepared() else { return };
        let reply = self.prepare_widely(request).await;
        // An error reply has nothing to learn from, and goes to the client as it is.
        let _ = prepared.learn_from((self.cluster.id, None), &reply, request.version());
        call.answer(reply);
    }

    /// Prepares on many nodes and returns the first success, so a slow or dead node delays nobody. The rest carry on.
    async fn prepare_widely(self: &Rc<Self>, request: &CheckedRequest) -> Reply<'static> {
        if let Err(cause) = self.cluster.snapshot(request.session.identity.login()).await {
            return Reply::unavailable(request.consistency(), cause);
        }
        let mut replies = FuturesUnordered::new();
        if let Some(view) =
            self.view().filter(|_| request.body().len() <= MAX_BROADCAST_BYTES && !request.session.account.is_tight())
        {
            let node_views =
                self.cluster.settings.prepare_on.nodes(&view.snapshot.eligible).iter().map(|&it| view.node_view(it));
            replies.extend(
                node_views
                    .filter(|it| it.node.health() == Health::Well && !it.setbacks.block(request, request.received))
                    .map(|node_view| self.ask(request.clone(), Some(node_view))),
            );
        }
        while let Some(reply) = replies.next().await {
            match reply.as_error() {
                None => return reply,
                Some(error) if error.blames_statement() => {
                    let mut successes = replies.filter(|reply| std::future::ready(reply.as_error().is_none()));
                    return tokio::time::timeout(SECOND_OPINION, successes.next())
                        .await
                        .ok()
                        .flatten()
                        .unwrap_or(reply);
                }
                Some(_) => {}
            }
        }
        self.ask(request.clone(), None).await
    }

    /// Sends a request of the dispatcher's own to `node_view`, or with `None`, to any node that will take it.
    fn ask(
        self: &Rc<Self>,
        request: CheckedRequest,
        node_view: Option<&Rc<NodeView>>,
    ) -> impl Future<Output = Reply<'static>> + use<> {
        let (call, reply) = Call::awaited(request, None);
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
        let outcome = try_join_all(unknown.map(|prepared| self.introduce(prepared, request))).await;
        match outcome.map(|_| self.retyped(request)) {
            _ if self.is_unwanted(&attempt, Instant::now()) => self.drop_unsent(attempt),
            Ok(None) => self.redispatch(attempt),
            Ok(Some(failure)) | Err(failure) => attempt.fail(failure),
        }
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
        let (outcome, now) = (try_join_all(reprepares).await, Instant::now());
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

/// The prepared statements that `request` executes, each once however often a batch repeats it.
fn executed_statements(request: &CheckedRequest) -> Vec<&PreparedRef> {
    let mut seen = HashSet::default();
    request.statements().filter_map(|it| it.prepared()).filter(|prepared| seen.insert(Arc::as_ptr(prepared))).collect()
}

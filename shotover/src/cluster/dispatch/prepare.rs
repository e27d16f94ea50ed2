//! Keeps prepared statements working on every node.
//!
//! A client's PREPARE goes to many nodes at once. Any node that turns out not to know a statement is
//! taught it out of the client's sight, so no client has to guess where its EXECUTE will go.

use super::outcome::not_run;
use super::view::Peer;
use super::{Attempt, Dispatcher, History};
use crate::message::{Call, Request, Statement, budget};
use crate::prepared::{Definition, Form, Prepared, PreparedRef};
use crate::protocol::envelope::Version;
use crate::protocol::error::ErrorCode;
use crate::protocol::reply::Reply;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// After one node rejects a statement, how long the others get to accept it. Its table may be new.
const SECOND_OPINION: Duration = Duration::from_millis(250);
/// A copy per node of a larger PREPARE is not worth its memory. One node gets it, and repair does the rest.
const LARGEST_BROADCAST: usize = 64 << 10;

impl Dispatcher {
    pub(super) async fn prepare_for_client(self: Rc<Self>, call: Call) {
        let request = &call.request;
        let Some(prepared) = request.being_prepared() else { return };
        let reply = self.prepare_widely(request).await;
        // An error is the client's to read.
        let _ = self.learn(prepared, prepared.definition.clone(), &reply, request.version());
        call.answer(reply);
    }

    /// The first success, so a slow or dead node delays nobody. The other nodes carry on unwatched.
    async fn prepare_widely(self: &Rc<Self>, request: &Request) -> Reply<'static> {
        if let Err(cause) = self.cluster.snapshot(request.session.identity.login()).await {
            return Reply::unavailable(request.consistency(), cause);
        }
        let mut replies = FuturesUnordered::new();
        if let Some(view) = self.view().filter(|_| request.body().len() <= LARGEST_BROADCAST && !budget::is_tight()) {
            let peers = self.cluster.settings.prepare_on.nodes(&view.snapshot.reach).iter().map(|&it| view.peer(it));
            replies.extend(peers.filter(|peer| peer.node.is_up()).map(|peer| self.ask(request.clone(), Some(peer))));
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

    /// Sends a request of the dispatcher's own to `peer`, or with none, to any node that will take it.
    fn ask(self: &Rc<Self>, request: Request, peer: Option<&Rc<Peer>>) -> impl Future<Output = Reply<'static>> + use<> {
        let (call, reply) = Call::awaited(request);
        let history = History { pinned: peer.cloned(), ..History::default() };
        self.redispatch(Attempt { call, sent_at: Instant::now(), history: Some(Box::new(history)) });
        reply
    }

    /// Records the form that a node gave a statement, or returns the error to answer with.
    fn learn(
        &self,
        prepared: &Prepared,
        definition: Arc<Definition>,
        reply: &Reply<'static>,
        version: Version,
    ) -> Result<(), Reply<'static>> {
        let result = reply.as_prepared(version).map_err(|error| match reply.as_error() {
            Some(_) => reply.clone(),
            None => Reply::error(ErrorCode::SERVER, format_args!("A node's answer to PREPARE is unreadable: {error}")),
        })?;
        prepared.learn(&Form::new(self.cluster.id, definition, result));
        Ok(())
    }

    /// For statements that this cluster has not been asked to prepare: the PREPARE went to another.
    pub(super) async fn dispatch_once_prepared(self: Rc<Self>, attempt: Attempt) {
        let request = &attempt.call.request;
        let unknown = executed_statements(request).into_iter().filter(|it| it.form(self.cluster.id).is_none());
        let outcome = try_join_all(unknown.map(async |prepared| {
            let reply = self.ask(request.preparing(&prepared.definition), None).await;
            self.learn(prepared, prepared.definition.clone(), &reply, request.version())
        }));
        match outcome.await {
            Ok(_) => self.redispatch(attempt),
            Err(failure) => attempt.call.answer(failure),
        }
    }

    /// Prepares the attempt's statements on the node that forgot one, and sends it there again. A node
    /// names only the first unknown id of a batch, so all of them are prepared.
    pub(super) async fn repair(self: Rc<Self>, attempt: Attempt, peer: Rc<Peer>) {
        let request = &attempt.call.request;
        let (statements, markers_before) = (executed_statements(request), self.markers(request));
        let outcome = try_join_all(statements.into_iter().map(|it| self.prepare_again(it, &attempt, &peer))).await;
        let now = Instant::now();
        // Its table was made anew, and values encoded for the old types could be accepted as the new ones.
        let markers = request.statements().zip(markers_before).zip(self.markers(request));
        let retyped = markers.filter(|((_, before), after)| before != after).find_map(|((it, _), _)| it.id());
        if let Some(reply) = retyped.map(Reply::unprepared) {
            return attempt.call.answer(reply);
        }
        match outcome {
            _ if self.is_overdue(&attempt, now) => self.time_out(attempt),
            // Preparing may have changed an id.
            Ok(_) => self.send(Attempt { sent_at: now, ..attempt }, &peer, true),
            // Its table may only be too new for this node.
            Err(failure) if peer.node.is_up() => self.refused(attempt, &peer, failure),
            Err(failure) => self.move_on(attempt, &peer, failure),
        }
    }

    /// For each statement of the request, a digest of its markers' names and types.
    fn markers(&self, request: &Request) -> Vec<Option<u64>> {
        let digest = |it: Statement| it.prepared()?.with_form(self.cluster.id, |form| form.markers_digest)?;
        request.statements().map(digest).collect()
    }

    /// One PREPARE serves every request, of any worker, that was sent before it was answered.
    async fn prepare_again(
        self: &Rc<Self>,
        prepared: &Prepared,
        attempt: &Attempt,
        peer: &Rc<Peer>,
    ) -> Result<(), Reply<'static>> {
        let request = &attempt.call.request;
        let Some(form) = prepared.form(self.cluster.id) else { return Ok(()) };
        let (turn, was_up) = (form.repair_turn(peer.node.id), peer.node.is_up());
        let mut repaired_at = turn.lock().await;
        if *repaired_at > Some(attempt.sent_at) {
            return Ok(());
        }
        // Otherwise everybody in the queue would wait on a dead node in turn.
        if was_up && !peer.node.is_up() {
            return Err(not_run(request, peer, "it went down while the statement was prepared again"));
        }
        let reply = self.ask(request.preparing(&form.definition), Some(peer)).await;
        self.learn(prepared, form.definition.clone(), &reply, request.version())?;
        *repaired_at = Some(Instant::now());
        Ok(())
    }
}

/// Each statement once, however often a batch repeats it.
fn executed_statements(request: &Request) -> Vec<&PreparedRef> {
    let mut statements: Vec<_> = request.statements().filter_map(|statement| statement.prepared()).collect();
    statements.sort_by_key(|prepared| Arc::as_ptr(prepared));
    statements.dedup_by_key(|prepared| Arc::as_ptr(prepared));
    statements
}

//! Admits a client's statements, and takes note of the replies that change its state.

use super::client::Client;
use super::limits::Limits;
use super::state::Phase;
use crate::message::{Call, CheckedRequest, Recipient, Rejection, SMALL_REPLY, Session};
use crate::observe::Limit;
use crate::prepared::PreparedRef;
use shotover_cql::protocol::decoder::Flow;
use shotover_cql::protocol::envelope::{Header, Opcode};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use shotover_cql::text::StatementKind;
use std::net::SocketAddr;
use std::rc::Rc;
use tokio::time::Instant;

/// A reply this large, or more than `HEAVY_IN_FLIGHT` requests in flight, makes a client count as heavy for a while.
const HEAVY_REPLY: usize = 256 << 10;
const HEAVY_IN_FLIGHT: usize = 1024;

impl Client {
    #[inline]
    pub(super) fn submit(self: &Rc<Self>, header: Header, body: &[u8], session: Rc<Session>, now: Instant) -> Flow {
        let active = self.source().active();
        let request = match self.admit(header, body, session, now, &active.settings.limits) {
            Ok(request) => request,
            Err(refusal) => {
                self.answer(header, &refusal);
                return self.unless_backed_up(Flow::Continue);
            }
        };
        // On a node, a USE races with the requests around it. The proxy makes later requests wait for its reply.
        let is_use = request.is_use();
        self.begin_request(is_use);
        if self.in_flight() > HEAVY_IN_FLIGHT {
            request.session().note_weight(true);
        }
        active.sink.submit(Call::new(request, self.clone()), now);
        if is_use { Flow::Pause } else { Flow::Continue }
    }

    #[inline(always)]
    fn admit(
        &self,
        header: Header,
        body: &[u8],
        session: Rc<Session>,
        now: Instant,
        limits: &Limits,
    ) -> Result<CheckedRequest, Reply<'static>> {
        let statements = &self.source().statements;
        if self.phase() != Phase::Open {
            // Drivers take IS_BOOTSTRAPPING to mean "not run, go elsewhere".
            return Err(Reply::error(ErrorCode::IS_BOOTSTRAPPING, "The proxy is closing this connection"));
        }
        if self.in_flight() >= limits.max_requests_in_flight.get() {
            Limit::RequestsInFlight.note_refusal();
            let limit = limits.max_requests_in_flight;
            let why = format_args!("This connection has reached the proxy's max_requests_in_flight ({limit})");
            return Err(Reply::error(ErrorCode::OVERLOADED, why));
        }
        let mut request =
            CheckedRequest::read(header, body, session, now, |id| statements.get(id)).map_err(|why| match why {
                Rejection::Malformed(why) => {
                    Reply::error(ErrorCode::PROTOCOL, format_args!("Malformed request: {why}"))
                }
                Rejection::UnknownId(id) => Reply::unprepared(&id),
            })?;
        if !self.account().has_room(0) {
            return Err(self.no_room_for_request(body.len()));
        }
        if request.gist().nesting as usize > limits.max_cql_nesting.get() {
            Limit::CqlNesting.note_refusal();
            let why =
                format_args!("Brackets nest deeper than the proxy's max_cql_nesting ({})", limits.max_cql_nesting);
            return Err(Reply::error(ErrorCode::INVALID, why));
        }
        for statement in request.statements_without_repeats() {
            let Some(prepared) = statement.prepared() else { continue };
            // A node refuses this too. Transforms would read the inner batch's text each time that it is named.
            if header.opcode == Opcode::BATCH && prepared.gist().kind == StatementKind::Batch {
                return Err(Reply::error(ErrorCode::INVALID, "Invalid statement in batch: it is itself a batch"));
            }
            if prepared.is_retyped()
                && let Some(id) = self.state().shapes.outdated(statement)
            {
                return Err(Reply::unprepared(id));
            }
        }
        if request.being_prepared().is_some_and(|prepared| !statements.shared.could_hold(&prepared.definition.text)) {
            Limit::PreparedBytes.note_refusal();
            let limit = statements.shared.limits().bytes;
            let why = format_args!("The statement is larger than the proxy's max_prepared_bytes ({limit})");
            return Err(Reply::error(ErrorCode::INVALID, why));
        }
        // Health checks read this table, which the sink would answer without a node.
        if request.gist().is_in_system_keyspace
            && let Some(outage) = self.source().outage()
            && let Some(read) = request.executed()
            && (read.keyspace().as_deref(), read.table().as_deref()) == (Some("system"), Some("local"))
        {
            return Err(Reply::unavailable(request.consistency(), outage));
        }
        super::shapes::make_checkable(&mut request);
        Ok(request)
    }

    #[cold]
    pub(super) fn no_room_for_request(&self, length: usize) -> Reply<'static> {
        Reply::error(ErrorCode::OVERLOADED, self.account().refuse(format_args!("a request of {length} bytes")))
    }

    /// Connections to nodes are shared, so none can wait for a client to read.
    #[cold]
    fn too_much_unread(&self, request: &CheckedRequest) -> Reply<'static> {
        Limit::UnsentReplyBytes.note_refusal();
        let limit = self.source().limits().max_unsent_reply_bytes;
        request.reply_dropped(format_args!("This connection has reached the proxy's max_unsent_reply_bytes ({limit})"))
    }

    /// Caches a statement that a node has prepared. Returns another reply if the client must get a different id.
    #[cold]
    fn note_prepared(&self, request: &CheckedRequest, prepared: &PreparedRef, reply: &Reply) -> Option<Reply<'static>> {
        let result = reply.as_prepared(request.version()).ok()?;
        prepared.settle_markers(result.markers_digest);
        let (id, prepared) = self.source().statements.shared.insert(&result.id, prepared);
        self.shapes_mut().note_prepared(&id, &prepared, &result);
        (id != result.id).then(|| reply.with_prepared_id(&id).ok())?
    }

    #[cold]
    fn note_use(&self, request: &CheckedRequest, reply: &Reply) {
        if let Some(keyspace) = reply.as_set_keyspace() {
            self.become_ready(request.session().identity.in_keyspace(Some(keyspace.into())));
        }
        self.resume();
    }
}

impl Recipient for Client {
    fn address(&self) -> Option<SocketAddr> {
        Some(self.address())
    }

    fn is_gone(&self, _: &CheckedRequest) -> bool {
        self.phase() == Phase::Closed
    }

    fn receive(&self, request: &CheckedRequest, reply: Reply) {
        self.end_request();
        request.session().note_weight(reply.body.len() >= HEAVY_REPLY);
        // This comes first, so that the client is not taken to know what a dropped reply said.
        let is_dropped = reply.body.len() > SMALL_REPLY && self.is_over_unsent_limit();
        let reply = if is_dropped { self.too_much_unread(request) } else { reply };
        let substitute = if let Some(prepared) = request.being_prepared() {
            self.note_prepared(request, prepared, &reply)
        } else if request.is_use() {
            self.note_use(request, &reply);
            None
        } else {
            self.state().shapes.vet(request, &reply)
        };
        self.deliver(request, substitute.unwrap_or(reply));
    }
}

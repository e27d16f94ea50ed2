//! A connection to a node that many clients share, and the one task that drives its socket.

use super::lane::Lane;
use super::streams::{MAX_REQUESTS, Stream, Streams};
use super::view::NodeView;
use super::{Attempt, Dispatcher};
use crate::cluster::link::{Link, LinkError};
use crate::cluster::liveness::{self, Silence, Verdict};
use crate::message::SessionIdentity;
use crate::net::{READ_BUFFER, Signal, Socket};
use crate::observe::SharedNow;
use crate::throttle::warn_throttled;
use futures_util::FutureExt;
use shotover_cql::protocol::decoder::{Body, Decoder, Flow, Unreadable};
use shotover_cql::protocol::encoder::Encoder;
use shotover_cql::protocol::envelope::{Framing, Header, Opcode};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::Instant;
use tokio::time::{Interval, MissedTickBehavior};

/// Deadlines and silence are checked this often.
const SWEEP: Duration = liveness::CHECK_EVERY;
const IDLE_HEARTBEAT: Duration = Duration::from_secs(30);
const IDLE_LIFETIME: Duration = Duration::from_secs(120);
/// A connection with this many timed-out streams is retired, which is the only way to get their ids back.
const MAX_ORPHANS: usize = 256;
/// An encoded request can no longer be dropped, so only about this much is encoded ahead of the socket.
const MAX_UNSENT_BYTES: usize = 256 << 10;

/// An attempt, and the body to send if that is not its request's own.
type Outgoing = (Attempt, Option<Vec<u8>>);

pub(super) struct SharedConnection {
    dispatcher: Rc<Dispatcher>,
    pub node_view: Rc<NodeView>,
    pub identity: SessionIdentity,
    pub lane: Lane,
    /// Whether the connection takes no new requests. It then closes when the last is answered.
    pub retired: Cell<bool>,
    /// Whether the handshake's USE failed. Retiring waits for the next sweep, or each request would cost a login.
    lacks_keyspace: Cell<bool>,
    /// True until the handshake is done.
    is_opening: Cell<bool>,
    /// Requests held back by the handshake or a full socket. They can still be dropped, and count as streams.
    waiting: RefCell<VecDeque<Outgoing>>,
    out: RefCell<Encoder>,
    streams: RefCell<Streams>,
    signal: Signal,
    silence: RefCell<Silence>,
    /// How long the connection has had no request.
    idleness: Cell<Duration>,
}

impl SharedConnection {
    pub fn new(dispatcher: Rc<Dispatcher>, node_view: Rc<NodeView>, identity: SessionIdentity, lane: Lane) -> Self {
        let mut out = Encoder::default();
        out.set_framing(Framing::after_startup(identity.version(), None));
        Self {
            dispatcher,
            node_view,
            identity,
            lane,
            retired: Cell::new(false),
            lacks_keyspace: Cell::new(false),
            is_opening: Cell::new(true),
            waiting: RefCell::default(),
            out: RefCell::new(out),
            streams: RefCell::default(),
            signal: Signal::default(),
            silence: RefCell::default(),
            idleness: Cell::default(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.streams.borrow().len() + self.waiting.borrow().len() >= MAX_REQUESTS
    }

    /// Sends the attempt's request, or `rewritten` as its body.
    #[inline]
    pub fn push(&self, attempt: Attempt, rewritten: Option<Vec<u8>>) {
        self.node_view.meter.sent(attempt.call.request.received);
        self.node_view.load.begin();
        self.idleness.take();
        self.signal.wake();
        if self.has_room() && self.waiting.borrow().is_empty() {
            self.encode(attempt, rewritten.as_deref());
        } else {
            self.waiting.borrow_mut().push_back((attempt, rewritten));
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        !self.is_opening.get() && self.out.borrow().unsent() < MAX_UNSENT_BYTES
    }

    #[inline(always)]
    fn encode(&self, attempt: Attempt, rewritten: Option<&[u8]>) {
        let (mut out, mut streams) = (self.out.borrow_mut(), self.streams.borrow_mut());
        let (request, stream) = (&attempt.call.request, streams.next_id());
        let position = out.written() + out.unsent() as u64;
        out.push(Header { stream, ..request.header() }, rewritten.unwrap_or(request.body()));
        // Only a node can tell a bad paging state, and it hangs up on two bad requests in one segment.
        if request.layout().has_paging_state() {
            out.end_segment();
        }
        streams.insert(stream, Stream::Awaited { attempt, position });
    }

    #[cold]
    fn encode_waiting(&self) {
        let (now, next) = (Instant::now(), || self.waiting.borrow_mut().pop_front());
        while self.has_room()
            && let Some((attempt, rewritten)) = next()
        {
            if self.dispatcher.is_unwanted(&attempt, now) {
                self.drop_unsent(attempt, now);
            } else {
                self.encode(attempt, rewritten.as_deref());
            }
        }
    }

    fn drop_unsent(&self, attempt: Attempt, now: Instant) {
        self.node_view.load.end();
        if attempt.call.is_abandoned() {
            self.node_view.meter.withdrawn()
        } else {
            self.node_view.meter.timed_out(now.duration_since(attempt.sent_at))
        }
        self.dispatcher.drop_unsent(attempt);
    }

    /// Whether no request is queued or awaited on this connection.
    fn is_idle(&self) -> bool {
        self.streams.borrow().awaited() == 0 && self.waiting.borrow().is_empty()
    }

    pub async fn run(self: Rc<Self>) {
        let _counted = self.node_view.meter.connection();
        // A panic is treated like a lost connection: its requests are settled, and the next request opens another.
        let outcome = AssertUnwindSafe(self.serve()).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(LinkError::Inconclusive("its task panicked".into())));
        self.dispatcher.retire(&self);
        let Err(error) = outcome else { return };
        self.dispatcher.note_failure(&self.node_view.node, self.identity.login(), &error);
        let written = self.out.take().written();
        let waiting = self.waiting.take().into_iter().map(|(attempt, _)| (written, attempt));
        for (position, attempt) in self.streams.take().into_attempts().into_iter().chain(waiting) {
            self.node_view.load.end();
            self.node_view.meter.lost(attempt.sent_at.elapsed());
            self.dispatcher.lost(attempt, &self.node_view, &error, position < written);
        }
    }

    async fn serve(&self) -> Result<(), LinkError> {
        let mut sweeps = tokio::time::interval_at(Instant::now() + SWEEP, SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Boxed, so that an open connection does not carry the handshake's state around.
        let mut handshake = Box::pin(self.handshake());
        let (mut socket, mut decoder, last_stream) = loop {
            tokio::select! {
                biased;
                link = &mut handshake => break link?.into_parts(),
                _ = sweeps.tick() => self.expire_overdue(),
            }
        };
        drop(handshake);
        self.streams.replace(Streams::after(last_stream));
        self.is_opening.set(false);
        poll_fn(|cx| self.poll_turn(cx, &mut socket, &mut decoder, &mut sweeps)).await
    }

    async fn handshake(&self) -> Result<Link, LinkError> {
        let (cluster, node, login) = (&self.dispatcher.cluster, &self.node_view.node, self.identity.login());
        let mut link = cluster.open_link(node, self.identity.version(), login).await?;
        cluster.borrow_login_if_needed(login);
        let Some(keyspace) = self.identity.keyspace() else { return Ok(link) };
        match link.use_keyspace(keyspace).await {
            // The keyspace is gone, or has yet to reach this node. As on a client's own connection,
            // statements that name their keyspace still work. The next connection tries the USE again.
            Err(LinkError::Declined(reply)) if reply.as_error().is_some_and(|error| error.is_invalid()) => {
                self.lacks_keyspace.set(true);
                let snapshot = self.dispatcher.cluster.current_snapshot();
                if snapshot.is_some_and(|snapshot| snapshot.schema.replication.contains_key(keyspace)) {
                    self.dispatcher.retire(self);
                }
            }
            used => used?,
        }
        Ok(link)
    }

    /// Reads, sweeps and writes. Ready when the connection is over.
    fn poll_turn(
        &self,
        cx: &mut Context,
        socket: &mut Socket,
        decoder: &mut Decoder,
        sweeps: &mut Interval,
    ) -> Poll<Result<(), LinkError>> {
        self.signal.clear();
        if let Some(fault) = socket.read_a_turn(cx, READ_BUFFER, |bytes| self.take_in(decoder, bytes))? {
            return Poll::Ready(Err(fault));
        }
        while sweeps.poll_tick(cx).is_ready() {
            self.sweep()?;
        }
        while socket.poll_send(cx, &mut self.out.borrow_mut())?.is_ready() && !self.waiting.borrow().is_empty() {
            self.encode_waiting();
        }
        if self.retired.get() && self.is_idle() {
            return Poll::Ready(Ok(()));
        }
        self.signal.register(cx);
        Poll::Pending
    }

    fn take_in(&self, decoder: &mut Decoder, bytes: &[u8]) -> ControlFlow<LinkError> {
        let (now, mut fault) = (Instant::now(), None);
        let _shared_now = SharedNow::of(now);
        self.silence.take();
        let framed = decoder.feed(bytes, |header, body| {
            fault = self.take_reply(header, body, now).err();
            if fault.is_some() { Flow::Pause } else { Flow::Continue }
        });
        fault.or(framed.err().map(LinkError::garbage)).map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    #[inline]
    fn take_reply(&self, header: Header, body: Body, now: Instant) -> Result<(), LinkError> {
        let reply = match body {
            // An oversized result is the statement's fault, not the node's. The decoder skips it, and would skip later
            // replies too if the length is garbage, so the connection is retired.
            Err(Unreadable::TooLarge(length)) if header.opcode == Opcode::RESULT => {
                self.dispatcher.retire(self);
                let why =
                    format_args!("The result has {length} bytes, more than the protocol allows; use smaller pages");
                Reply::error(ErrorCode::INVALID, why)
            }
            body => Reply::received(header, body.map_err(LinkError::garbage)?),
        };
        let is_readable = matches!(reply.opcode, Opcode::RESULT | Opcode::SUPPORTED) || reply.as_error().is_some();
        if !header.is_response || header.version != self.identity.version() || !is_readable {
            return Err(LinkError::garbage(format_args!("an unexpected envelope with {}", header.opcode)));
        }
        let stream = self.streams.borrow_mut().remove(header.stream);
        let switched_keyspace = self.lane != Lane::Use && reply.as_set_keyspace().is_some();
        match stream {
            Some(Stream::Awaited { attempt, .. }) => {
                self.node_view.load.end();
                let took = now.duration_since(attempt.sent_at);
                self.node_view.meter.answered(&reply, took);
                if reply.opcode == Opcode::SUPPORTED {
                    let error = LinkError::garbage("SUPPORTED, to a statement");
                    self.dispatcher.lost(attempt, &self.node_view, &error, true);
                    return Err(error);
                }
                self.dispatcher.answered(attempt, &self.node_view, reply, took, now);
            }
            Some(Stream::Orphan | Stream::Heartbeat) => {}
            // An error on stream 0 does not say which request it is about, so that request is left to time out.
            None if header.stream == 0 && reply.opcode == Opcode::ERROR => {
                warn_throttled!(
                    node = %self.node_view.node.address,
                    "Node {} sent {} about no request",
                    self.node_view.node.address, reply.summary()
                );
            }
            None => return Err(LinkError::garbage("a reply to nothing")),
        }
        // A backstop: the lexer should have sent every USE down its own lane.
        if switched_keyspace {
            return Err(LinkError::Inconclusive("a statement changed a shared connection's keyspace".into()));
        }
        Ok(())
    }

    fn sweep(&self) -> Result<(), LinkError> {
        self.expire_overdue();
        self.idleness.set(if self.is_idle() { self.idleness.get() + SWEEP } else { Duration::ZERO });
        let mut streams = self.streams.borrow_mut();
        let (verdict, idleness) =
            (self.silence.borrow_mut().check(!streams.is_empty(), Instant::now()), self.idleness.get());
        if verdict == Verdict::Dead {
            return Err(LinkError::silent());
        }

        let idle_beat = !idleness.is_zero() && idleness.as_millis().is_multiple_of(IDLE_HEARTBEAT.as_millis());
        if (verdict == Verdict::NeedsHeartbeat || idle_beat)
            && let Some(stream) = streams.reserve_heartbeat()
        {
            self.out.borrow_mut().push(Header::request(self.identity.version(), stream, Opcode::OPTIONS), &[]);
        }
        let is_unwanted =
            self.node_view.node.has_left() || self.dispatcher.is_closed.get() || self.lacks_keyspace.get();
        if is_unwanted || idleness >= IDLE_LIFETIME || streams.orphans() >= MAX_ORPHANS {
            self.dispatcher.retire(self);
        }
        Ok(())
    }

    fn expire_overdue(&self) {
        let now = Instant::now();
        let (unwanted, wanted) =
            self.waiting.take().into_iter().partition(|(attempt, _)| self.dispatcher.is_unwanted(attempt, now));
        self.waiting.replace(wanted);
        unwanted.into_iter().for_each(|(attempt, _)| self.drop_unsent(attempt, now));

        let overdue = self.streams.borrow_mut().orphan(|attempt| self.dispatcher.is_overdue(attempt, now));
        for attempt in overdue {
            self.node_view.load.end();
            self.node_view.load.record(now.duration_since(attempt.sent_at), now.into_std());
            self.node_view.meter.timed_out(now.duration_since(attempt.sent_at));
            self.dispatcher.time_out(attempt);
        }
    }
}

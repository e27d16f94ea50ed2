//! A connection to a node that many clients share, and the one task that drives its socket.

mod opening;
mod replies;
mod streams;
mod watch;

use super::lane::Lane;
use super::outcome::not_run;
use super::setbacks::PoolLane;
use super::view::NodeView;
use super::{Attempt, Dispatcher};
use crate::cluster::link::LinkError;
use crate::cluster::liveness::Silence;
use crate::message::SessionIdentity;
use crate::net::{READ_BUFFER, Signal, Socket};
use crate::throttle::warn_throttled;
use futures_util::FutureExt;
use replies::Incoming;
use shotover_cql::protocol::encoder::Encoder;
use shotover_cql::protocol::envelope::{Framing, Header, Version};
use shotover_cql::protocol::translate;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;
pub(super) use streams::MAX_REQUESTS;
use streams::{Stream, Streams};
use tokio::time::Instant;
use tracing::debug;
use watch::Timers;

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
    /// The identity's version, or v4 if that is v5 and the node stops short of it.
    version: Cell<Version>,
    /// True until the handshake is done.
    is_opening: Cell<bool>,
    /// Requests held back by the handshake or a full socket. They can still be dropped, and count as streams.
    waiting: RefCell<VecDeque<Outgoing>>,
    out: RefCell<Encoder>,
    is_socket_full: Cell<bool>,
    streams: RefCell<Streams>,
    signal: Signal,
    silence: RefCell<Silence>,
    /// How long one envelope has been arriving. `None` between envelopes.
    unfinished: Cell<Option<Silence>>,
    /// How long the connection has had no request.
    idleness: Cell<Duration>,
}

impl SharedConnection {
    pub fn new(dispatcher: Rc<Dispatcher>, node_view: Rc<NodeView>, identity: SessionIdentity, lane: Lane) -> Self {
        Self {
            dispatcher,
            node_view,
            version: Cell::new(identity.version()),
            identity,
            lane,
            retired: Cell::new(false),
            is_opening: Cell::new(true),
            waiting: RefCell::default(),
            out: RefCell::default(),
            is_socket_full: Cell::new(false),
            streams: RefCell::default(),
            signal: Signal::default(),
            silence: RefCell::default(),
            unfinished: Cell::new(None),
            idleness: Cell::default(),
        }
    }

    fn key(&self) -> PoolLane {
        (self.identity.clone(), self.lane)
    }

    #[inline]
    fn translates(&self) -> bool {
        self.version.get() != self.identity.version()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.streams.borrow().len() + self.waiting.borrow().len() >= MAX_REQUESTS
    }

    /// Sends the attempt's request, or `rewritten` as its body.
    #[inline(always)]
    pub fn push(&self, attempt: Attempt, rewritten: Option<Vec<u8>>) {
        self.node_view.meter.sent(attempt.call.request.received());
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
        if self.translates() { self.encode_translated(attempt, rewritten) } else { self.append(attempt, rewritten) }
    }

    #[cold]
    fn encode_translated(&self, mut attempt: Attempt, rewritten: Option<&[u8]>) {
        let needs_keyspace = self.lane != Lane::Use && attempt.history.as_ref().is_none_or(|it| !it.has_left_keyspace);
        let request = &mut attempt.call.request;
        let body = translate::request_to_v4(request.header(), rewritten.unwrap_or(request.body()));
        let keyspace = request.layout().keyspace(request.body());
        match (body, keyspace.filter(|&name| needs_keyspace && Some(name) != self.identity.keyspace())) {
            (Ok(body), None) => self.append(attempt, Some(&body)),
            // In v4, only a connection can have a keyspace.
            (Ok(_), Some(keyspace)) => {
                request.terms_mut().session = request.session().in_keyspace(Some(keyspace.into()));
                self.withdraw();
                self.dispatcher.redispatch(attempt);
            }
            (Err(why), _) => {
                let refusal = not_run(request, &self.node_view, why);
                self.withdraw();
                self.dispatcher.refused(attempt, &self.node_view, refusal);
            }
        }
    }

    #[inline(always)]
    fn append(&self, attempt: Attempt, rewritten: Option<&[u8]>) {
        let (mut out, mut streams) = (self.out.borrow_mut(), self.streams.borrow_mut());
        let (request, stream) = (&attempt.call.request, streams.next_id());
        let position = out.written() + out.unsent() as u64;
        out.push(
            Header { stream, version: self.version.get(), ..request.header() },
            rewritten.unwrap_or(request.body()),
        );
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

    /// Stops counting an attempt that was pushed, and has left unsent.
    fn withdraw(&self) {
        self.node_view.load.end();
        self.node_view.meter.withdrawn();
    }

    fn drop_unsent(&self, attempt: Attempt, now: Instant) {
        if attempt.call.is_abandoned() {
            self.withdraw();
        } else {
            self.node_view.load.end();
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
        self.note_failure(&error);
        let written = self.out.take().written();
        let waiting = self.waiting.take().into_iter().map(|(attempt, _)| (written, attempt));
        for (position, attempt) in self.streams.take().into_attempts().into_iter().chain(waiting) {
            self.node_view.load.end();
            self.node_view.meter.lost(attempt.sent_at.elapsed());
            match (self.lane, position < written) {
                // The light lane may still be open.
                (Lane::Heavy, false) if self.node_view.node.is_up() => self.dispatcher.redispatch(attempt),
                (_, was_written) => self.dispatcher.lost(attempt, &self.node_view, &error, was_written),
            }
        }
    }

    fn note_failure(&self, error: &LinkError) {
        let NodeView { node, setbacks, .. } = &*self.node_view;
        node.note_failure(error);
        if !node.is_up() {
            return setbacks.forget(&self.key());
        }
        let address = &node.address;
        // One failure is nothing unusual, and nor is a client that has dropped the keyspace that it is in.
        if setbacks.note_failure(self.key(), error.into()) && !matches!(error, LinkError::KeyspaceRefused(_)) {
            warn_throttled!(node = %address, "Cannot use a connection to node {address}: {error}");
        } else {
            debug!(node = %address, "Cannot use a connection to node {address}: {error}");
        }
    }

    async fn serve(&self) -> Result<(), LinkError> {
        // Boxed, so that an open connection does not carry the handshake's state around.
        let link = Box::pin(self.open()).await?;
        let _working = self.node_view.node.count_connection();
        let mut timers = Timers::new(link.round_trip);
        self.version.set(link.version);
        self.out.borrow_mut().set_framing(Framing::after_startup(link.version, None));
        let (mut socket, decoder, last_stream) = link.into_parts();
        let mut incoming = Incoming::new(decoder);
        self.streams.replace(Streams::after(last_stream));
        self.is_opening.set(false);
        poll_fn(|cx| self.poll_turn(cx, &mut socket, &mut incoming, &mut timers)).await
    }

    /// Reads, looks at the timers and writes. Ready when the connection is over.
    fn poll_turn(
        &self,
        cx: &mut Context,
        socket: &mut Socket,
        incoming: &mut Incoming,
        timers: &mut Timers,
    ) -> Poll<Result<(), LinkError>> {
        self.signal.clear();
        if let Some(fault) = socket.read_a_turn(cx, READ_BUFFER, |bytes| self.take_in(incoming, bytes))? {
            return Poll::Ready(Err(fault));
        }
        self.poll_timers(cx, timers)?;
        let written = self.out.borrow().written();
        while socket.poll_send(cx, &mut self.out.borrow_mut())?.is_ready() && !self.waiting.borrow().is_empty() {
            self.encode_waiting();
        }
        // A full socket that takes more bytes shows that the node is reading, as it does through a long upload.
        if self.is_socket_full.replace(self.out.borrow().unsent() > 0) && self.out.borrow().written() > written {
            self.silence.take();
        }
        if self.retired.get() && self.is_idle() {
            return Poll::Ready(Ok(()));
        }
        self.signal.register(cx);
        Poll::Pending
    }
}

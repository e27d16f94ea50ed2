//! A connection to a node that many clients share, and the one task that drives its socket.

use super::pool::Lane;
use super::streams::{Stream, Streams};
use super::view::Peer;
use super::{Attempt, Dispatcher};
use crate::cluster::link::{HEARTBEAT_AFTER, Link, LinkError, SILENCE_LIMIT};
use crate::message::Identity;
use crate::net::{READ_BUFFER, Signal, Socket};
use crate::observe::Moment;
use crate::protocol::decoder::{Body, Decoder, Flow, Unreadable};
use crate::protocol::encoder::Encoder;
use crate::protocol::envelope::{Framing, Header, Opcode};
use crate::protocol::error::ErrorCode;
use crate::protocol::reply::Reply;
use crate::throttle::warn_throttled;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::time::{Interval, MissedTickBehavior};

/// Deadlines and silence are checked this often. Silence is counted in sweeps and not by the clock, so
/// a proxy that was itself paused does not blame its nodes.
const SWEEP: Duration = Duration::from_millis(250);
const IDLE_HEARTBEAT: Duration = Duration::from_secs(30);
const IDLE_LIFETIME: Duration = Duration::from_secs(120);
/// With this many, the connection is retired, which is the only way to get their ids back.
const MOST_ORPHANS: usize = 256;

pub(super) struct Connection {
    dispatcher: Rc<Dispatcher>,
    pub peer: Rc<Peer>,
    pub identity: Identity,
    pub lane: Lane,
    /// It takes no new requests, and closes when the last is answered.
    pub retired: Cell<bool>,
    /// Its USE failed, so it is retired at the next sweep. Not at once: each request would cost a login.
    lacks_keyspace: Cell<bool>,
    out: RefCell<Encoder>,
    streams: RefCell<Streams>,
    signal: Signal,
    /// How long the node has owed a reply and sent nothing.
    silence: Cell<Duration>,
    /// How long it has had no request.
    idleness: Cell<Duration>,
}

impl Connection {
    pub fn new(dispatcher: Rc<Dispatcher>, peer: Rc<Peer>, identity: Identity, lane: Lane) -> Self {
        let mut out = Encoder::default();
        out.set_framing(Framing::after_startup(identity.version(), None));
        Self {
            dispatcher,
            peer,
            identity,
            lane,
            retired: Cell::new(false),
            lacks_keyspace: Cell::new(false),
            out: RefCell::new(out),
            streams: RefCell::default(),
            signal: Signal::default(),
            silence: Cell::default(),
            idleness: Cell::default(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.streams.borrow().is_full()
    }

    /// Sends the attempt's request, or `rewritten` as its body.
    #[inline]
    pub fn push(&self, attempt: Attempt, rewritten: Option<&[u8]>) {
        let (mut out, mut streams) = (self.out.borrow_mut(), self.streams.borrow_mut());
        let request = &attempt.call.request;
        let position = out.written() + out.unsent() as u64;
        out.push(Header { stream: streams.next_id(), ..request.header() }, rewritten.unwrap_or(request.body()));
        // Only a node can tell a bad paging state, and it hangs up on two bad requests in one segment.
        if request.layout().has_paging_state() {
            out.end_segment();
        }
        self.peer.meter.sent(request.received);
        streams.insert(attempt, position);
        self.peer.load.begin();
        self.idleness.take();
        self.signal.wake();
    }

    pub async fn run(self: Rc<Self>) {
        let _counted = self.peer.meter.connection();
        let outcome = self.serve().await;
        self.dispatcher.retire(&self);
        let Err(error) = outcome else { return };
        self.dispatcher.note_failure(&self, &error);
        let written = self.out.take().written();
        for (position, attempt) in self.streams.take().into_attempts() {
            self.peer.load.end();
            self.peer.meter.lost(attempt.sent_at.elapsed());
            self.dispatcher.lost(attempt, &self.peer, &error, position < written);
        }
    }

    async fn serve(&self) -> Result<(), LinkError> {
        let mut sweeps = tokio::time::interval_at((Instant::now() + SWEEP).into(), SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Boxed, so that an open connection does not carry the handshake's state around.
        let mut handshake = Box::pin(self.handshake());
        let (mut socket, mut decoder) = loop {
            tokio::select! {
                link = &mut handshake => break link?.into_parts(),
                _ = sweeps.tick() => self.expire_overdue(),
            }
        };
        drop(handshake);
        poll_fn(|cx| self.poll_turn(cx, &mut socket, &mut decoder, &mut sweeps)).await
    }

    async fn handshake(&self) -> Result<Link, LinkError> {
        let (address, settings) = (&self.peer.node.address, &self.dispatcher.cluster.settings);
        let mut link = Link::open(address, settings, self.identity.version(), self.identity.login()).await?;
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
        if self.retired.get() && self.streams.borrow().awaited() == 0 {
            return Poll::Ready(Ok(()));
        }
        let _blocked = socket.poll_send(cx, &mut self.out.borrow_mut())?;
        self.signal.register(cx);
        Poll::Pending
    }

    fn take_in(&self, decoder: &mut Decoder, bytes: &[u8]) -> ControlFlow<LinkError> {
        let (now, mut fault) = (Instant::now(), None);
        let _moment = Moment::of(now);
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
            // The statement's fault and not the node's. The decoder skips the rows, and if the length is garbage it
            // skips later replies too, so no more requests come this way.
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
                self.peer.load.end();
                self.peer.meter.answered(&reply, now.duration_since(attempt.sent_at));
                if reply.opcode == Opcode::SUPPORTED {
                    let error = LinkError::garbage("SUPPORTED, to a statement");
                    self.dispatcher.lost(attempt, &self.peer, &error, true);
                    return Err(error);
                }
                self.dispatcher.answered(attempt, &self.peer, reply, now);
            }
            Some(Stream::Orphan | Stream::Heartbeat) => {}
            // It does not say which request it is about. That one will meet its deadline.
            None if header.stream == 0 && reply.opcode == Opcode::ERROR => {
                warn_throttled!("Node {} sent {} about no request", self.peer.node.address, reply.describe());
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
        let mut streams = self.streams.borrow_mut();
        self.silence.set(if streams.is_empty() { Duration::ZERO } else { self.silence.get() + SWEEP });
        self.idleness.set(if streams.awaited() > 0 { Duration::ZERO } else { self.idleness.get() + SWEEP });
        let (silence, idleness) = (self.silence.get(), self.idleness.get());
        if silence > SILENCE_LIMIT {
            return Err(LinkError::silent());
        }
        // A node busy with slow queries still answers a heartbeat, and so is not taken out.
        let idle_beat = !idleness.is_zero() && idleness.as_millis().is_multiple_of(IDLE_HEARTBEAT.as_millis());
        if (silence >= HEARTBEAT_AFTER || idle_beat)
            && let Some(stream) = streams.reserve_heartbeat()
        {
            self.out.borrow_mut().push(Header::request(self.identity.version(), stream, Opcode::OPTIONS), &[]);
        }
        let is_unwanted = self.peer.node.has_left() || self.dispatcher.is_closed.get() || self.lacks_keyspace.get();
        if is_unwanted || idleness >= IDLE_LIFETIME || streams.orphans() >= MOST_ORPHANS {
            self.dispatcher.retire(self);
        }
        Ok(())
    }

    fn expire_overdue(&self) {
        let now = Instant::now();
        let overdue = self.streams.borrow_mut().orphan(|attempt| self.dispatcher.is_overdue(attempt, now));
        for attempt in overdue {
            self.peer.load.end();
            self.peer.load.record(now.duration_since(attempt.sent_at), now);
            self.peer.meter.timed_out(now.duration_since(attempt.sent_at));
            self.dispatcher.time_out(attempt);
        }
    }
}

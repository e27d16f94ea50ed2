//! One client: its state, and the replies that wait to be written to it.
//!
//! Other tasks of the worker act on a client through this, and only ever append and wake.

use super::Source;
use super::shapes::Shapes;
use crate::message::budget::{self, Charge};
use crate::message::{Login, Session};
use crate::net::Signal;
use crate::observe::{ClientMeter, Limit};
use crate::protocol::encoder::Encoder;
use crate::protocol::envelope::{EVENT_STREAM, Framing, Header, Version};
use crate::protocol::event::{Event, Registrations};
use crate::protocol::reply::Reply;
use crate::throttle::warn_throttled;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;
use tracing::debug;

/// With this much unsent, a client's requests are no longer read.
pub(super) const WATERMARK: usize = 1 << 20;
/// How long a client that is being closed gets to read its last replies.
const LAST_READ: Duration = Duration::from_secs(5);

/// Everything that the client has told the proxy. It owns nothing of any node's.
#[derive(Default)]
pub(super) struct State {
    pub stage: Stage,
    pub framing: Framing,
    pub registrations: Registrations,
    pub shapes: Shapes,
}

#[derive(Default, Clone)]
pub(super) enum Stage {
    #[default]
    AwaitingStartup,
    AwaitingLogin(Version),
    Ready(Rc<Session>),
}

impl Stage {
    pub fn version(&self) -> Option<Version> {
        match self {
            Self::AwaitingStartup => None,
            Self::AwaitingLogin(version) => Some(*version),
            Self::Ready(session) => Some(session.identity.version()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// New requests are sent elsewhere, and it is closed when the rest are answered.
    Draining,
    /// The same, but it has ended its input, or broken it beyond reading.
    Deaf,
    Closed,
}

pub(super) struct Client {
    pub source: Rc<Source>,
    pub address: SocketAddr,
    pub meter: ClientMeter,
    pub state: RefCell<State>,
    pub out: RefCell<Encoder>,
    pub signal: Signal,
    pub phase: Cell<Phase>,
    pub in_flight: Cell<usize>,
    /// Its next request depends on the reply to a login or a USE, and is not read until then.
    pub is_paused: Cell<bool>,
    /// How long it has had no traffic and no request in flight.
    pub quiet_for: Cell<Duration>,
    /// How long it has been in its handshake, or has kept its last replies waiting.
    dawdled_for: Cell<Duration>,
    pub unsent: Charge,
}

impl Client {
    pub fn new(source: Rc<Source>, address: SocketAddr, meter: ClientMeter) -> Self {
        Self {
            source,
            address,
            meter,
            state: RefCell::default(),
            out: RefCell::default(),
            signal: Signal::default(),
            phase: Cell::new(Phase::Open),
            in_flight: Cell::new(0),
            is_paused: Cell::new(false),
            quiet_for: Cell::default(),
            dawdled_for: Cell::default(),
            unsent: Charge::default(),
        }
    }

    /// Answers a request with this header.
    pub fn answer(&self, request: Header, reply: &Reply) {
        let version = self.state.borrow().stage.version().unwrap_or(request.version);
        self.meter.answered_at_source(reply);
        self.send(reply.header(version, request.stream), &reply.body);
    }

    #[inline]
    pub fn send(&self, header: Header, body: &[u8]) {
        if self.out.borrow().unsent() > WATERMARK {
            self.close_if_hoarding();
        }
        if self.phase.get() != Phase::Closed {
            let mut out = self.out.borrow_mut();
            out.push(header, body);
            self.unsent.set(out.unsent());
            self.signal.wake();
        }
    }

    pub fn tell(&self, event: &Event) {
        let State { stage, registrations, .. } = &*self.state.borrow();
        if let Some(version) = stage.version().filter(|_| registrations.contains(event.kind)) {
            let reply = event.to_reply(version);
            self.send(reply.header(version, EVENT_STREAM), &reply.body);
        }
    }

    pub fn drain(&self) {
        self.advance_to(Phase::Draining);
    }

    pub fn drain_if_logged_in_as(&self, login: Option<&Login>) {
        if matches!(&self.state.borrow().stage, Stage::Ready(session) if session.identity.login() == login) {
            self.drain();
        }
    }

    pub fn drain_if_registered(&self) {
        if self.state.borrow().registrations != Registrations::default() {
            self.drain();
        }
    }

    /// At once. Replies still to come are dropped.
    pub fn close(&self) {
        self.advance_to(Phase::Closed);
        self.out.take();
        self.unsent.set(0);
    }

    pub fn advance_to(&self, phase: Phase) {
        if self.phase.get() == Phase::Open {
            self.dawdled_for.take();
        }
        self.phase.set(self.phase.get().max(phase));
        self.signal.wake();
    }

    /// `elapsed` has passed since the last call.
    pub fn sweep(&self, elapsed: Duration) {
        let settings = &self.source.settings;
        let is_ready = matches!(self.state.borrow().stage, Stage::Ready(_));
        if self.in_flight.get() > 0 {
            self.quiet_for.take();
        } else {
            self.quiet_for.update(|quiet| quiet + elapsed);
            if !is_ready || self.phase.get() != Phase::Open {
                self.dawdled_for.update(|dawdled| dawdled + elapsed);
            }
        }
        let handshake_timeout = Duration::from_secs(settings.limits.handshake_timeout.get());
        if self.phase.get() != Phase::Open {
            if self.dawdled_for.get() > LAST_READ {
                self.close();
            }
        } else if !is_ready && self.dawdled_for.get() > handshake_timeout {
            Limit::HandshakeTimeout.note_refusal();
            let (address, limit) = (self.address, handshake_timeout.as_secs());
            warn_throttled!("Closing client {address}: it was not ready within handshake_timeout ({limit} s)");
            self.close();
        } else if settings.idle_timeout.is_some_and(|timeout| self.quiet_for.get() > timeout) {
            debug!("Closing client {}: it was idle for longer than the source's timeout", self.address);
            self.drain();
        }
        if self.out.borrow().unsent() > WATERMARK {
            self.close_if_hoarding();
        }
        // Lets its task give back memory that a stalled request is holding.
        if self.quiet_for.get() == 2 * elapsed {
            self.signal.wake();
        }
    }

    /// A node's reader never waits for a client, so one that does not read can only be cut off.
    #[cold]
    fn close_if_hoarding(&self) {
        let (unsent, limit) = (self.out.borrow().unsent(), self.source.settings.limits.max_unsent_reply_bytes);
        let excess = if unsent > limit.get() {
            Limit::UnsentReplyBytes.note_refusal();
            format!("max_unsent_reply_bytes ({limit})")
        } else if budget::is_tight() {
            Limit::BufferedBytes.note_refusal();
            format!("its share of max_buffered_bytes ({})", budget::limit())
        } else {
            return;
        };
        warn_throttled!("Closing client {}: it has left {unsent} bytes unread, more than {excess}", self.address);
        self.close();
    }
}

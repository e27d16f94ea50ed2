//! One client: its state, and the replies that wait to be written to it.
//!
//! Other tasks of the worker act on a client through this, and only ever append and wake.

use super::Source;
use super::departure::Departure;
use super::shapes::Shapes;
use super::sweep::Timers;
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

/// With this much unsent, a client's requests are no longer read.
pub(super) const WATERMARK: usize = 1 << 20;

/// Everything that the client has told the proxy. It owns nothing of any node's.
#[derive(Default)]
pub(super) struct State {
    pub stage: Stage,
    pub framing: Framing,
    pub registrations: Registrations,
    pub shapes: Shapes,
    /// Whether its driver can be sent to another proxy without failing a request.
    pub follows_redirects: bool,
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
    /// New requests are sent elsewhere.
    Redirecting,
    /// The same, and it is closed when the rest are answered.
    Draining,
    /// The same, but it has ended its input, or broken it beyond reading.
    Deaf,
    Closed,
}

pub(super) struct Client {
    pub source: Rc<Source>,
    pub address: SocketAddr,
    pub has_tls: bool,
    /// It is another proxy, and may only ask whether this one is staying.
    pub is_sibling: Cell<bool>,
    pub meter: ClientMeter,
    pub state: RefCell<State>,
    pub out: RefCell<Encoder>,
    pub signal: Signal,
    pub phase: Cell<Phase>,
    pub in_flight: Cell<usize>,
    /// Its next request depends on the reply to a login or a USE, and is not read until then.
    pub is_paused: Cell<bool>,
    pub departure: RefCell<Departure>,
    pub timers: Timers,
    pub failed_logins: Cell<u8>,
    /// Bytes of its input that have been read and not yet handled.
    pub held: Cell<usize>,
    pub unsent: Charge,
}

impl Client {
    pub fn new(source: Rc<Source>, address: SocketAddr, has_tls: bool, meter: ClientMeter) -> Self {
        Self {
            source,
            address,
            has_tls,
            is_sibling: Cell::new(false),
            meter,
            state: RefCell::default(),
            out: RefCell::default(),
            signal: Signal::default(),
            phase: Cell::new(Phase::Open),
            in_flight: Cell::new(0),
            is_paused: Cell::new(false),
            departure: RefCell::default(),
            timers: Timers::default(),
            failed_logins: Cell::new(0),
            held: Cell::new(0),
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

    pub fn is_registered(&self) -> bool {
        self.state.borrow().registrations != Registrations::default()
    }

    pub fn drain_if_registered(&self) {
        if self.is_registered() {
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
        if self.phase.get() < Phase::Draining {
            self.timers.dawdling.take();
        }
        self.phase.set(self.phase.get().max(phase));
        self.signal.wake();
    }

    /// A node's reader never waits for a client, so one that does not read can only be cut off.
    #[cold]
    pub fn close_if_hoarding(&self) {
        let (unsent, limit) = (self.out.borrow().unsent(), self.source.setup().settings.limits.max_unsent_reply_bytes);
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

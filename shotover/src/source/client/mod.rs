//! One client: its state, and the replies that wait to be written to it.
//!
//! Other tasks of the worker act on a client through these methods, which only ever append and wake.

mod closing;
mod login;
mod moving;

use super::context::SourceContext;
use super::departure::Departure;
use super::listener::Slot;
use super::shapes::Shapes;
use super::state::{HandshakeStage, Phase, State};
use super::timers::Timers;
use crate::message::{Account, Charge, CheckedRequest};
use crate::net::{Signal, Socket};
use crate::observe::{ClientMeter, SourceMeter};
use shotover_cql::protocol::encoder::Encoder;
use shotover_cql::protocol::envelope::{EVENT_STREAM, Header};
use shotover_cql::protocol::event::{Event, Registrations};
use shotover_cql::protocol::reply::Reply;
use std::borrow::Cow;
use std::cell::{Cell, Ref, RefCell, RefMut};
use std::io;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Context;
use tokio::task::AbortHandle;
use tokio::time::Instant;

/// A client's requests are not read while more than this many bytes of replies wait to be written.
const WATERMARK: usize = 1 << 20;
const WATERMARK_WHEN_SHORT: usize = 4 << 10;

pub(super) struct Client {
    this: Weak<Self>,
    source: Rc<SourceContext>,
    address: Cell<SocketAddr>,
    connected_at: Instant,
    has_tls: bool,
    /// Whether the client is another proxy, which may only probe whether this one is still serving.
    is_sibling: Cell<bool>,
    /// Given back when the client is closed, since requests in flight can keep this value alive for longer.
    slot: Cell<Option<Slot>>,
    account: Rc<Account>,
    meter: RefCell<ClientMeter>,
    state: RefCell<State>,
    out: RefCell<Encoder>,
    unsent: Charge,
    signal: Signal,
    phase: Cell<Phase>,
    in_flight: Cell<usize>,
    /// Whether reading waits for the reply to a login or a USE, on which the next request depends.
    is_paused: Cell<bool>,
    departure: RefCell<Departure>,
    timers: Timers,
    failed_logins: Cell<u8>,
    login_check: Cell<Option<AbortHandle>>,
    login: Charge,
}

/// Construction and accessors.
impl Client {
    pub fn new(source: Rc<SourceContext>, address: SocketAddr, has_tls: bool, slot: Slot) -> Rc<Self> {
        let account = source.account.another();
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            unsent: account.charge(0),
            login: account.charge(0),
            account,
            slot: Some(slot).into(),
            meter: ClientMeter::new(source.active().settings.meter.clone(), address).into(),
            source,
            address: address.into(),
            connected_at: Instant::now(),
            has_tls,
            is_sibling: Cell::new(false),
            state: RefCell::default(),
            out: RefCell::default(),
            signal: Signal::default(),
            phase: Cell::new(Phase::Open),
            in_flight: Cell::new(0),
            is_paused: Cell::new(false),
            departure: RefCell::default(),
            timers: Timers::default(),
            failed_logins: Cell::new(0),
            login_check: Cell::new(None),
        })
    }

    #[inline]
    pub fn source(&self) -> &SourceContext {
        &self.source
    }

    #[inline]
    pub fn account(&self) -> &Rc<Account> {
        &self.account
    }

    pub fn address(&self) -> SocketAddr {
        self.address.get()
    }

    /// Puts the real client in the place of the load balancer that connected for it.
    pub fn set_address(&self, address: SocketAddr) {
        self.address.set(address);
        self.meter.borrow_mut().set_address(address);
    }

    pub fn has_tls(&self) -> bool {
        self.has_tls
    }

    pub fn is_sibling(&self) -> bool {
        self.is_sibling.get()
    }

    #[inline]
    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight.get()
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.out.borrow().unsent()
    }

    /// How many bytes the client has been sent.
    pub fn traffic(&self) -> u64 {
        self.out.borrow().written()
    }

    /// Whether the client has had no traffic since the last sweep.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.timers.idle().is_zero()
    }

    /// The role that the client logged in as, for the log.
    pub fn role(&self) -> Option<String> {
        let HandshakeStage::Ready(session) = &self.state().stage else { return None };
        session.identity.login()?.role().map(String::from)
    }

    pub fn is_registered(&self) -> bool {
        self.state().registrations != Registrations::default()
    }

    /// Counts the client under its source's new name.
    pub fn move_to_meter(&self, source: Arc<SourceMeter>) {
        let meter = self.meter.borrow().moved_to(source);
        if let HandshakeStage::Ready(session) = &self.state().stage {
            meter.ready(&session.identity);
        }
        self.meter.replace(meter);
    }

    /// The signal that wakes the task that drives the client's socket.
    #[inline]
    pub fn signal(&self) -> &Signal {
        &self.signal
    }
}

/// Requests and replies.
impl Client {
    #[inline]
    pub fn may_read(&self) -> bool {
        self.phase() <= Phase::Draining
            && !self.is_paused.get()
            && !self.is_backed_up()
            && !self.departure.borrow().stops_reading()
    }

    /// Whether the client must read some replies before more of its requests are handled.
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        let unsent = self.unsent();
        unsent > WATERMARK_WHEN_SHORT && (unsent > WATERMARK || self.account.is_short())
    }

    #[inline]
    pub fn is_over_unsent_limit(&self) -> bool {
        self.unsent() > self.source.limits().max_unsent_reply_bytes.get()
    }

    /// Notes that input was read. `held` is how many bytes of it are still waiting to be handled.
    #[inline]
    pub fn note_input(&self, held: usize) {
        self.timers.note_input(held);
        self.departure.borrow_mut().note_input();
    }

    /// Counts a request as in flight. If it `pauses` the client, nothing more is read until `resume`.
    #[inline]
    pub fn begin_request(&self, pauses: bool) {
        self.is_paused.set(pauses);
        self.in_flight.update(|count| count + 1);
    }

    #[inline]
    pub fn end_request(&self) {
        self.in_flight.update(|count| count - 1);
    }

    pub fn resume(&self) {
        self.is_paused.set(false);
    }

    pub fn shapes_mut(&self) -> RefMut<'_, Shapes> {
        RefMut::map(self.state.borrow_mut(), |state| &mut state.shapes)
    }

    /// Sends a reply that came out of the chain.
    #[inline]
    pub fn deliver(&self, request: &CheckedRequest, reply: Reply) {
        self.meter.borrow().answered(request, &reply);
        self.send(reply.header(request.version(), request.header().stream), reply.body);
    }

    /// Answers a request with a reply that the source made itself, without the chain.
    pub fn answer(&self, request: Header, reply: &Reply) {
        self.answer_login(request, None, reply);
    }

    /// The same, for a client that is trying to log in as `role`.
    pub fn answer_login(&self, request: Header, role: Option<&str>, reply: &Reply) {
        let version = self.state().stage.version().unwrap_or(request.version);
        self.meter.borrow().answered_at_source(request, role, reply);
        self.send(reply.header(version, request.stream), Cow::Borrowed(&reply.body));
    }

    /// Sends a whole envelope outside any framing.
    pub fn send_raw(&self, envelope: &[u8]) {
        if self.phase() != Phase::Closed {
            self.out.borrow_mut().push_raw(envelope);
        }
    }

    /// A client with no room for the event is closed, so that it reads the cluster afresh when it is back.
    pub fn send_event(&self, event: &Event) {
        let State { stage, registrations, .. } = &*self.state();
        let Some(version) = stage.version().filter(|_| registrations.contains(event.kind)) else { return };
        let reply = event.to_reply(version);
        if self.is_backed_up() && (self.is_over_unsent_limit() || !self.account.has_room(reply.body.len())) {
            return self.drain();
        }
        self.send(reply.header(version, EVENT_STREAM), reply.body);
    }

    #[inline]
    fn send(&self, header: Header, body: Cow<[u8]>) {
        if self.phase() == Phase::Closed {
            return;
        }
        self.unsent.set(self.unsent.bytes() + Header::LENGTH + body.len());
        match body {
            Cow::Borrowed(body) => self.out.borrow_mut().push(header, body),
            Cow::Owned(body) => self.out.borrow_mut().push_owned(header, body),
        }
        self.signal.wake();
    }

    /// Writes as much as `socket` takes, and says whether that was everything.
    #[inline]
    pub fn flush(&self, cx: &mut Context, socket: &mut Socket) -> io::Result<bool> {
        if !self.is_staying() && self.holds_replies() {
            return Ok(false);
        }
        // Send the last reply together with the close, or a driver has time to send another request between the two.
        if self.phase() == Phase::Draining && self.in_flight() == 0 {
            socket.cork();
        }
        let mut out = self.out.borrow_mut();
        let written = out.written();
        let sent = socket.poll_send(cx, &mut out)?;
        if out.written() != written {
            self.timers.note_output();
        }
        if sent.is_pending() {
            out.shrink();
        }
        self.timers.note_socket(sent.is_pending().then(|| socket.unacknowledged()));
        self.unsent.set(out.capacity());
        Ok(sent.is_ready())
    }
}

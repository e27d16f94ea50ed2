//! One client: its state, and the replies that wait to be written to it.
//!
//! Other tasks of the worker act on a client through these methods, which only ever append and wake.

use super::context::SourceContext;
use super::departure::Departure;
use super::listener::Slot;
use super::shapes::Shapes;
use super::snapshot::{ClientSnapshot, Restored};
use super::state::{HandshakeStage, Phase, State};
use super::timers::Timers;
use crate::message::{Account, Charge, CheckedRequest, Login, Session, SessionIdentity};
use crate::net::{Signal, Socket};
use crate::observe::{ClientMeter, DriverInfo, SourceMeter};
use shotover_cql::protocol::decoder::UnhandledInput;
use shotover_cql::protocol::encoder::Encoder;
use shotover_cql::protocol::envelope::{EVENT_STREAM, Framing, Header, Version};
use shotover_cql::protocol::event::{Event, Registrations};
use shotover_cql::protocol::reply::Reply;
use std::borrow::Cow;
use std::cell::{Cell, Ref, RefCell, RefMut};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;
use tokio::task::AbortHandle;
use tokio::time::sleep;

/// A client's requests are not read while more than this many bytes of replies wait to be written.
const WATERMARK: usize = 1 << 20;
const WATERMARK_WHEN_SHORT: usize = 4 << 10;

/// Caps password guesses on one connection, since the wait for a node does not count against `handshake_timeout`.
const MAX_FAILED_LOGINS: u8 = 10;

/// A client that has sent nothing for this long is idle, or waiting for the replies that are held back.
const LULL: Duration = Duration::from_millis(40);
const MAX_LULLS: usize = 10;

pub(super) struct Client {
    source: Rc<SourceContext>,
    address: SocketAddr,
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
    pub fn new(source: Rc<SourceContext>, address: SocketAddr, has_tls: bool, slot: Slot) -> Self {
        let account = source.account.another();
        Self {
            unsent: account.charge(0),
            login: account.charge(0),
            account,
            slot: Some(slot).into(),
            meter: ClientMeter::new(source.active().settings.meter.clone(), address).into(),
            source,
            address,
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
        }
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
        self.address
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

/// The steps of a client's handshake.
impl Client {
    /// Marks the client as a sibling, and says whether it may stay. A sibling proves nothing and never finishes a
    /// handshake, so it must not keep a share of `connection_limit`.
    pub fn become_sibling(&self) -> bool {
        let was_sibling = self.is_sibling.replace(true);
        let slot = self.slot.take().filter(|_| was_sibling);
        let slot = slot.or_else(|| self.source.sibling_slot());
        let may_stay = slot.is_some();
        self.slot.set(slot);
        self.timers.restart_handshake();
        may_stay
    }

    /// Switches to the framing that STARTUP chose. Call it after answering STARTUP, whose reply is not framed.
    pub fn start(&self, version: Version, framing: Framing, introduction: DriverInfo, follows_redirects: bool) {
        self.meter.borrow().started(version, introduction);
        self.out.borrow_mut().set_framing(framing);
        let mut state = self.state.borrow_mut();
        (state.stage, state.framing, state.follows_redirects) =
            (HandshakeStage::AwaitingLogin(version, Login::default()), framing, follows_redirects);
    }

    /// Makes the client's later requests run as `identity`.
    pub fn become_ready(&self, identity: SessionIdentity) {
        self.meter.borrow().ready(&identity);
        self.state.borrow_mut().stage = self.ready_as(identity);
    }

    fn ready_as(&self, identity: SessionIdentity) -> HandshakeStage {
        HandshakeStage::Ready(Session::new(identity, self.account.clone()))
    }

    /// Makes the client's next AUTH_RESPONSE the step that follows `begun`.
    pub fn continue_login(&self, version: Version, begun: Login) {
        self.state.borrow_mut().stage = HandshakeStage::AwaitingLogin(version, begun);
    }

    /// Charges for `login` in place of the one before it, if there is room.
    pub fn make_room_for_login(&self, login: &Login) -> bool {
        self.login.set(0);
        let has_room = self.account.has_room(login.size());
        self.login.set(if has_room { login.size() } else { 0 });
        has_room
    }

    /// Pauses the client for `check`, which is cancelled if the client is closed first.
    pub fn begin_login(&self, check: impl Future<Output = ()> + 'static) {
        self.begin_request(true);
        self.login_check.set(Some(tokio::task::spawn_local(check).abort_handle()));
    }

    pub fn end_login(&self) {
        self.login_check.take();
        self.resume();
        self.end_request();
    }

    #[inline]
    pub fn is_logging_in(&self) -> bool {
        self.is_paused.get() && matches!(self.state().stage, HandshakeStage::AwaitingLogin(..))
    }

    pub fn note_failed_login(&self, version: Version) {
        self.continue_login(version, Login::default());
        self.failed_logins.update(|count| count + 1);
        if self.failed_logins.get() >= MAX_FAILED_LOGINS {
            self.stop_reading();
        }
    }

    pub fn register(&self, registrations: Registrations) {
        self.state.borrow_mut().registrations = registrations;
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
        let version = self.state().stage.version().unwrap_or(request.version);
        self.meter.borrow().answered_at_source(reply);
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

/// The steps towards closing a client. See [`Phase`].
impl Client {
    /// Whether the client is still reading what the kernel holds for it, after the end of the stream was written.
    pub fn is_reading_the_rest(&self, socket: &Socket) -> bool {
        let unacknowledged = socket.unacknowledged();
        self.timers.note_socket(Some(unacknowledged));
        unacknowledged > 0 && self.phase() != Phase::Closed
    }

    pub fn redirect(&self) {
        self.advance_to(Phase::Redirecting);
    }

    pub fn drain(&self) {
        self.advance_to(Phase::Draining);
    }

    /// Whether the client has finished its handshake with this login, or with none.
    pub fn is_logged_in_as(&self, login: Option<&Login>) -> bool {
        matches!(&self.state().stage, HandshakeStage::Ready(session) if session.identity.login() == login)
    }

    pub fn stop_reading(&self) {
        self.advance_to(Phase::ReadClosed);
    }

    /// Closes the client at once. Unsent replies, and those still to come, are dropped.
    pub fn close(&self) {
        self.advance_to(Phase::Closed);
        self.out.take();
        self.unsent.set(0);
        self.login.set(0);
        self.slot.take();
        self.departure.take();
        self.login_check.take().inspect(AbortHandle::abort);
    }

    /// Closes the client once it stops sending. A busy client never pauses by itself, so its replies are held back
    /// until it has nothing more to send.
    pub fn close_at_lull(self: &Rc<Self>) {
        self.depart(Departure::HoldingReplies);
        let client = self.clone();
        tokio::task::spawn_local(async move {
            for _ in 0..MAX_LULLS {
                let unsent = client.unsent();
                sleep(LULL).await;
                if client.in_flight() == 0 && client.unsent() == unsent {
                    break;
                }
            }
            client.drain();
        });
    }

    /// Whether the replies that are ready must wait. They may instead turn out to be the client's last.
    #[cold]
    fn holds_replies(&self) -> bool {
        let mut departure = self.departure.borrow_mut();
        if self.unsent() > 0 && departure.ends_pause() && self.in_flight() == 0 && !self.is_sibling() {
            self.drain();
        }
        self.phase() < Phase::Draining && matches!(*departure, Departure::HoldingReplies)
    }

    /// Applies the client's timeouts. `elapsed` is the time since the previous sweep.
    pub fn sweep(self: &Rc<Self>, elapsed: Duration) {
        self.apply_timeouts(&self.timers, elapsed);
        let is_dismissed = self.departure.borrow_mut().advance(elapsed);
        if is_dismissed && !self.is_sibling() {
            self.close_at_lull();
        }
        // The client's task may have reading to take up again, memory to free, or a slow reader's progress to see.
        if self.is_moving() || self.timers.holds_input() || self.timers.waits_for_socket() {
            self.signal.wake();
        }
    }

    fn advance_to(&self, phase: Phase) {
        self.phase.set(self.phase().max(phase));
        self.signal.wake();
    }
}

/// Moving to another process in an upgrade.
impl Client {
    /// Whether the client can move to a successor. One with TLS cannot, since its session keys stay in this process.
    pub fn can_move(&self) -> bool {
        !self.has_tls && !self.is_sibling() && self.phase() == Phase::Open
    }

    #[inline]
    pub fn is_moving(&self) -> bool {
        self.departure.borrow().is_moving()
    }

    #[inline]
    pub fn is_staying(&self) -> bool {
        matches!(*self.departure.borrow(), Departure::Stays)
    }

    /// Sets how the client is to leave, and returns the departure that was set before.
    pub fn depart(&self, departure: Departure) -> Departure {
        self.signal.wake();
        self.departure.replace(departure)
    }

    /// Copies the client's state for a successor. The client is left as it is, in case the successor refuses it.
    pub fn snapshot(&self, input: UnhandledInput) -> ClientSnapshot {
        ClientSnapshot::of(
            self.address,
            &self.state(),
            self.meter.borrow().introduction(),
            input,
            self.out.borrow_mut().copy_unsent(),
        )
    }

    /// Takes on the state that a predecessor saved. Returns the input that the client's decoder must start from.
    pub fn restore(&self, snapshot: ClientSnapshot) -> UnhandledInput {
        let Restored { state, introduction, input, unsent } = snapshot.restore(|identity| self.ready_as(identity));
        if let Some(version) = state.stage.version() {
            self.meter.borrow().started(version, introduction);
        }
        if let HandshakeStage::Ready(session) = &state.stage {
            self.meter.borrow().ready(&session.identity);
        }
        let mut out = self.out.borrow_mut();
        out.push_raw(&unsent);
        out.set_framing(state.framing);
        self.state.replace(state);
        input
    }
}

//! The steps of a client's handshake.

use super::Client;
use crate::message::{Login, Session, SessionIdentity};
use crate::observe::DriverInfo;
use crate::source::state::HandshakeStage;
use crate::source::traits::Traits;
use shotover_cql::protocol::envelope::{Framing, Version};
use shotover_cql::protocol::event::{EventKind, Registrations};

/// Caps password guesses on one connection, since the wait for a node does not count against `handshake_timeout`.
const MAX_FAILED_LOGINS: u8 = 10;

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
    pub fn start(&self, version: Version, framing: Framing, introduction: DriverInfo, traits: Traits) {
        self.meter.borrow().started(version, introduction);
        self.out.borrow_mut().set_framing(framing);
        let mut state = self.state.borrow_mut();
        (state.stage, state.framing, state.traits) =
            (HandshakeStage::AwaitingLogin(version, Login::default()), framing, traits);
    }

    pub fn introduction(&self) -> DriverInfo {
        self.meter.borrow().introduction()
    }

    /// Makes the client's later requests run as `identity`.
    pub fn become_ready(&self, identity: SessionIdentity) {
        self.meter.borrow().ready(&identity);
        self.state.borrow_mut().stage = self.ready_as(identity, &self.introduction());
    }

    pub(super) fn ready_as(&self, identity: SessionIdentity, introduction: &DriverInfo) -> HandshakeStage {
        let application = introduction.application.as_deref().map(Into::into);
        HandshakeStage::Ready(Session::of_client(Some(self.this.clone()), application, identity, self.account.clone()))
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

    /// Some drivers read the peers before they register, and would never learn of a proxy that came or went between.
    pub fn register(&self, registrations: Registrations) {
        let earlier = std::mem::replace(&mut self.state.borrow_mut().registrations, registrations);
        self.source.recent_events.each(|at, event| {
            if event.kind == EventKind::Topology && at >= self.connected_at && !earlier.contains(event.kind) {
                self.send_event(event);
            }
        });
    }
}

//! The steps towards closing a client. See [`Phase`].

use super::Client;
use crate::message::Login;
use crate::net::Socket;
use crate::source::departure::Departure;
use crate::source::state::{HandshakeStage, Phase};
use std::rc::Rc;
use std::time::Duration;
use tokio::task::AbortHandle;
use tokio::time::sleep;

/// A client that has sent nothing for this long is idle, or waiting for the replies that are held back.
const LULL: Duration = Duration::from_millis(40);
const MAX_LULLS: usize = 10;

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
    pub(super) fn holds_replies(&self) -> bool {
        let departure = self.departure.borrow();
        if self.unsent() > 0 && departure.is_quiet_moment() && self.in_flight() == 0 && !self.is_sibling() {
            self.drain();
        }
        self.phase() < Phase::Draining && matches!(*departure, Departure::HoldingReplies)
    }

    /// Applies the client's timeouts, and closes it if it was dismissed and its time is up.
    pub fn sweep(self: &Rc<Self>) {
        self.apply_timeouts(&self.timers);
        let is_dismissed = self.departure.borrow_mut().advance();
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

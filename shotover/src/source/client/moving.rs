//! Moving a client to another process in an upgrade.

use super::Client;
use crate::source::departure::Departure;
use crate::source::snapshot::{ClientSnapshot, Restored};
use crate::source::state::{HandshakeStage, Phase};
use shotover_cql::protocol::decoder::UnhandledInput;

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
            self.address(),
            &self.state(),
            self.introduction(),
            input,
            self.out.borrow_mut().copy_unsent(),
        )
    }

    /// Takes on the state that a predecessor saved. Returns the input that the client's decoder must start from.
    pub fn restore(&self, snapshot: ClientSnapshot) -> UnhandledInput {
        let Restored { state, introduction, input, unsent } =
            snapshot.restore(|identity, introduction| self.ready_as(identity, introduction));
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

//! A client's timeouts. They advance by sweeps, so the data path reads no clock for them.

use std::cell::Cell;
use std::time::Duration;

/// How long a client that is being closed gets to read its last replies.
const LAST_READ_TIMEOUT: Duration = Duration::from_secs(5);

/// While memory is tight, a client may hold more than this of an unfinished request only for `PARTIAL_TIMEOUT`.
const HARMLESS_PARTIAL_BYTES: usize = 4 << 10;
const PARTIAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Timers {
    /// Time with no traffic and no request in flight.
    idle: Cell<Duration>,
    /// Time spent in the handshake, or leaving the last replies unread. Waiting for a node does not count.
    stalled: Cell<Duration>,
    /// Time with the same request unfinished.
    partial: Cell<Duration>,
    /// Bytes of input that have been read and not yet handled.
    held: Cell<usize>,
}

/// A client and its limits at a sweep.
#[derive(Clone, Copy)]
pub(super) struct SweepState {
    pub is_ready: bool,
    pub is_closing: bool,
    pub has_requests_in_flight: bool,
    pub is_memory_tight: bool,
    pub handshake_timeout: Duration,
    pub idle_timeout: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Timeout {
    LastRead,
    Handshake,
    PartialRequest,
    Idle,
}

impl Timers {
    #[inline]
    pub fn note_output(&self) {
        self.idle.take();
    }

    /// Notes that input was read. `held` is how many bytes of it are still waiting to be handled.
    #[inline]
    pub fn note_input(&self, held: usize) {
        self.idle.take();
        if self.held.replace(held) > held {
            self.partial.take();
        }
    }

    pub fn restart_stall(&self) {
        self.stalled.take();
    }

    #[inline]
    pub fn idle(&self) -> Duration {
        self.idle.get()
    }

    pub fn holds_input(&self) -> bool {
        self.held.get() > 0
    }

    /// Adds `elapsed`, the time since the previous sweep, and returns the timeout that has run out, if any.
    pub fn advance(&self, elapsed: Duration, client: SweepState) -> Option<Timeout> {
        let Self { idle, stalled, partial, held } = self;
        let is_waiting = client.has_requests_in_flight;
        idle.update(|idle| if is_waiting { Duration::ZERO } else { idle + elapsed });
        if !is_waiting && (client.is_closing || !client.is_ready) {
            stalled.update(|stalled| stalled + elapsed);
        }
        partial.update(|partial| if held.get() > HARMLESS_PARTIAL_BYTES { partial + elapsed } else { Duration::ZERO });

        if client.is_closing {
            (stalled.get() > LAST_READ_TIMEOUT).then_some(Timeout::LastRead)
        } else if !client.is_ready && stalled.get() > client.handshake_timeout {
            Some(Timeout::Handshake)
        } else if partial.get() > PARTIAL_TIMEOUT && !is_waiting && client.is_memory_tight {
            Some(Timeout::PartialRequest)
        } else {
            client.idle_timeout.is_some_and(|timeout| idle.get() > timeout).then_some(Timeout::Idle)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const READY: SweepState = SweepState {
        is_ready: true,
        is_closing: false,
        has_requests_in_flight: false,
        is_memory_tight: false,
        handshake_timeout: Duration::from_secs(30),
        idle_timeout: Some(Duration::from_secs(60)),
    };

    /// The first timeout that such a client meets, and after how many seconds.
    fn first_timeout(held: usize, client: SweepState) -> Option<(u32, Timeout)> {
        let timers = Timers::default();
        timers.note_input(held);
        (1..100).find_map(|second| Some((second, timers.advance(SECOND, client)?)))
    }

    #[test]
    fn each_timeout_comes_when_its_limit_has_passed() {
        let tight = SweepState { is_memory_tight: true, ..READY };
        assert_eq!(first_timeout(0, SweepState { is_closing: true, ..READY }), Some((6, Timeout::LastRead)));
        assert_eq!(first_timeout(0, SweepState { is_ready: false, ..READY }), Some((31, Timeout::Handshake)));
        assert_eq!(first_timeout(1 << 20, tight), Some((3, Timeout::PartialRequest)));
        assert_eq!(first_timeout(1 << 20, READY), Some((61, Timeout::Idle)));
        assert_eq!(first_timeout(100, tight), Some((61, Timeout::Idle)));
    }

    #[test]
    fn none_comes_while_the_client_waits_for_a_node() {
        let waiting = SweepState { has_requests_in_flight: true, is_memory_tight: true, ..READY };
        for client in [waiting, SweepState { is_ready: false, ..waiting }, SweepState { is_closing: true, ..waiting }] {
            assert_eq!(first_timeout(1 << 20, client), None);
        }
    }
}

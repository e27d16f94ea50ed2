//! A client's timeouts. They advance by sweeps, so the data path reads no clock for them.

use std::cell::Cell;
use std::time::Duration;

/// A client is stuck once it has read none of its waiting replies for this long.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// The same for one that has been seen reading them. TCP shows a slow reader's progress only now and then.
const READER_STUCK_AFTER: Duration = Duration::from_secs(60);
/// For this long after replies begin to wait, it may be only the client's kernel that takes them.
const FILLING_TIME: Duration = Duration::from_secs(2);

/// While memory is short, a client may hold more than this of an unfinished request only for `PARTIAL_TIMEOUT`.
const HARMLESS_PARTIAL_BYTES: usize = 4 << 10;
const PARTIAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Timers {
    /// Time with no traffic and no request in flight.
    idle: Cell<Duration>,
    /// Time spent in the handshake. Waiting for a node does not count.
    handshake: Cell<Duration>,
    /// Time with replies waiting to be written.
    backlog: Cell<Duration>,
    /// The last part of `backlog`, in which the client has read nothing.
    unread: Cell<Duration>,
    /// What the kernel holds for the client, while that keeps the proxy waiting.
    unacknowledged: Cell<Option<i32>>,
    /// Time with the same request unfinished.
    partial: Cell<Duration>,
    /// Bytes of input that have been read and not yet handled.
    held: Cell<usize>,
}

/// A client and its limits at a sweep.
#[derive(Clone, Copy)]
pub(super) struct SweepState {
    pub is_ready: bool,
    pub has_requests_in_flight: bool,
    pub has_unsent_replies: bool,
    pub is_memory_short: bool,
    pub handshake_timeout: Duration,
    pub idle_timeout: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Timeout {
    Handshake,
    PartialRequest,
    Idle,
}

impl Timers {
    #[inline]
    pub fn note_output(&self) {
        self.idle.take();
        self.unread.take();
    }

    /// `None` if the proxy is not waiting for the socket.
    #[inline]
    pub fn note_socket(&self, unacknowledged: Option<i32>) {
        if self.unacknowledged.replace(unacknowledged) != unacknowledged {
            self.note_output();
        }
    }

    /// With TLS, this can be so when no reply is left unsent.
    pub fn waits_for_socket(&self) -> bool {
        self.unacknowledged.get().is_some()
    }

    /// Notes that input was read. `held` is how many bytes of it are still waiting to be handled.
    #[inline]
    pub fn note_input(&self, held: usize) {
        self.idle.take();
        if self.held.replace(held) > held {
            self.partial.take();
        }
    }

    pub fn restart_handshake(&self) {
        self.handshake.take();
    }

    #[inline]
    pub fn idle(&self) -> Duration {
        self.idle.get()
    }

    pub fn holds_input(&self) -> bool {
        self.held.get() > 0
    }

    /// Whether the client has replies waiting, and has stopped reading them.
    pub fn is_stuck(&self) -> bool {
        let was_reading = self.backlog.get() >= self.unread.get() + FILLING_TIME;
        self.unread.get() > if was_reading { READER_STUCK_AFTER } else { STUCK_AFTER }
    }

    /// Adds `elapsed`, the time since the previous sweep, and returns the timeout that has run out, if any.
    pub fn advance(&self, elapsed: Duration, client: SweepState) -> Option<Timeout> {
        let count = |timer: &Cell<Duration>, runs| timer.update(|it| if runs { it + elapsed } else { Duration::ZERO });
        count(&self.backlog, client.has_unsent_replies);
        count(&self.unread, client.has_unsent_replies);
        let is_busy = client.has_requests_in_flight || client.has_unsent_replies && !self.is_stuck();
        count(&self.idle, !is_busy);
        count(&self.partial, self.held.get() > HARMLESS_PARTIAL_BYTES && !client.has_unsent_replies);
        if !client.has_requests_in_flight && !client.is_ready {
            count(&self.handshake, true);
        }

        if !client.is_ready && self.handshake.get() > client.handshake_timeout {
            Some(Timeout::Handshake)
        } else if self.partial.get() > PARTIAL_TIMEOUT && !is_busy && client.is_memory_short {
            Some(Timeout::PartialRequest)
        } else {
            client.idle_timeout.is_some_and(|timeout| self.idle() > timeout).then_some(Timeout::Idle)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const READY: SweepState = SweepState {
        is_ready: true,
        has_requests_in_flight: false,
        has_unsent_replies: false,
        is_memory_short: false,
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
        let short = SweepState { is_memory_short: true, ..READY };
        assert_eq!(first_timeout(0, SweepState { is_ready: false, ..READY }), Some((31, Timeout::Handshake)));
        assert_eq!(first_timeout(1 << 20, short), Some((3, Timeout::PartialRequest)));
        assert_eq!(first_timeout(1 << 20, READY), Some((61, Timeout::Idle)));
        assert_eq!(first_timeout(100, short), Some((61, Timeout::Idle)));
    }

    #[test]
    fn a_client_that_has_been_seen_reading_is_stuck_much_later() {
        for (reads_at, expected) in [(0, 6), (1, 7), (4, 65)] {
            let timers = Timers::default();
            let stuck_at = (1..100).find(|&second| {
                timers.advance(SECOND, SweepState { has_unsent_replies: true, ..READY });
                if second == reads_at {
                    timers.note_output();
                }
                timers.is_stuck()
            });
            assert_eq!(stuck_at, Some(expected));
        }
    }

    #[test]
    fn none_comes_while_the_client_waits_for_a_node() {
        let waiting = SweepState { has_requests_in_flight: true, is_memory_short: true, ..READY };
        for client in [waiting, SweepState { is_ready: false, ..waiting }] {
            assert_eq!(first_timeout(1 << 20, client), None);
        }
    }
}

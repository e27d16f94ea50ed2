//! A moment in which only a third as many requests may be in flight, to see whether the latency falls.

use std::time::Duration;
use tokio::time::Instant;

/// Long enough for the probes of proxies whose clocks differ a little to overlap.
const MIN_WINDOW: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// The wall clock, which makes all proxies probe together.
    Schedule,
    Slowdown,
    /// The probe before it left some of the queue.
    FollowUp,
}

/// Once the requests in flight have drained to its limit, it counts in those that are sent for a window of time. It
/// waits for them all, since the first to be answered would be the quick ones.
pub(super) struct Probe {
    pub cause: Cause,
    /// How many requests were in flight in the round before.
    pub before: f64,
    window: Duration,
    window_ends: Option<Instant>,
    deadline: Instant,
    counted: usize,
    unanswered: usize,
}

impl Probe {
    /// `latency` and `before` are of the round before, and `in_flight` is of now.
    pub fn new(cause: Cause, latency: Duration, before: f64, in_flight: usize, now: Instant) -> Self {
        let window = latency.max(MIN_WINDOW);
        let deadline = now + latency.mul_f64(in_flight as f64 / before) + 3 * window;
        Self { cause, before, window, window_ends: None, deadline, counted: 0, unanswered: 0 }
    }

    pub fn limit(&self) -> usize {
        (self.before / 3.0).round() as usize
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Says whether the probe will wait for a request that is sent now, as one of `in_flight`.
    pub fn count_in(&mut self, in_flight: usize, now: Instant) -> bool {
        if in_flight <= self.limit() {
            self.window_ends.get_or_insert(now + self.window);
        }
        let is_counted = self.window_ends.is_some_and(|end| now < end);
        self.counted += usize::from(is_counted);
        self.unanswered += usize::from(is_counted);
        is_counted
    }

    pub fn count_out(&mut self) {
        self.unanswered -= 1;
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.unanswered == 0 && self.window_ends.is_some_and(|end| end <= now) || self.deadline <= now
    }

    pub fn is_conclusive(&self) -> bool {
        self.counted >= self.limit() && self.unanswered <= self.counted / 10
    }
}

//! How the proxy lets go of healthy clients in an upgrade or a shutdown.
//!
//! Closing a connection races with the client's next request, however idle it looks, and a driver cannot
//! tell whether a request that it lost has run. So a client is moved to a successor if it can be, and else
//! sent to a sibling if its driver will go. Only the rest are closed, at the safest moment to be had.

use super::SWEEP;
use super::mover::Mover;
use super::schedule::Turn;
use std::time::Duration;
use tokio::time::Instant;

/// The shortest silence that counts as a pause.
const PAUSE: Duration = Duration::from_millis(10);
/// A schedule starts after these, since one sweep may come before other workers have added their clients.
const GATHERING_SWEEPS: u32 = 2;
/// How long a client whose turn has come waits for a quiet moment.
const DUE_SWEEPS: u32 = 2;

#[derive(Default)]
pub(super) enum Departure {
    #[default]
    Stays,
    /// The client moves to a successor once nothing is in flight. `sweeps` counts how long it has waited for that.
    Moving { to: Mover, sweeps: u32 },
    /// The client waits for its turn to be closed, in a schedule that lasts for `span`.
    Dismissed { turn: Box<Turn>, span: Duration, sweeps: u32 },
    /// The client will be closed at a quiet moment. `pause` is how long it was silent before `last_input`.
    Due { last_input: Instant, pause: Duration, sweeps: u32 },
    /// The client is being closed, and gets its last replies together with the end of the stream.
    HoldingReplies,
}

impl Departure {
    /// For a client that must be closed before `within` has passed.
    pub fn dismissed(turn: Turn, within: Duration) -> Self {
        // One sweep is left for the last replies.
        let span = within.saturating_sub(SWEEP * (GATHERING_SWEEPS + DUE_SWEEPS + 1));
        Self::Dismissed { turn: turn.into(), span, sweeps: 0 }
    }

    /// A moving client is not read, so that its requests in flight can finish. One slow query must not starve its
    /// other requests, so it is read again for one sweep after 2, 4, 8 (and so on) sweeps.
    pub fn stops_reading(&self) -> bool {
        matches!(self, Self::Moving { sweeps, .. } if *sweeps < 2 || !sweeps.is_power_of_two())
    }

    /// Counts one sweep. Returns whether it is time to close the client, quiet or not.
    pub fn advance(&mut self) -> bool {
        match self {
            Self::Moving { sweeps, .. } => *sweeps += 1,
            Self::Dismissed { turn, span, sweeps } => {
                *sweeps += 1;
                if SWEEP * *sweeps >= SWEEP * GATHERING_SWEEPS + span.mul_f64(turn.position()) {
                    *self = Self::Due { last_input: Instant::now(), pause: Duration::ZERO, sweeps: 0 };
                }
            }
            Self::Due { sweeps, .. } => {
                *sweeps += 1;
                return *sweeps >= DUE_SWEEPS;
            }
            Self::Stays | Self::HoldingReplies => {}
        }
        false
    }

    #[inline]
    pub fn note_input(&mut self) {
        if let Self::Due { last_input, pause, .. } = self {
            *pause = std::mem::replace(last_input, Instant::now()).elapsed();
        }
    }

    /// Whether replies that are sent now should be the last. A client that sends only now and then is least likely to
    /// send just after it has, and its driver needs the rest of the pause to take the connection out of its pool.
    pub fn is_quiet_moment(&self) -> bool {
        matches!(self, Self::Due { last_input, pause, .. } if *pause >= PAUSE && last_input.elapsed() <= *pause / 4)
    }

    #[inline]
    pub fn is_moving(&self) -> bool {
        matches!(self, Self::Moving { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::super::schedule::SharedSchedule;
    use super::*;
    use tokio::time::sleep;

    fn dismissed(within: Duration) -> Departure {
        Departure::dismissed(SharedSchedule::default().current().add(([10, 0, 0, 1].into(), 0), 0), within)
    }

    /// Whether a reply that takes `latency` is the last, if its request came `pause` after the one before.
    async fn is_last(departure: &mut Departure, pause: Duration, latency: Duration) -> bool {
        departure.note_input();
        sleep(pause).await;
        departure.note_input();
        sleep(latency).await;
        departure.is_quiet_moment()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_whose_turn_has_come_goes_with_a_prompt_reply_after_a_pause() {
        let mut departure = dismissed(Duration::ZERO);
        while !matches!(departure, Departure::Due { .. }) {
            assert!(!is_last(&mut departure, PAUSE, Duration::ZERO).await);
            assert!(!departure.advance());
        }
        assert!(!is_last(&mut departure, PAUSE / 2, Duration::ZERO).await);
        assert!(!is_last(&mut departure, 2 * PAUSE, PAUSE).await);
        assert!(is_last(&mut departure, 2 * PAUSE, PAUSE / 5).await);
    }

    #[test]
    fn a_client_with_no_quiet_moment_is_closed_in_time_for_its_last_replies() {
        let within = Duration::from_secs(5);
        for _ in 0..100 {
            let mut departure = dismissed(within);
            assert!((1..).find(|_| departure.advance()).is_some_and(|sweeps| SWEEP * sweeps < within));
        }
    }
}

//! How the proxy lets go of healthy clients in an upgrade or a shutdown.
//!
//! Closing a connection races with the client's next request, however idle it looks, and a driver cannot
//! tell whether a request that it lost has run. So a client is moved to a successor if it can be, and else
//! sent to a sibling if its driver will go. Only the rest are closed, at the safest moment to be had.

use super::mover::Mover;
use std::time::Duration;
use tokio::time::Instant;

const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) enum Departure {
    #[default]
    Stays,
    /// The client moves to a successor once nothing is in flight. `sweeps` counts how long it has waited for that.
    Moving { to: Mover, sweeps: u32 },
    /// The client will be closed when `within` has passed.
    Dismissed { within: Duration },
    /// The client will be closed at the next sweep, or sooner with a reply that comes after a pause.
    Due { last_reply: Instant },
    /// The client is being closed, and gets its last replies together with the end of the stream.
    HoldingReplies,
}

impl Departure {
    /// A moving client is not read, so that its requests in flight can finish. One slow query must not starve its
    /// other requests, so it is read again for one sweep after 2, 4, 8 (and so on) sweeps.
    pub fn stops_reading(&self) -> bool {
        matches!(self, Self::Moving { sweeps, .. } if *sweeps < 2 || !sweeps.is_power_of_two())
    }

    /// Counts one sweep, `elapsed` after the previous one. Returns whether it is time to close the client.
    pub fn advance(&mut self, elapsed: Duration) -> bool {
        match self {
            Self::Moving { sweeps, .. } => *sweeps += 1,
            Self::Dismissed { within } if *within <= elapsed => return true,
            Self::Dismissed { within } if *within <= 2 * elapsed => *self = Self::Due { last_reply: Instant::now() },
            Self::Dismissed { within } => *within -= elapsed,
            Self::Due { .. } => return true,
            Self::Stays | Self::HoldingReplies => {}
        }
        false
    }

    /// Notes that replies are about to be sent, and returns whether they end a pause. A client that sends only now
    /// and then is least likely to send just after it has.
    pub fn ends_pause(&mut self) -> bool {
        let Self::Due { last_reply } = self else { return false };
        std::mem::replace(last_reply, Instant::now()).elapsed() >= PAUSE
    }

    #[inline]
    pub fn is_moving(&self) -> bool {
        matches!(self, Self::Moving { .. })
    }
}

/// Whether a driver sends a request to another node when it is told IS_BOOTSTRAPPING, whatever the request.
/// With default policies gocql and Node fail it, and C++ drops the connection with all that is in flight.
pub(super) fn follows_redirects(driver_name: &str) -> bool {
    let name = driver_name.to_ascii_lowercase();
    ["java", "python", "rust", "cdrs"].iter().any(|family| name.contains(family))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_dismissed_client_goes_with_a_reply_after_a_pause_but_only_in_its_last_sweep() {
        let (sweep, mut departure) = (Duration::from_secs(1), Departure::Dismissed { within: Duration::from_secs(3) });
        let reply_after = async |departure: &mut Departure, pause| {
            tokio::time::sleep(pause).await;
            departure.ends_pause()
        };
        assert!(!departure.advance(sweep) && !reply_after(&mut departure, PAUSE).await);
        assert!(!departure.advance(sweep));
        for (pause, is_last) in [(PAUSE / 2, false), (PAUSE / 2, false), (PAUSE, true)] {
            assert_eq!(reply_after(&mut departure, pause).await, is_last);
        }
        assert!(departure.advance(sweep));
    }
}

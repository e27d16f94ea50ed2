//! How the proxy lets go of healthy clients in an upgrade or a shutdown.
//!
//! Closing a connection races with the client's next request, however idle it looks, and a driver cannot
//! tell whether a request that it lost has run. So a client is moved to a successor if it can be, and else
//! sent to a sibling if its driver will go. Only the rest are closed, at the safest moment to be had.

use super::mover::Mover;
use std::time::Duration;

#[derive(Default)]
pub(super) enum Departure {
    #[default]
    Stays,
    /// The client moves to a successor once nothing is in flight. `sweeps` counts how long it has waited for that.
    Moving { to: Mover, sweeps: u32 },
    /// The client will be closed when `within` has passed.
    Dismissed { within: Duration },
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
            Self::Dismissed { within } => *within = within.saturating_sub(elapsed),
            Self::Stays | Self::HoldingReplies => {}
        }
        matches!(self, Self::Dismissed { within } if within.is_zero())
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

//! Measures a node's silence on one connection, and says how much of it is too much.

use std::time::Duration;
use tokio::time::Instant;

/// After this long, the proxy stops relying on a node for its own requests.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long, a node is down, and what it owes is given up. A driver's heartbeats take about as long.
pub(super) const DEAD_AFTER: Duration = Duration::from_secs(30);

/// Fewer bytes than this do not end a silence, unless they end an envelope. A trickle is no answer.
const MIN_PROGRESS_BYTES: usize = 4 << 10;

/// The bytes that a connection has read since it last made progress.
#[derive(Debug, Default)]
pub(super) struct Progress(usize);

impl Progress {
    /// Whether a read of `bytes` ends the node's silence.
    #[inline]
    pub fn is_made_by(&mut self, bytes: usize, has_ended_an_envelope: bool) -> bool {
        let is_made = has_ended_an_envelope || self.0 + bytes >= MIN_PROGRESS_BYTES;
        self.0 = if is_made { 0 } else { self.0 + bytes };
        is_made
    }
}

/// How long a node has owed a reply on one connection, and sent nothing.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Silence {
    length: Duration,
    checked_at: Option<Instant>,
}

impl Silence {
    /// Call this once in each `period` of silence. It returns the length so far. A late call counts for little more
    /// than a punctual one, so a proxy that was itself paused does not blame its nodes.
    pub fn extend(&mut self, period: Duration, now: Instant) -> Duration {
        let elapsed = self.checked_at.replace(now).map_or(period, |last| now.duration_since(last));
        self.length += elapsed.min(2 * period);
        self.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_of_the_proxy_is_not_the_nodes_silence() {
        let (mut silence, start, period) = (Silence::default(), Instant::now(), Duration::from_millis(10));
        let lengths = [1, 2, 6000].map(|periods| silence.extend(period, start + periods * period));
        assert_eq!(lengths, [period, 2 * period, 4 * period]);
    }
}

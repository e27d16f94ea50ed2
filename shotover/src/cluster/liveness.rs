//! Decides, for every connection to a node, when silence calls for a heartbeat and when it means that the node is down.

use std::time::Duration;
use tokio::time::Instant;

/// How often a connection that is owed a reply asks for a [`Verdict`].
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(250);

/// A node busy with slow queries still answers a heartbeat, and so is not taken out.
const HEARTBEAT_AFTER: Duration = Duration::from_secs(1);
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Alive,
    NeedsHeartbeat,
    Dead,
}

/// How long a node has owed a reply on one connection, and sent nothing.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Silence {
    length: Duration,
    checked_at: Option<Instant>,
}

impl Silence {
    /// Each call adds at most [`CHECK_EVERY`], so a proxy that was itself paused does not blame its nodes.
    pub fn check(&mut self, is_owed_a_reply: bool, now: Instant) -> Verdict {
        let elapsed = self.checked_at.replace(now).map_or(CHECK_EVERY, |last| now.duration_since(last));
        self.length = if is_owed_a_reply { self.length + elapsed.min(CHECK_EVERY) } else { Duration::ZERO };
        match self.length {
            length if length > SILENCE_TIMEOUT => Verdict::Dead,
            length if length >= HEARTBEAT_AFTER => Verdict::NeedsHeartbeat,
            _ => Verdict::Alive,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_node_gets_a_heartbeat_after_a_second_and_is_dead_after_five() {
        let (mut silence, start) = (Silence::default(), Instant::now());
        let verdicts = Vec::from_iter((1..=21).map(|step| silence.check(true, start + CHECK_EVERY * step)));
        let first = |wanted| verdicts.iter().position(|verdict| *verdict == wanted);
        assert_eq!((first(Verdict::NeedsHeartbeat), first(Verdict::Dead)), (Some(3), Some(20)));
        assert_eq!(silence.check(false, start + CHECK_EVERY * 22), Verdict::Alive);
    }

    #[test]
    fn a_pause_of_the_proxy_is_not_the_nodes_silence() {
        let (mut silence, start) = (Silence::default(), Instant::now());
        silence.check(true, start);
        assert_eq!(silence.check(true, start + Duration::from_secs(60)), Verdict::Alive);
    }
}

//! Closes the clients that have run out of time, or sit on memory that others need.

use super::SWEEP;
use super::client::Client;
use super::state::{HandshakeStage, Phase};
use super::timers::{SweepState, Timeout, Timers};
use crate::observe::Limit;
use crate::throttle::warn_throttled;
use std::time::Duration;
use tracing::debug;

/// Closes `$client` for going past `$limit`. It is a macro so that each reason is throttled by itself.
macro_rules! evict {
    ($client:expr, $limit:expr, $($why:tt)*) => {{
        let (client, role) = ($client.address(), $client.role());
        $limit.note_refusal();
        warn_throttled!(%client, role, "Closing client {client}: {}", format_args!($($why)*));
        $client.close();
    }};
}

impl Client {
    pub(super) fn apply_timeouts(&self, timers: &Timers) {
        let (settings, budget) = (&self.source().active().settings, self.account().limit());
        let (seconds, unsent) = (settings.limits.handshake_timeout.get(), self.unsent());
        let state = SweepState {
            is_ready: matches!(self.state().stage, HandshakeStage::Ready(_)),
            has_requests_in_flight: self.in_flight() > 0,
            has_unsent_replies: timers.waits_for_socket(),
            is_memory_short: self.account().is_short(),
            handshake_timeout: Duration::from_secs(seconds),
            idle_timeout: settings.idle_timeout,
        };
        let is_in_the_way = state.is_memory_short && self.account().holds_much();
        match timers.advance(SWEEP, state) {
            _ if self.phase() == Phase::Closed => {}
            Some(Timeout::Handshake) => {
                evict!(self, Limit::HandshakeTimeout, "it was not ready within handshake_timeout ({seconds} s)")
            }
            Some(Timeout::PartialRequest) => {
                evict!(self, Limit::BufferedBytes, "its unfinished request holds part of max_buffered_bytes ({budget})")
            }
            _ if timers.is_stuck() && self.is_over_unsent_limit() => {
                let limit = settings.limits.max_unsent_reply_bytes;
                let why = format_args!("more than max_unsent_reply_bytes ({limit})");
                evict!(self, Limit::UnsentReplyBytes, "it has left {unsent} bytes unread, {why}")
            }
            _ if timers.is_stuck() && is_in_the_way => {
                let why = format_args!("and max_buffered_bytes ({budget}) is nearly spent");
                evict!(self, Limit::BufferedBytes, "it has left {unsent} bytes unread, {why}")
            }
            _ if timers.is_stuck() && self.phase() >= Phase::Draining && self.in_flight() == 0 => self.close(),
            // A client that has hung up looks like one that has only ended its input, until it is written to.
            _ if is_in_the_way && self.phase() == Phase::ReadClosed && unsent == 0 => {
                evict!(self, Limit::BufferedBytes, "it has hung up, and holds part of max_buffered_bytes ({budget})")
            }
            Some(Timeout::Idle) if self.phase() < Phase::Draining => {
                let (client, role) = (self.address(), self.role());
                debug!(%client, role, "Closing client {client}: it was idle for longer than the source's timeout");
                self.drain();
            }
            _ => {}
        }
    }

    /// For a client whose compressed requests have grown past its share, while it reads none of their replies.
    #[cold]
    pub(super) fn evict_for_waiting_requests(&self) {
        let budget = self.account().limit();
        evict!(self, Limit::BufferedBytes, "its waiting requests exceed its share of max_buffered_bytes ({budget})");
    }
}

//! The limits on a client that time alone brings about.

use super::client::{Client, Phase, Stage, WATERMARK};
use crate::message::budget;
use crate::observe::Limit;
use crate::throttle::warn_throttled;
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use tracing::debug;

/// How long a client that is being closed gets to read its last replies.
const LAST_READ: Duration = Duration::from_secs(5);
/// While memory is tight, a client may hold this much of an unfinished request for this long.
const HARMLESS_PARTIAL: usize = 4 << 10;
const PARTIAL_PATIENCE: Duration = Duration::from_secs(2);

/// They advance by sweeps, so the data path reads no clock for them.
#[derive(Default)]
pub(super) struct Timers {
    /// With no traffic and no request in flight.
    pub quiet: Cell<Duration>,
    /// In its handshake, or keeping its last replies waiting.
    pub dawdling: Cell<Duration>,
    /// With the same request unfinished.
    pub partial: Cell<Duration>,
}

impl Client {
    /// `elapsed` has passed since the last call.
    pub(super) fn sweep(self: &Rc<Self>, elapsed: Duration) {
        let is_ready = matches!(self.state.borrow().stage, Stage::Ready(_));
        let is_closing = self.phase.get() >= Phase::Draining;
        let Timers { quiet, dawdling, partial } = &self.timers;
        if self.in_flight.get() > 0 {
            quiet.take();
        } else {
            quiet.update(|quiet| quiet + elapsed);
            dawdling.update(|dawdling| if is_closing || !is_ready { dawdling + elapsed } else { dawdling });
        }
        partial.update(|partial| if self.held.get() > HARMLESS_PARTIAL { partial + elapsed } else { Duration::ZERO });

        let (settings, address) = (&self.source.setup().settings, self.address);
        let handshake_timeout = settings.limits.handshake_timeout.get();
        if is_closing {
            if dawdling.get() > LAST_READ {
                self.close();
            }
        } else if !is_ready && dawdling.get() > Duration::from_secs(handshake_timeout) {
            Limit::HandshakeTimeout.note_refusal();
            warn_throttled!(
                "Closing client {address}: it was not ready within handshake_timeout ({handshake_timeout} s)"
            );
            self.close();
        } else if partial.get() > PARTIAL_PATIENCE && self.in_flight.get() == 0 && budget::is_tight() {
            Limit::BufferedBytes.note_refusal();
            let limit = budget::limit();
            warn_throttled!(
                "Closing client {address}: its unfinished request holds part of max_buffered_bytes ({limit})"
            );
            self.close();
        } else if settings.idle_timeout.is_some_and(|timeout| quiet.get() > timeout) {
            debug!("Closing client {address}: it was idle for longer than the source's timeout");
            self.drain();
        }
        if self.out.borrow().unsent() > WATERMARK {
            self.close_if_hoarding();
        }
        // Lets its task give back memory that a stalled request is holding.
        if quiet.get() == 2 * elapsed && self.held.get() > 0 {
            self.signal.wake();
        }
        self.sweep_departure(elapsed);
    }
}

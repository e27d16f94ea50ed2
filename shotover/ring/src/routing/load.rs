//! How busy and how quick a node has lately been, as one worker sees it.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Latency differences below this many seconds are noise. Like the other constants here, the value is a judgement.
const NOISE: f32 = 0.001;
/// A latency that no reply renews halves in this many seconds, so a node that was avoided is tried again.
const HALF_LIFE: f32 = 1.5;
const FRESH_FOR: Duration = Duration::from_millis(250);
/// A node is sluggish once its typical latency has been above this many seconds for `SLUGGISH_AFTER`.
const SLUGGISH: f32 = 0.020;
const SLUGGISH_AFTER: Duration = Duration::from_secs(2);

/// One node's requests in flight and recent latency. Latencies are in seconds.
#[derive(Debug, Default)]
pub struct Load {
    in_flight: Cell<u32>,
    /// The moving average of the latency as of `last_reply`. It fades while no reply comes.
    latency: Cell<f32>,
    /// A moving average of the latency that never fades, so only quick replies make a node stop being sluggish.
    typical: Cell<f32>,
    last_reply: Cell<Option<Instant>>,
    slow_since: Cell<Option<Instant>>,
}

impl Load {
    #[inline]
    pub fn begin(&self) {
        self.in_flight.set(self.in_flight.get() + 1);
    }

    #[inline]
    pub fn end(&self) {
        self.in_flight.set(self.in_flight.get() - 1);
    }

    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.in_flight.get()
    }

    /// Replies that were read together count as one, and the first of them has mostly waited longest.
    #[inline(always)]
    pub fn record(&self, took: Duration, now: Instant) {
        if self.last_reply.get() != Some(now) {
            self.blend_in(took, now);
        }
    }

    fn blend_in(&self, took: Duration, now: Instant) {
        // The cap makes this follow the median more than the mean: one table scan says little of a node.
        let blend = |average: f32| average + (took.as_secs_f32().min(2.0 * average + NOISE) - average) / 4.0;
        self.latency.set(blend(self.latency(now)));
        self.typical.set(blend(self.typical.get()));
        self.last_reply.set(Some(now));
        self.slow_since.set((self.typical.get() > SLUGGISH).then(|| self.slow_since.get().unwrap_or(now)));
    }

    pub fn typical(&self) -> Duration {
        Duration::from_secs_f32(self.typical.get().max(0.0))
    }

    /// Whether this node takes over `factor` times as long as `other`.
    #[inline]
    pub fn is_slower_than(&self, other: &Self, factor: f32, now: Instant) -> bool {
        self.latency.get() > NOISE && self.latency(now) > factor * other.latency(now) + NOISE
    }

    #[inline]
    pub fn is_sluggish(&self, now: Instant) -> bool {
        self.slow_since.get().is_some_and(|since| now.duration_since(since) >= SLUGGISH_AFTER)
    }

    /// Whether the node has replied so lately that its latency is known.
    pub fn is_fresh(&self, now: Instant) -> bool {
        self.stale_for(now).is_none()
    }

    #[inline]
    fn latency(&self, now: Instant) -> f32 {
        let fade = self.stale_for(now).map_or(1.0, |stale| (-stale.as_secs_f32() / HALF_LIFE).exp2());
        self.latency.get() * fade
    }

    #[inline]
    fn stale_for(&self, now: Instant) -> Option<Duration> {
        self.last_reply.get().map_or(Duration::MAX, |last| now.duration_since(last)).checked_sub(FRESH_FOR)
    }
}

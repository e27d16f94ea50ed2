//! Pauses between attempts. The jitter keeps proxies from returning to a node all at once.

use std::time::Duration;

const MIN_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Backoff {
    next: Duration,
    max_pause: Duration,
}

impl Backoff {
    pub const MAX_PAUSE: Duration = Duration::from_secs(2);

    pub fn up_to(max_pause: Duration) -> Self {
        Self { next: MIN_PAUSE, max_pause }
    }

    /// Resets the pause if the success `lasted` long enough. Something that fails again at once keeps backing off.
    pub fn note_success(&mut self, lasted: Duration) {
        if lasted > 5 * Self::MAX_PAUSE {
            self.next = MIN_PAUSE;
        }
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = self.max_pause.min(self.next * 2);
        pause
    }
}

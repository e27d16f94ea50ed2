//! Keeps a fault that repeats from flooding the log.

use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

const QUIET: Duration = Duration::from_secs(10);

pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn admits(&self) -> bool {
        let mut last = self.0.lock();
        // Throttles are global, and simulations that run side by side must not silence each other.
        let admitted = cfg!(test) || last.is_none_or(|last| last.elapsed() >= QUIET);
        if admitted {
            *last = Some(Instant::now());
        }
        admitted
    }
}

/// `warn!`, at most once in ten seconds for each place that calls it, and `debug!` in between.
macro_rules! warn_throttled {
    ($($message:tt)*) => {{
        static THROTTLE: $crate::throttle::Throttle = $crate::throttle::Throttle::new();
        if THROTTLE.admits() { tracing::warn!($($message)*) } else { tracing::debug!($($message)*) }
    }};
}

pub(crate) use warn_throttled;

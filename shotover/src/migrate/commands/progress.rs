//! How a long command cuts its work up, and tells how far it is.

use crate::migrate::rows::Pair;
use crate::report::say;
use std::time::Duration;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

/// How many token ranges one process works on at a time.
pub(super) const TASKS: usize = 8;
pub(super) const REPORT_EVERY: Duration = Duration::from_secs(2);

/// Runs `work`, and meanwhile calls `report` now and then, and says what trouble is being waited out.
pub(super) async fn narrated<T>(pair: &Pair, work: impl Future<Output = T>, mut report: impl AsyncFnMut()) -> T {
    let mut ticks = interval_at(Instant::now() + REPORT_EVERY, REPORT_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let narrating = async {
        loop {
            ticks.tick().await;
            pair.trouble.take().inspect(|trouble| say(format_args!("Trying again: {trouble}")));
            report().await;
        }
    };
    tokio::select! {
        biased;
        outcome = work => outcome,
        never = narrating => never,
    }
}

/// Enough ranges for several processes to share, and none so large that one is left working alone for long.
pub(super) fn range_count(estimated_rows: u64) -> u32 {
    (estimated_rows / 250).clamp(1, 64).max((estimated_rows / 100_000).min(4096)) as u32
}

/// Works out the time left from how much of the work has been done since it was made.
pub(super) struct Forecast {
    began: Instant,
    /// From 0 to 1.
    done_at_first: f64,
}

impl Forecast {
    pub fn new(done: f64) -> Self {
        Self { began: Instant::now(), done_at_first: done }
    }

    pub fn time_left(&self, done: f64) -> String {
        if done <= self.done_at_first {
            return "time left unknown".into();
        }
        match (self.began.elapsed().as_secs_f64() * (1.0 - done) / (done - self.done_at_first)).ceil() as u64 {
            seconds @ ..120 => format!("about {seconds} s left"),
            seconds @ ..7200 => format!("about {} min left", seconds / 60),
            seconds => format!("about {:.1} h left", seconds as f64 / 3600.0),
        }
    }
}

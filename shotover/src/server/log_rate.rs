//! Limits how often each place in the code can warn, whichever crate or transform it is in.

use crate::seam::HashMap;
use parking_lot::Mutex;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::Instant;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

const PERIOD: Duration = Duration::from_secs(10);
const MAX_LINES_PER_PERIOD: u32 = 20;
/// It has a higher rate of its own, and says what it left out.
const SLOW_LOG: &str = "shotover::observe::slow_log";

#[derive(Clone, Default)]
pub(super) struct WarningRate(Arc<Shared>);

#[derive(Default)]
struct Shared {
    period: Mutex<Period>,
    dropped: AtomicUsize,
}

#[derive(Default)]
struct Period {
    began: Option<Instant>,
    /// By the place in the code and the node, since a whole rack can go down at once.
    lines: HashMap<(Identifier, String), u32>,
}

impl WarningRate {
    pub fn dropped_lines(&self) -> usize {
        self.0.dropped.load(Relaxed)
    }
}

impl<S: Subscriber> Layer<S> for WarningRate {
    fn event_enabled(&self, event: &Event, _: Context<S>) -> bool {
        let line = event.metadata();
        if *line.level() > Level::WARN || line.target() == SLOW_LOG {
            return true;
        }
        let mut node = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "node" {
                node = format!("{value:?}");
            }
        });
        let mut period = self.0.period.lock();
        if period.began.is_none_or(|began| began.elapsed() >= PERIOD) {
            *period = Period { began: Some(Instant::now()), lines: HashMap::default() };
        }
        let lines = period.lines.entry((line.callsite(), node)).or_default();
        *lines = lines.saturating_add(1);
        let is_admitted = *lines <= MAX_LINES_PER_PERIOD;
        self.0.dropped.fetch_add((!is_admitted).into(), Relaxed);
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tracing::{info, warn};
    use tracing_subscriber::layer::SubscriberExt;

    #[tokio::test(start_paused = true)]
    async fn each_place_gets_twenty_warnings_in_ten_seconds_for_each_node() {
        let rate = WarningRate::default();
        let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(rate.clone()));
        let repeat = || (0..25).for_each(|_| warn!("again"));
        repeat();
        (0..25).for_each(|node| warn!(node, "is down"));
        (0..25).for_each(|_| info!("no warning"));
        assert_eq!(rate.dropped_lines(), 5);
        tokio::time::sleep(PERIOD).await;
        repeat();
        assert_eq!(rate.dropped_lines(), 10);
    }
}

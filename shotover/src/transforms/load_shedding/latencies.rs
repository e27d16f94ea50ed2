//! Compares latencies from round to round.
//!
//! Each application is compared with itself, so that holding one back does not look like a change in the cluster. Means
//! are geometric, so that a few slow requests, or one slow node, do not speak for all.

use crate::seam::HashMap;
use std::time::Duration;

/// Added to every latency before it is compared, since a queue of a few milliseconds is not worth acting on.
pub(super) const SLACK: Duration = Duration::from_millis(10);
/// Further applications are taken as one.
const MAX_APPLICATIONS: usize = 1024;

#[derive(Default)]
pub(super) struct Latencies(HashMap<u64, Application>);

/// A *level* is the logarithm of a latency plus `SLACK`, in units of `SLACK`. So 0 is no latency at all.
#[derive(Default)]
struct Application {
    round: Sums,
    /// The level with no queue. It only falls, unless a probe measures it anew.
    base: f64,
    /// The level in the last round.
    latest: Option<f64>,
    /// A moving average of the rounds' levels.
    smoothed: f64,
}

#[derive(Default)]
struct Sums {
    count: f64,
    levels: f64,
    seconds: f64,
}

/// One round. Applications count by the time that they spent in flight.
#[derive(Debug, Clone, Copy)]
pub(super) struct Summary {
    pub typical: Duration,
    /// The latency as a multiple of that with no queue.
    pub slowdown: f64,
    /// The latency as a multiple of that in the round before.
    pub change: f64,
}

impl Latencies {
    pub fn record(&mut self, application: u64, latency: Duration) {
        let has_room = self.0.len() < MAX_APPLICATIONS || self.0.contains_key(&application);
        let round = &mut self.0.entry(if has_room { application } else { 0 }).or_default().round;
        round.count += 1.0;
        round.levels += latency.div_duration_f64(SLACK).ln_1p();
        round.seconds += latency.as_secs_f64().max(1e-6);
    }

    /// `None` if nothing was recorded.
    pub fn end_round(&mut self) -> Option<Summary> {
        if self.0.len() >= MAX_APPLICATIONS {
            self.0.retain(|_, application| application.round.count > 0.0);
        }
        let mean = |figure: fn(&Application, f64) -> Option<f64>| {
            let figures = self.0.values().filter_map(|it| Some((figure(it, it.round.level()?)?, it.round.seconds)));
            let (sum, weight) = figures.fold((0.0, 0.0), |(sum, all), (it, weight)| (sum + it * weight, all + weight));
            (weight > 0.0).then(|| sum / weight)
        };
        let (level, slowdown) = (mean(|_, level| Some(level))?, mean(|it, level| Some(level - it.base))?);
        let change = mean(|it, level| Some(level - it.latest?)).unwrap_or(0.0);
        for it in self.0.values_mut() {
            // An application that sent nothing would have fared as the others did.
            let level = std::mem::take(&mut it.round).level().unwrap_or((it.latest.unwrap_or(0.0) + change).max(0.0));
            it.latest = Some(level);
            it.smoothed += (level - it.smoothed) / 8.0;
            it.base = it.base.min(it.smoothed);
        }
        Some(Summary { typical: SLACK.mul_f64(level.exp_m1()), slowdown: slowdown.exp(), change: change.exp() })
    }

    pub fn discard_round(&mut self) {
        self.0.values_mut().for_each(|application| application.round = Sums::default());
    }

    /// Takes the latest latencies as those with no queue.
    pub fn rebase(&mut self) {
        for it in self.0.values_mut() {
            it.base = it.latest.unwrap_or(0.0);
            it.smoothed = it.base;
        }
    }
}

impl Sums {
    fn level(&self) -> Option<f64> {
        (self.count > 0.0).then(|| self.levels / self.count)
    }
}

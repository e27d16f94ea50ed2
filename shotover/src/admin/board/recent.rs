//! Recent counts, and the short histories that the page draws.

use crate::observe::Histogram;
use crate::seam::HashSet;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::hash::Hash;

/// How many points a history keeps, one for each period.
const POINTS: usize = 180;
/// A faded count below this is forgotten. One request takes a minute to fade so far on the page.
pub(super) const TRACE: f64 = 0.000_25;

/// How many periods a rate covers.
const WINDOW: usize = 5;

/// The time since the board last advanced.
#[derive(Clone, Copy)]
pub(super) struct Period {
    pub seconds: f64,
    /// The factor by which earlier sums shrink over this period.
    pub fade: f64,
}

impl Period {
    pub fn new(seconds: f64, half_life: f64) -> Self {
        Self { seconds, fade: (-seconds / half_life).exp2() }
    }
}

/// One figure's values in recent periods, oldest first.
#[derive(Default)]
pub(super) struct History(VecDeque<f32>);

impl History {
    pub fn push(&mut self, point: f64) {
        if self.0.len() == POINTS {
            self.0.pop_front();
        }
        self.0.push_back(point as f32);
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|&point| tidy(point.into())))
    }
}

/// How often something has happened lately.
#[derive(Default, Clone, Copy)]
pub(super) struct Recent {
    /// The faded sum. It ranks steadily, but would take half a minute to give a true rate.
    pub weight: f64,
    /// The counts of the last periods, newest first.
    window: [f64; WINDOW],
}

impl Recent {
    pub fn advance(&mut self, period: Period) {
        self.weight *= period.fade;
        self.window.rotate_right(1);
        self.window[0] = 0.0;
    }

    pub fn add(&mut self, count: f64) {
        self.weight += count;
        self.window[0] += count;
    }

    pub fn latest(&self) -> f64 {
        self.window[0]
    }

    pub fn in_window(&self) -> f64 {
        self.window.iter().sum()
    }

    /// `span` is the window's length in seconds.
    pub fn per_second(&self, span: f64) -> f64 {
        tidy(self.in_window() / span)
    }

    pub fn is_forgotten(&self) -> bool {
        self.weight < TRACE
    }
}

/// The keys that are among the top `count` by any of their measures.
pub(super) fn heaviest<K: Clone + Eq + Hash, const N: usize>(mut all: Vec<(&K, [f64; N])>, count: usize) -> HashSet<K> {
    let mut heaviest = HashSet::default();
    for measure in 0..N {
        all.sort_by(|a, b| b.1[measure].total_cmp(&a.1[measure]));
        heaviest.extend(all.iter().take(count).map(|(key, _)| K::clone(key)));
    }
    heaviest
}

/// A counter's last total, and its recent increases.
#[derive(Default)]
pub(super) struct Counted {
    pub total: u64,
    pub recent: Recent,
}

impl Counted {
    /// Returns what the period added.
    pub fn advance(&mut self, total: u64, period: Period) -> f64 {
        let added = total.saturating_sub(std::mem::replace(&mut self.total, total)) as f64;
        self.recent.advance(period);
        self.recent.add(added);
        added
    }
}

/// A histogram's last total, and the faded sum of its increases.
#[derive(Default)]
pub(super) struct Timed {
    total: Histogram,
    pub recent: Histogram,
}

impl Timed {
    /// Returns what the period added.
    pub fn advance(&mut self, total: Histogram, period: Period) -> Histogram {
        let mut added = total.clone();
        added.add(&std::mem::replace(&mut self.total, total), -1.0);
        self.recent.scale(period.fade);
        self.recent.add(&added, 1.0);
        added
    }
}

/// The requests of the whole proxy, or of one node.
#[derive(Default)]
pub(super) struct Traffic {
    pub latency: Timed,
    requests: Counted,
    errors: Counted,
    /// The histories of requests, errors, p50 and p99, in that order.
    histories: [History; 4],
}

impl Traffic {
    /// Returns how many requests the period added.
    pub fn advance(&mut self, latency: Histogram, errors: u64, period: Period) -> f64 {
        self.requests.advance(latency.count() as u64, period);
        let (added, errors) = (self.latency.advance(latency, period), self.errors.advance(errors, period));
        let [p50, p99] = [0.5, 0.99].map(|it| milliseconds(&added, it).unwrap_or(0.0));
        let points = [added.count() / period.seconds, errors / period.seconds, p50, p99];
        self.histories.iter_mut().zip(points).for_each(|(history, point)| history.push(point));
        added.count()
    }

    pub fn status(&self, span: f64) -> Value {
        let ([requests, errors, p50, p99], recent) = (&self.histories, &self.latency.recent);
        json!({
            "requests_per_second": self.requests.recent.per_second(span),
            "errors_per_second": self.errors.recent.per_second(span),
            "p50_ms": milliseconds(recent, 0.5),
            "p99_ms": milliseconds(recent, 0.99),
            "history": {"requests_per_second": requests, "errors_per_second": errors, "p50_ms": p50, "p99_ms": p99},
        })
    }
}

pub(super) fn quantile(histogram: &Histogram, quantile: f64) -> Option<f64> {
    histogram.quantile(quantile).filter(|_| histogram.count() >= TRACE)
}

pub(super) fn milliseconds(histogram: &Histogram, at: f64) -> Option<f64> {
    quantile(histogram, at).map(|seconds| tidy(seconds * 1000.0))
}

pub(super) fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Rounds to three decimals, since more would only lengthen the JSON.
pub(super) fn tidy(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_true_five_periods_after_a_change() {
        let (mut requests, period) = (Counted::default(), Period::new(1.0, 5.0));
        let mut rate_after = |totals: [u64; WINDOW]| {
            totals.into_iter().for_each(|total| _ = requests.advance(total, period));
            requests.recent.per_second(WINDOW as f64)
        };
        assert_eq!([[0; WINDOW], [100, 200, 300, 400, 500], [500; WINDOW]].map(&mut rate_after), [0.0, 100.0, 0.0]);
    }
}

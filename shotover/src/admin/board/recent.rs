//! Sums that fade, and the short histories that the page draws.

use crate::observe::Histogram;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::collections::VecDeque;

/// How many points a history keeps, one for each period.
const POINTS: usize = 180;
/// A faded count below this is forgotten. One request takes a minute to fade so far on the page.
pub(super) const TRACE: f64 = 0.000_25;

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

/// A counter's last total, and the faded sum of its increases.
#[derive(Default)]
pub(super) struct Counted {
    pub total: u64,
    pub recent: f64,
}

impl Counted {
    /// Returns what the period added.
    pub fn advance(&mut self, total: u64, period: Period) -> f64 {
        let added = total.saturating_sub(std::mem::replace(&mut self.total, total)) as f64;
        self.recent = self.recent * period.fade + added;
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
    errors: Counted,
    /// The histories of requests, errors, p50 and p99, in that order.
    histories: [History; 4],
}

impl Traffic {
    /// Returns how many requests the period added.
    pub fn advance(&mut self, latency: Histogram, errors: u64, period: Period) -> f64 {
        let (added, errors) = (self.latency.advance(latency, period), self.errors.advance(errors, period));
        let [p50, p99] = [0.5, 0.99].map(|it| milliseconds(&added, it).unwrap_or(0.0));
        let points = [added.count() / period.seconds, errors / period.seconds, p50, p99];
        self.histories.iter_mut().zip(points).for_each(|(history, point)| history.push(point));
        added.count()
    }

    pub fn status(&self, span: f64) -> Value {
        let ([requests, errors, p50, p99], recent) = (&self.histories, &self.latency.recent);
        json!({
            "requests_per_second": tidy(recent.count() / span),
            "errors_per_second": tidy(self.errors.recent / span),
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

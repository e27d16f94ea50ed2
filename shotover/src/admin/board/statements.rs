//! The statements that weigh most, by time, requests, errors or bytes.

use super::recent::{History, Period, Recent, TRACE, heaviest, milliseconds, share, tidy};
use crate::observe::Histogram;
use crate::observe::description::{Description, Shape};
use crate::observe::statements::{StatementSamples, Usage};
use crate::seam::{HashMap, HashSet};
use serde_json::{Value, json};
use std::sync::Arc;

/// How many statements are kept, and how many shown, for each of time, requests, errors and bytes.
const MAX_KEPT: usize = 128;
const MAX_SHOWN: usize = 50;

#[derive(Default)]
pub(super) struct Statements {
    listed: HashMap<Shape, Box<Listed>>,
    /// The recent requests of all statements, listed or not.
    all: Histogram,
}

struct Listed {
    description: Arc<Description>,
    recent: Usage,
    /// Requests since the statement was listed. This count does not fade.
    total: f64,
    requests: Recent,
    errors: Recent,
    bytes: Recent,
    rates: History,
}

impl Statements {
    /// Returns how many statements, at least, are not shown.
    pub fn advance(&mut self, samples: &StatementSamples, period: Period) -> usize {
        self.all.scale(period.fade);
        for listed in self.listed.values_mut() {
            listed.recent.fade(period.fade, TRACE);
            [&mut listed.requests, &mut listed.errors, &mut listed.bytes].into_iter().for_each(|it| it.advance(period));
        }
        samples.collect(|statement, usage| {
            self.all.add(&usage.latency, 1.0);
            let Some((shape, description)) = statement else { return };
            let listed = self.listed.entry(shape.clone()).or_insert_with(|| {
                let (recent, total, requests, errors, bytes, rates) = Default::default();
                Box::new(Listed { description: description.clone(), recent, total, requests, errors, bytes, rates })
            });
            listed.recent.add(usage);
            listed.total += usage.latency.count();
            listed.requests.add(usage.latency.count());
            listed.errors.add(usage.errors);
            listed.bytes.add(usage.bytes);
        });
        self.listed.retain(|_, listed| {
            listed.rates.push(listed.requests.latest() / period.seconds);
            !listed.requests.is_forgotten()
        });
        let (left_out, kept) = (self.listed.len() - self.heaviest(MAX_SHOWN).len(), self.heaviest(MAX_KEPT));
        self.listed.retain(|shape, _| kept.contains(shape));
        left_out
    }

    fn heaviest(&self, count: usize) -> HashSet<Shape> {
        let measures = |it: &Usage| [it.latency.seconds, it.latency.count(), it.errors, it.bytes];
        heaviest(self.listed.iter().map(|(shape, listed)| (shape, measures(&listed.recent))).collect(), count)
    }

    /// Lists the heaviest statements, starting with the one that took the most time.
    pub fn status(&self, span: f64) -> Vec<Value> {
        let mut shown = Vec::from_iter(self.heaviest(MAX_SHOWN).iter().map(|shape| &self.listed[shape]));
        shown.sort_by(|a, b| b.recent.latency.seconds.total_cmp(&a.recent.latency.seconds));
        let shown = shown.into_iter().map(|listed| {
            let Usage { latency, last_error, has_more_senders, .. } = &listed.recent;
            let Description { text, keyspace, fingerprint, fingerprints } = &*listed.description;
            json!({
                "fingerprint": fingerprint,
                "fingerprints": fingerprints,
                "text": text,
                "keyspace": keyspace,
                "requests": listed.total as u64,
                "requests_per_second": listed.requests.per_second(span),
                "errors_per_second": listed.errors.per_second(span),
                "last_error": last_error.map(|code| code.name()),
                "bytes_per_second": listed.bytes.per_second(span).round(),
                "share_of_time": tidy(share(latency.seconds, self.all.seconds)),
                "share_of_requests": tidy(share(latency.count(), self.all.count())),
                "p50_ms": milliseconds(latency, 0.5),
                "p99_ms": milliseconds(latency, 0.99),
                "senders": senders(&listed.recent),
                "has_more_senders": has_more_senders,
                "history": {"requests_per_second": listed.rates},
            })
        });
        shown.collect()
    }
}

/// Those for which the statement fails come first.
fn senders(usage: &Usage) -> Vec<Value> {
    let mut senders = Vec::from_iter(&usage.senders);
    senders.sort_by(|a, b| b.rank(a));
    let senders = senders.into_iter().map(|sender| {
        let mut status = json!(*sender.who);
        status["share"] = tidy(share(sender.requests, usage.latency.count())).into();
        status["share_of_errors"] =
            tidy(if sender.is_failing() { share(sender.errors, usage.errors) } else { 0.0 }).into();
        status
    });
    senders.collect()
}

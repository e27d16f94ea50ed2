//! The statements that weigh most, by time, requests, errors or bytes.

use super::recent::{History, Period, TRACE, milliseconds, share, tidy};
use crate::observe::statements::{Description, StatementSamples, Usage};
use crate::seam::{HashMap, HashSet};
use serde_json::{Value, json};
use shotover_cql::text::Fingerprint;
use std::sync::Arc;

/// How many statements are kept for each of time, requests, errors and bytes.
const MAX_KEPT: usize = 128;
const MAX_SHOWN: usize = 20;

#[derive(Default)]
pub(super) struct Statements {
    listed: HashMap<Fingerprint, Box<Listed>>,
    /// The recent usage of all statements, listed or not.
    all: Usage,
}

struct Listed {
    description: Arc<Description>,
    recent: Usage,
    /// Requests since the statement was listed. This count does not fade.
    requests: f64,
    /// What `requests` was at the end of the last period.
    requests_before: f64,
    rates: History,
}

fn measures(usage: &Usage) -> [f64; 4] {
    [usage.latency.seconds, usage.latency.count(), usage.errors, usage.bytes]
}

impl Statements {
    pub fn advance(&mut self, samples: &StatementSamples, period: Period) {
        self.all.scale(period.fade);
        self.listed.values_mut().for_each(|listed| listed.recent.scale(period.fade));
        samples.collect(|statement, usage| {
            self.all.add(usage);
            let Some((fingerprint, description)) = statement else { return };
            let listed = self.listed.entry(fingerprint).or_insert_with(|| {
                let (description, recent, rates) = (description.clone(), Usage::default(), History::default());
                Box::new(Listed { description, recent, requests: 0.0, requests_before: 0.0, rates })
            });
            listed.recent.add(usage);
            listed.requests += usage.latency.count();
        });
        let kept = self.heaviest(MAX_KEPT);
        self.listed.retain(|fingerprint, listed| {
            let added = listed.requests - std::mem::replace(&mut listed.requests_before, listed.requests);
            listed.rates.push(added / period.seconds);
            kept.contains(fingerprint) && listed.recent.latency.count() >= TRACE
        });
    }

    /// The statements that are among the top `count` by any measure.
    fn heaviest(&self, count: usize) -> HashSet<Fingerprint> {
        let mut all: Vec<_> = self.listed.iter().map(|(it, listed)| (*it, measures(&listed.recent))).collect();
        let mut heaviest = HashSet::default();
        for measure in 0..4 {
            all.sort_by(|a, b| b.1[measure].total_cmp(&a.1[measure]));
            heaviest.extend(all.iter().take(count).map(|(fingerprint, _)| *fingerprint));
        }
        heaviest
    }

    /// Lists the heaviest statements, starting with the one that took the most time.
    pub fn status(&self, span: f64) -> Vec<Value> {
        let mut shown: Vec<_> = self.heaviest(MAX_SHOWN).into_iter().map(|it| (it, &self.listed[&it])).collect();
        shown.sort_by(|a, b| b.1.recent.latency.seconds.total_cmp(&a.1.recent.latency.seconds));
        let shown = shown.into_iter().map(|(fingerprint, listed)| {
            let Usage { latency, errors, last_error, bytes, .. } = &listed.recent;
            json!({
                "fingerprint": fingerprint.to_string(),
                "text": listed.description.text,
                "keyspace": listed.description.keyspace,
                "requests": listed.requests as u64,
                "requests_per_second": tidy(latency.count() / span),
                "errors_per_second": tidy(errors / span),
                "last_error": last_error.map(|code| code.name()),
                "bytes_per_second": (bytes / span).round(),
                "share_of_time": tidy(share(latency.seconds, self.all.latency.seconds)),
                "share_of_requests": tidy(share(latency.count(), self.all.latency.count())),
                "p50_ms": milliseconds(latency, 0.5),
                "p99_ms": milliseconds(latency, 0.99),
                "senders": senders(&listed.recent),
                "history": {"requests_per_second": listed.rates},
            })
        });
        shown.collect()
    }
}

fn senders(usage: &Usage) -> Vec<Value> {
    let mut senders: Vec<_> = usage.senders.iter().filter(|(_, requests)| *requests >= TRACE).collect();
    senders.sort_by(|a, b| b.1.total_cmp(&a.1));
    let senders = senders.into_iter().map(|(who, requests)| {
        let mut sender = json!(**who);
        sender["share"] = tidy(share(*requests, usage.latency.count())).into();
        sender
    });
    senders.collect()
}

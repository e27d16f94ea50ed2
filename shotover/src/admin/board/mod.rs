//! What has happened lately: the figures behind the status page and the summaries' quantiles.
//!
//! Once a second the board takes what the workers have noted. It keeps no window of past seconds, but
//! lets every sum fade, so each figure needs one number and whatever stops happening drops off by itself.

mod clients;
mod nodes;
mod partitions;
mod recent;
mod statements;
mod transforms;

use super::overview::Overview;
use crate::observe::registry::{COUNTERS, TIMINGS};
use crate::observe::{Histogram, SinkMeter};
use crate::seam::HashMap;
use crate::transforms::QueryRules;
use recent::{Counted, Period, Timed, Traffic};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

pub(super) const PERIOD: Duration = Duration::from_secs(1);
pub(super) const CHAIN_LATENCY: &str = "shotover_chain_latency_seconds";
/// Half-lives in seconds. The page should follow an incident closely; a summary must last from one scrape to the next.
const PAGE_HALF_LIFE: f64 = 5.0;
const SUMMARY_HALF_LIFE: f64 = 20.0;

pub(super) struct Board {
    overview: Arc<Overview>,
    started: Instant,
    advanced: Instant,
    /// The seconds so far, faded like every sum. A sum divided by this is a rate.
    span: f64,
    traffic: Traffic,
    retries: Counted,
    nodes: nodes::Nodes,
    clients: clients::Clients,
    statements: statements::Statements,
    partitions: partitions::Partitions,
    transforms: transforms::TransformTables,
    /// The matches of QueryRules, by rule name and outcome.
    rules: BTreeMap<[String; 2], Counted>,
    summaries: HashMap<String, Timed>,
}

impl Board {
    pub fn new(overview: Arc<Overview>, now: Instant) -> Self {
        Self {
            overview,
            started: now,
            advanced: now,
            span: 0.0,
            traffic: Traffic::default(),
            retries: Counted::default(),
            nodes: nodes::Nodes::default(),
            clients: clients::Clients::default(),
            statements: statements::Statements::default(),
            partitions: partitions::Partitions::default(),
            transforms: transforms::TransformTables::default(),
            rules: BTreeMap::new(),
            summaries: HashMap::default(),
        }
    }

    pub fn advance(&mut self, now: Instant) {
        let seconds = now.duration_since(std::mem::replace(&mut self.advanced, now)).as_secs_f64();
        let period = Period::new(seconds, PAGE_HALF_LIFE);
        self.span = self.span * period.fade + seconds;
        let samples = &self.overview.services.meters.samples;
        samples.sampler.begin_period();
        self.statements.advance(&samples.statements, period);
        self.partitions.advance(&samples.partitions, period);
        self.clients.advance(&samples.clients, period);
        self.nodes.advance(&self.overview, period);
        self.transforms.advance(&self.overview.in_force().tables, period);
        self.advance_totals(period, Period::new(seconds, SUMMARY_HALF_LIFE));
    }

    fn advance_totals(&mut self, period: Period, summary_period: Period) {
        let mut summarize = |name: &str, labels: &[(&str, &str)], total: Histogram| {
            self.summaries.entry(series_key(name, labels)).or_default().advance(total, summary_period);
        };
        TIMINGS.each(|name, _, labels, timing| summarize(name, labels, timing.get()));
        let (mut latency, mut errors) = (Histogram::default(), 0);
        for source in self.overview.services.meters.sources() {
            let own = source.latency();
            latency.add(&own, 1.0);
            errors += source.errors().map(|(_, count)| count).sum::<u64>();
            summarize(CHAIN_LATENCY, &[("chain", &source.name)], own);
        }
        self.traffic.advance(latency, errors, period);
        self.retries.advance(COUNTERS.named(SinkMeter::RETRIES).values().map(|it| it.get()).sum(), period);
        for (labels, counter) in COUNTERS.named(QueryRules::MATCHES) {
            let label = |wanted| labels.iter().find(|(name, _)| name == wanted).map(|it| it.1.clone());
            let key = ["rule", "outcome"].map(|name| label(name).unwrap_or_default());
            self.rules.entry(key).or_default().advance(counter.get(), period);
        }
    }

    /// Whether any node answered a client's request in the last period.
    pub fn nodes_are_answering(&self) -> bool {
        self.nodes.are_answering
    }

    pub fn quantiles(&self, name: &str, labels: &[(&str, &str)]) -> impl Fn(f64) -> Option<f64> + use<'_> {
        let timed = self.summaries.get(&series_key(name, labels));
        move |quantile| recent::quantile(&timed?.recent, quantile)
    }

    /// The body of `/status.json`.
    pub fn status(&self) -> Value {
        let span = self.span.max(f64::EPSILON);
        let mut totals = self.traffic.status(span);
        totals["retries_per_second"] = recent::tidy(self.retries.recent / span).into();
        let sources = self.overview.services.meters.sources();
        totals["connections"] = sources.iter().map(|source| source.connections.get()).sum::<i64>().into();
        let rules = self.rules.iter().filter(|(_, counted)| counted.total > 0).map(|([rule, outcome], counted)| {
            json!({
                "rule": rule,
                "outcome": outcome,
                "requests": counted.total,
                "requests_per_second": recent::tidy(counted.recent / span),
            })
        });
        let in_force = self.overview.in_force();
        let migrations = in_force.tees.iter().filter_map(|tee| {
            let mut status = tee.mirror.status.lock().clone()?;
            status["tee"] = tee.mirror.label.clone().into();
            Some(status)
        });
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "uptime_seconds": self.started.elapsed().as_secs(),
            "is_draining": self.overview.is_draining(),
            "totals": totals,
            "clusters": self.nodes.status(&self.overview, span),
            "clients": self.clients.status(span),
            "statements": self.statements.status(span),
            "partitions": self.partitions.status(&self.overview, span),
            "migrations": migrations.collect::<Vec<_>>(),
            "rules": rules.collect::<Vec<_>>(),
            "transforms": self.transforms.status(span),
        })
    }
}

fn series_key(name: &str, labels: &[(&str, &str)]) -> String {
    format!("{name}{labels:?}")
}

//! What has happened lately: the figures behind the status page and the summaries' quantiles.
//!
//! Once a second the board takes what the workers have noted. Rates cover the last few seconds. Every other
//! sum fades, so that it needs one number, and whatever stops happening drops off by itself.

mod clients;
mod configuration;
mod errors;
mod nodes;
mod partitions;
mod recent;
mod statements;
mod transforms;

use super::overview::Overview;
use crate::observe::registry::{COUNTERS, TIMINGS};
use crate::observe::{Histogram, SinkMeter};
use crate::seam::HashMap;
use recent::{Counted, Period, Recent, Timed, Traffic};
use serde::Serialize;
use serde_json::{Value, json};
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
    /// The lengths of the periods.
    seconds: Recent,
    traffic: Traffic,
    retries: Counted,
    nodes: nodes::Nodes,
    clients: clients::Clients,
    statements: statements::Statements,
    partitions: partitions::Partitions,
    transforms: transforms::TransformTables,
    rules: configuration::Rules,
    errors: errors::RecentErrors,
    left_out: LeftOut,
    summaries: HashMap<String, Timed>,
}

/// How many rows each list lacks. For errors it is how many errors.
#[derive(Default, Serialize)]
struct LeftOut {
    statements: usize,
    partitions: usize,
    clients: usize,
    errors: u64,
}

impl Board {
    pub fn new(overview: Arc<Overview>, now: Instant) -> Self {
        Self {
            overview,
            started: now,
            advanced: now,
            seconds: Recent::default(),
            traffic: Traffic::default(),
            retries: Counted::default(),
            nodes: nodes::Nodes::default(),
            clients: clients::Clients::default(),
            statements: statements::Statements::default(),
            partitions: partitions::Partitions::default(),
            transforms: transforms::TransformTables::default(),
            rules: configuration::Rules::default(),
            errors: errors::RecentErrors::default(),
            left_out: LeftOut::default(),
            summaries: HashMap::default(),
        }
    }

    pub fn advance(&mut self, now: Instant) {
        let seconds = now.duration_since(std::mem::replace(&mut self.advanced, now)).as_secs_f64();
        let period = Period::new(seconds, PAGE_HALF_LIFE);
        self.seconds.advance(period);
        self.seconds.add(seconds);
        let samples = &self.overview.services.meters.samples;
        self.left_out = LeftOut {
            statements: self.statements.advance(&samples.statements, period),
            partitions: self.partitions.advance(&samples.partitions, period),
            clients: self.clients.advance(&samples.clients, period),
            errors: self.errors.advance(&samples.errors, now),
        };
        samples.in_flight.forget_answered(now);
        self.rules.advance(&self.overview.in_force().rules, period);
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
        let span = self.seconds.in_window().max(f64::EPSILON);
        let mut totals = self.traffic.status(span);
        totals["retries_per_second"] = self.retries.recent.per_second(span).into();
        let sources = self.overview.services.meters.sources();
        totals["connections"] = sources.iter().map(|source| source.connections.get()).sum::<i64>().into();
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
            "rules": self.rules.status(span),
            "errors": self.errors.status(),
            "in_flight": self.overview.services.meters.samples.in_flight.oldest_first(Instant::now()),
            "left_out": self.left_out,
            "configuration": configuration::status(&self.overview),
            "transforms": self.transforms.status(span),
        })
    }
}

fn series_key(name: &str, labels: &[(&str, &str)]) -> String {
    format!("{name}{labels:?}")
}

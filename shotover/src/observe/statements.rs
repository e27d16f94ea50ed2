//! What the sampled requests of one period add up to, by statement.

use super::Histogram;
use super::clients::ClientLabel;
use super::description::{Description, Shape};
use super::notes::Notes;
use crate::message::{CheckedRequest, StatementRef};
use crate::seam::HashMap;
use shotover_cql::protocol::error::ErrorCode;
use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

/// How many statements a thread lists in one period. Further ones count as unlisted, except that a notable request
/// replaces the statement that has taken the least time.
const MAX_STATEMENTS: usize = 256;
const MAX_SENDERS: usize = 128;

pub(super) struct Sample<'a> {
    pub who: &'a Arc<ClientLabel>,
    pub took: Duration,
    pub bytes: usize,
    pub error: Option<ErrorCode>,
    /// How many requests the sample stands for.
    pub weight: u64,
    pub is_notable: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Usage {
    pub latency: Histogram,
    pub errors: f64,
    pub last_error: Option<ErrorCode>,
    /// The bytes of requests and replies together.
    pub bytes: f64,
    /// The clients for which the statement fails most, and then those that send it most.
    pub senders: Vec<Sender>,
    /// Whether there was no room for some of the period's senders.
    pub has_more_senders: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Sender {
    pub who: Arc<ClientLabel>,
    pub requests: f64,
    pub errors: f64,
}

impl Sender {
    /// One error fades below this in about twenty seconds.
    const FAILING: f64 = 0.05;

    pub fn is_failing(&self) -> bool {
        self.errors >= Self::FAILING
    }

    pub fn rank(&self, other: &Self) -> Ordering {
        let errors = |it: &Self| if it.is_failing() { it.errors } else { 0.0 };
        errors(self).total_cmp(&errors(other)).then(self.requests.total_cmp(&other.requests))
    }
}

impl Usage {
    fn record(&mut self, sample: &Sample) {
        let weight = sample.weight as f64;
        self.latency.record(sample.took, weight);
        let errors = sample.error.map_or(0.0, |_| weight);
        self.errors += errors;
        self.last_error = sample.error.or(self.last_error);
        self.bytes += sample.bytes as f64 * weight;
        self.credit(sample.who, weight, errors);
    }

    pub fn add(&mut self, other: &Self) {
        self.latency.add(&other.latency, 1.0);
        self.errors += other.errors;
        self.last_error = other.last_error.or(self.last_error);
        self.bytes += other.bytes;
        self.has_more_senders |= other.has_more_senders;
        other.senders.iter().for_each(|it| self.credit(&it.who, it.requests, it.errors));
    }

    /// Begins a new period, and forgets the senders that have faded to less than `trace`.
    pub fn fade(&mut self, factor: f64, trace: f64) {
        self.latency.scale(factor);
        self.errors *= factor;
        self.bytes *= factor;
        self.senders.iter_mut().for_each(|it| (it.requests, it.errors) = (it.requests * factor, it.errors * factor));
        self.senders.retain(|it| it.requests.max(it.errors) >= trace);
        self.has_more_senders = false;
    }

    fn credit(&mut self, who: &Arc<ClientLabel>, requests: f64, errors: f64) {
        let newcomer = || Sender { who: who.clone(), requests, errors };
        if let Some(known) = self.senders.iter_mut().find(|known| known.who == *who) {
            (known.requests, known.errors) = (known.requests + requests, known.errors + errors);
        } else if self.senders.len() < MAX_SENDERS {
            self.senders.push(newcomer());
        } else if let Some(least) = self.senders.iter_mut().min_by(|a, b| a.rank(b)) {
            self.has_more_senders = true;
            // New senders wear the smallest count down, so a frequent sender gets in however late it comes.
            match newcomer() {
                newcomer if newcomer.rank(least).is_gt() => *least = newcomer,
                _ => least.requests = (least.requests - requests).max(0.0),
            }
        }
    }

    /// Keeps the storage, so that the next period allocates nothing.
    fn clear(&mut self) {
        self.senders.clear();
        *self = Self { senders: std::mem::take(&mut self.senders), ..Self::default() };
    }
}

#[derive(Default)]
struct Period {
    listed: HashMap<Shape, Box<(Arc<Description>, Usage)>>,
    unlisted: Usage,
}

#[derive(Default)]
pub(crate) struct StatementSamples(Notes<Period>);

/// A number that is cheap to get, and mostly differs between statements.
#[inline]
pub(super) fn likeness(statement: StatementRef) -> usize {
    statement.prepared().map_or_else(|| statement.text().len(), |prepared| Arc::as_ptr(prepared).addr())
}

impl StatementSamples {
    pub(super) fn record(&self, shape: Shape, request: &CheckedRequest, sample: &Sample) {
        let Period { listed, unlisted } = &mut *self.0.own();
        if listed.len() >= MAX_STATEMENTS && !listed.contains_key(&shape) {
            if !sample.is_notable {
                return unlisted.record(sample);
            }
            let cheapest = listed.iter().min_by(|(_, a), (_, b)| a.1.latency.seconds.total_cmp(&b.1.latency.seconds));
            if let Some(cheapest) = cheapest.map(|(shape, _)| shape.clone()).and_then(|it| listed.remove(&it)) {
                unlisted.add(&cheapest.1);
            }
        }
        let entry =
            listed.entry(shape).or_insert_with(|| Box::new((Description::of(request).into(), Usage::default())));
        entry.1.record(sample);
    }

    pub(super) fn hand_over(&self) {
        self.0.hand_over();
    }

    /// Passes `take` what has been handed over. Requests of no listed statement come with `None`.
    pub fn collect(&self, mut take: impl FnMut(Option<(&Shape, &Arc<Description>)>, &Usage)) {
        self.0.collect(|Period { listed, unlisted }| {
            take(None, unlisted);
            unlisted.clear();
            let was_crowded = listed.len() >= MAX_STATEMENTS;
            listed.retain(|shape, entry| {
                let (description, usage) = &mut **entry;
                let was_used = !usage.senders.is_empty();
                if was_used {
                    take(Some((shape, description)), usage);
                    usage.clear();
                }
                was_used && !was_crowded
            });
        });
    }
}

//! What the sampled requests of one period add up to, by fingerprint.

use super::Histogram;
use super::clients::ClientLabel;
use super::tally::PerThread;
use crate::message::StatementRef;
use crate::seam::HashMap;
use parking_lot::Mutex;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::text::{Fingerprint, without_values};
use std::sync::Arc;
use std::time::Duration;

/// How many statements a thread lists in one period. Further ones count as unlisted, except that a notable request
/// replaces the statement that has taken the least time.
const MAX_STATEMENTS: usize = 256;
const MAX_SENDERS: usize = 8;

pub(super) struct Sample<'a> {
    pub who: &'a Arc<ClientLabel>,
    pub took: Duration,
    pub bytes: usize,
    pub error: Option<ErrorCode>,
    /// How many requests the sample stands for.
    pub weight: u64,
    pub is_notable: bool,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct Description {
    pub text: String,
    pub keyspace: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Usage {
    pub latency: Histogram,
    pub errors: f64,
    pub last_error: Option<ErrorCode>,
    /// The bytes of requests and replies together.
    pub bytes: f64,
    /// The clients that send the statement most, each with its count of requests.
    pub senders: Vec<(Arc<ClientLabel>, f64)>,
}

impl Usage {
    fn record(&mut self, sample: &Sample) {
        let weight = sample.weight as f64;
        self.latency.record(sample.took, weight);
        self.errors += sample.error.map_or(0.0, |_| weight);
        self.last_error = sample.error.or(self.last_error);
        self.bytes += sample.bytes as f64 * weight;
        self.credit(sample.who, weight);
    }

    pub fn add(&mut self, other: &Self) {
        self.latency.add(&other.latency, 1.0);
        self.errors += other.errors;
        self.last_error = other.last_error.or(self.last_error);
        self.bytes += other.bytes;
        other.senders.iter().for_each(|(who, requests)| self.credit(who, *requests));
    }

    pub fn scale(&mut self, factor: f64) {
        self.latency.scale(factor);
        self.errors *= factor;
        self.bytes *= factor;
        self.senders.iter_mut().for_each(|(_, requests)| *requests *= factor);
    }

    fn credit(&mut self, who: &Arc<ClientLabel>, requests: f64) {
        if let Some((_, known)) = self.senders.iter_mut().find(|(known, _)| known == who) {
            *known += requests;
        } else if self.senders.len() < MAX_SENDERS {
            self.senders.push((who.clone(), requests));
        } else if let Some(least) = self.senders.iter_mut().min_by(|a, b| a.1.total_cmp(&b.1)) {
            // New senders wear the smallest count down, so a frequent sender gets in however late it comes.
            *least = if requests > least.1 { (who.clone(), requests) } else { (least.0.clone(), least.1 - requests) };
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
    listed: HashMap<Fingerprint, Box<(Arc<Description>, Usage)>>,
    unlisted: Usage,
}

/// Each thread's samples. A thread's lock is contended only by `collect`, once in each period.
#[derive(Default)]
pub(crate) struct StatementSamples(PerThread<Mutex<Period>>);

/// A number that is cheap to get, and mostly differs between statements.
#[inline]
pub(super) fn likeness(statement: StatementRef) -> usize {
    statement.prepared().map_or_else(|| statement.text().len(), |prepared| Arc::as_ptr(prepared).addr())
}

pub(super) fn describe(statement: StatementRef) -> Description {
    let keyspace = statement.keyspace().map(|name| super::shortened(&name, 256).into());
    Description { text: without_values(statement.text(), statement.kind()), keyspace }
}

impl StatementSamples {
    pub(super) fn record(&self, statement: StatementRef, sample: &Sample) {
        let fingerprint = statement.fingerprint();
        let Period { listed, unlisted } = &mut *self.0.own().lock();
        if listed.len() >= MAX_STATEMENTS && !listed.contains_key(&fingerprint) {
            if !sample.is_notable {
                return unlisted.record(sample);
            }
            let costs = listed.iter().map(|(fingerprint, entry)| (*fingerprint, entry.1.latency.seconds));
            if let Some(cheapest) = costs.min_by(|a, b| a.1.total_cmp(&b.1)).and_then(|(it, _)| listed.remove(&it)) {
                unlisted.add(&cheapest.1);
            }
        }
        let entry =
            listed.entry(fingerprint).or_insert_with(|| Box::new((describe(statement).into(), Usage::default())));
        entry.1.record(sample);
    }

    /// Passes `take` what was sampled since the last call. Requests of no listed statement come with `None`.
    pub fn collect(&self, mut take: impl FnMut(Option<(Fingerprint, &Arc<Description>)>, &Usage)) {
        for period in self.0.iter() {
            let Period { listed, unlisted } = &mut *period.lock();
            take(None, unlisted);
            unlisted.clear();
            let was_crowded = listed.len() >= MAX_STATEMENTS;
            listed.retain(|fingerprint, entry| {
                let (description, usage) = &mut **entry;
                let was_used = !usage.senders.is_empty();
                if was_used {
                    take(Some((*fingerprint, description)), usage);
                    usage.clear();
                }
                was_used && !was_crowded
            });
        }
    }
}

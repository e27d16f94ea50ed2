//! What is in force: the chains, and the rules with their matches.

use super::recent::{Counted, Period};
use crate::admin::overview::Overview;
use crate::transforms::RuleListing;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The matches of the rules in force, by name and outcome.
#[derive(Default)]
pub(super) struct Rules(BTreeMap<(String, &'static str), (Arc<RuleListing>, Counted)>);

impl Rules {
    pub fn advance(&mut self, in_force: &[Arc<RuleListing>], period: Period) {
        let mut earlier = std::mem::take(&mut self.0);
        for rule in in_force {
            for (outcome, counter) in &rule.outcomes {
                let key = (rule.name.clone(), *outcome);
                self.0.entry(key).or_insert_with_key(|key| {
                    // A rule that comes back goes on from its old count, which is no new traffic.
                    let fresh = || Counted { total: counter.get(), ..Counted::default() };
                    let mut counted = earlier.remove(key).map_or_else(fresh, |(_, counted)| counted);
                    counted.advance(counter.get(), period);
                    (rule.clone(), counted)
                });
            }
        }
    }

    pub fn status(&self, span: f64) -> Vec<Value> {
        let rows = self.0.iter().map(|((name, outcome), (rule, counted))| {
            json!({
                "rule": name,
                "outcome": outcome,
                "has_expired": rule.has_expired(),
                "requests": counted.total,
                "requests_per_second": counted.recent.per_second(span),
            })
        });
        rows.collect()
    }
}

pub(super) fn status(overview: &Overview) -> Value {
    let in_force = overview.in_force();
    let mut chains = BTreeMap::<_, Vec<_>>::new();
    in_force.entries.iter().for_each(|(chain, kind)| chains.entry(chain).or_default().push(kind));
    let failure =
        overview.reload_failure().map(|(at, cause)| json!({"seconds_ago": at.elapsed().as_secs(), "cause": cause}));
    json!({
        "seconds_in_force": in_force.since.map(|since| since.elapsed().as_secs()),
        "reload_failure": failure,
        "chains": Vec::from_iter(chains.iter().map(|(name, transforms)| json!({"name": name, "transforms": transforms}))),
    })
}

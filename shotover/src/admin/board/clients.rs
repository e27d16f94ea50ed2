//! Who is connected, and how busy each is.

use super::recent::{Period, Recent, heaviest};
use crate::observe::clients::{ClientGroups, ClientLabel};
use crate::seam::HashMap;
use serde_json::{Value, json};
use std::sync::Arc;

/// How many clients are kept for each of requests, errors and connections.
const MAX_KEPT: usize = 500;

#[derive(Default)]
pub(super) struct Clients(HashMap<Arc<ClientLabel>, Client>);

#[derive(Default)]
struct Client {
    connections: usize,
    requests: Recent,
    errors: Recent,
}

impl Clients {
    /// Returns how many clients there was no room for.
    pub fn advance(&mut self, groups: &ClientGroups, period: Period) -> usize {
        for client in self.0.values_mut() {
            client.connections = 0;
            client.requests.advance(period);
            client.errors.advance(period);
        }
        groups.collect(|who, activity| {
            let client = self.0.entry(who.clone()).or_default();
            client.connections += activity.connections;
            client.requests.add(activity.requests as f64);
            client.errors.add(activity.errors as f64);
        });
        self.0.retain(|_, client| client.connections > 0 || !client.requests.is_forgotten());
        let all = self.0.iter().map(|(who, it)| (who, [it.requests.weight, it.errors.weight, it.connections as f64]));
        let kept = heaviest(all.collect(), MAX_KEPT);
        self.0.extract_if(|who, _| !kept.contains(who)).count()
    }

    pub fn status(&self, span: f64) -> Vec<Value> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by(|a, b| b.1.requests.weight.total_cmp(&a.1.requests.weight).then_with(|| a.0.cmp(b.0)));
        let shown = all.into_iter().map(|(who, client)| {
            let mut status = json!(**who);
            status["connections"] = client.connections.into();
            status["requests_per_second"] = client.requests.per_second(span).into();
            status["errors_per_second"] = client.errors.per_second(span).into();
            status
        });
        shown.collect()
    }
}

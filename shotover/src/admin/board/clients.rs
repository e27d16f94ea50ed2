//! Who is connected, and how busy each is.

use super::recent::{Period, TRACE, tidy};
use crate::observe::clients::{ClientGroups, ClientLabel};
use crate::seam::HashMap;
use serde_json::{Value, json};
use std::sync::Arc;

/// How many of the busiest clients are tracked. The page lists only `MAX_SHOWN` of them.
const MAX_KEPT: usize = 2000;
const MAX_SHOWN: usize = 200;

#[derive(Default)]
pub(super) struct Clients(HashMap<Arc<ClientLabel>, Client>);

#[derive(Default)]
struct Client {
    connections: usize,
    requests: f64,
    errors: f64,
}

impl Clients {
    pub fn advance(&mut self, groups: &ClientGroups, period: Period) {
        for client in self.0.values_mut() {
            *client =
                Client { connections: 0, requests: client.requests * period.fade, errors: client.errors * period.fade };
        }
        groups.collect(|who, activity| {
            let client = self.0.entry(who.clone()).or_default();
            client.connections += activity.connections;
            client.requests += activity.requests as f64;
            client.errors += activity.errors as f64;
        });
        self.0.retain(|_, client| client.connections > 0 || client.requests >= TRACE);
        if self.0.len() > MAX_KEPT {
            let mut all: Vec<_> = self.0.drain().collect();
            all.select_nth_unstable_by(MAX_KEPT, |a, b| b.1.requests.total_cmp(&a.1.requests));
            self.0.extend(all.into_iter().take(MAX_KEPT));
        }
    }

    pub fn status(&self, span: f64) -> Vec<Value> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by(|a, b| b.1.requests.total_cmp(&a.1.requests).then_with(|| a.0.cmp(b.0)));
        let shown = all.into_iter().take(MAX_SHOWN).map(|(who, client)| {
            let mut status = json!(**who);
            status["connections"] = client.connections.into();
            status["requests_per_second"] = tidy(client.requests / span).into();
            status["errors_per_second"] = tidy(client.errors / span).into();
            status
        });
        shown.collect()
    }
}

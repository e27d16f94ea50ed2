//! The requests that have waited longest for a node.
//!
//! A request is not registered as it passes, which would cost every one something. Instead each connection shows those
//! that it holds to this module, a few times a second.

use super::description::Description;
use super::shortened;
use super::tally::PerThread;
use crate::message::{CheckedRequest, Login};
use crate::net::Address;
use parking_lot::Mutex;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::Instant;

const LISTED_AFTER: Duration = Duration::from_millis(250);
/// A request that its connection has not shown for this long has been answered.
const ANSWERED_AFTER: Duration = Duration::from_millis(600);
/// How many of the oldest each thread lists.
const MAX_LISTED: usize = 100;

#[derive(Clone, Serialize)]
pub(crate) struct Waiting {
    #[serde(flatten)]
    statement: Description,
    address: IpAddr,
    role: Option<String>,
    application: Option<String>,
    /// Several if the request was retried, hedged or mirrored.
    nodes: BTreeSet<String>,
    pub age_ms: u64,
}

/// By arrival, client and stream, each with when it was last shown.
type Listed = BTreeMap<(Instant, usize, i16), (Instant, Waiting)>;

#[derive(Default)]
pub(crate) struct InFlight(PerThread<Mutex<Listed>>);

impl InFlight {
    #[inline]
    pub fn note(&self, request: &CheckedRequest, node: &Address, now: Instant) {
        if now.duration_since(request.received()) >= LISTED_AFTER {
            self.list(request, node, now);
        }
    }

    #[cold]
    fn list(&self, request: &CheckedRequest, node: &Address, now: Instant) {
        let session = request.session();
        let Some(client) = session.client() else { return };
        let Some(address) = client.address() else { return };
        let key = (request.received(), Rc::as_ptr(&client).addr(), request.header().stream);
        let requests = &mut self.0.own().lock();
        if requests.len() == MAX_LISTED && !requests.contains_key(&key) {
            if requests.last_key_value().is_some_and(|(youngest, _)| *youngest < key) {
                return;
            }
            requests.pop_last();
        }
        let first = || Waiting {
            statement: Description::of(request),
            address: address.ip().to_canonical(),
            role: session.identity.login().and_then(Login::role).map(|role| shortened(role, 96).into()),
            application: session.application.as_deref().map(Into::into),
            nodes: BTreeSet::new(),
            age_ms: 0,
        };
        let (shown_at, waiting) = requests.entry(key).or_insert_with(|| (now, first()));
        (*shown_at, waiting.age_ms) = (now, now.duration_since(request.received()).as_millis() as u64);
        waiting.nodes.insert(node.to_string());
    }

    pub fn forget_answered(&self, now: Instant) {
        self.0.iter().for_each(|listed| listed.lock().retain(|_, (at, _)| now.duration_since(*at) < ANSWERED_AFTER));
    }

    pub fn oldest_first(&self, now: Instant) -> Vec<Waiting> {
        self.forget_answered(now);
        let mut all = Vec::new();
        self.0.iter().for_each(|listed| all.extend(listed.lock().values().map(|(_, waiting)| waiting.clone())));
        all.sort_by_key(|waiting| std::cmp::Reverse(waiting.age_ms));
        all
    }
}

//! The end of a chain, which takes requests and sends notices to clients.

use super::{Call, Login, LoginAttempt, Part};
use crate::prepared::ClusterId;
use futures_util::future::LocalBoxFuture;
use shotover_cql::protocol::event::Event;
use shotover_cql::protocol::handshake::Greeting;
use shotover_cql::protocol::presence::Introduction;
use shotover_cql::protocol::reply::Reply;
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::broadcast;
use tokio::time::Instant;

/// The end of a chain, on one worker. A whole chain is a `Sink` too.
pub(crate) trait Sink {
    /// Takes on the duty to answer `call`. It must not wait, and may answer at once.
    fn submit(&self, call: Call, now: Instant);

    /// The cluster's side of a new client's handshake, or why that is not known yet.
    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, Undiscovered>>;

    /// Checks a client's login, and answers with AUTH_SUCCESS, AUTH_CHALLENGE or an error.
    fn check_login(&self, login: Login) -> LocalBoxFuture<'static, Reply<'static>>;

    /// Hears the verdict on a login before its client does, and may return an error to take its place.
    fn review_login(&self, _attempt: LoginAttempt) -> Option<Reply<'static>> {
        None
    }

    fn notices(&self) -> broadcast::Receiver<Notice>;

    /// `None` if the sink has read its cluster's schema, or never will. Else it is ready when that is done or has failed.
    fn discovery(&self, _asker: Option<&Login>) -> Option<LocalBoxFuture<'_, ()>> {
        None
    }

    /// The token of the one partition that `part` names, if the sink knows its table.
    fn token(&self, _part: &Part) -> Option<i64> {
        None
    }

    /// What to tell a sibling that has found this proxy through DNS.
    fn introduction(&self) -> Option<Introduction> {
        None
    }

    /// `None` while the sink has a node to send requests to, or needs none.
    fn outage(&self) -> Option<Outage> {
        None
    }
}

/// No node is left to send requests to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("The proxy has no node left in its data center")]
pub(crate) struct Outage {
    /// Whether another proxy, in any data center, still has nodes.
    pub has_serving_sibling: bool,
}

/// The cluster has not been discovered, for the reason given if an attempt has failed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("The proxy cannot use the cluster: {}", self.why())]
pub(crate) struct Undiscovered(pub Option<String>);

impl Undiscovered {
    pub fn why(&self) -> &str {
        self.0.as_deref().unwrap_or("no contact point has answered yet")
    }
}

/// Makes a sink, once on each worker. What the workers share is built beforehand and captured.
pub(crate) type SinkFactory = Arc<dyn Fn(&mut WorkerSinks) -> Rc<dyn Sink> + Send + Sync>;

/// A worker's sinks, one for each cluster. They are kept from one configuration to the next, so that a reload finds
/// their pools still open.
#[derive(Default)]
pub(crate) struct WorkerSinks {
    earlier: Vec<(ClusterId, Rc<dyn Sink>)>,
    current: Vec<(ClusterId, Rc<dyn Sink>)>,
}

impl WorkerSinks {
    /// Runs the factories of a new configuration, and lets go of the sinks that none of them asked for.
    pub fn renew(&mut self, run_factories: impl FnOnce(&mut Self)) {
        self.earlier = std::mem::take(&mut self.current);
        run_factories(self);
        self.earlier.clear();
    }

    pub fn keep_or_make(&mut self, cluster: ClusterId, make: impl FnOnce() -> Rc<dyn Sink>) -> Rc<dyn Sink> {
        let kept = self.current.iter().chain(&self.earlier).find(|(known, _)| *known == cluster);
        let sink = kept.map_or_else(make, |(_, sink)| sink.clone());
        self.current.push((cluster, sink.clone()));
        sink
    }
}

/// What a sink has to tell clients unasked.
#[derive(Debug, Clone)]
pub(crate) enum Notice {
    Event(Arc<Event>),
    /// Connections can no longer be opened as this login (or with none), so its clients must log in again.
    StaleLogin(Option<Login>),
    /// Most nodes have begun to ask for a login, so the clients that gave none should soon connect again.
    LoginsRequired,
}

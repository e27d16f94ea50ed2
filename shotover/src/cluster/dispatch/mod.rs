//! Each worker has a dispatcher per cluster, which routes each call to a node and sees it through to its reply.
//!
//! A call in the dispatcher's hands is an [`Attempt`]. On the hot path it is routed (`route`), appended
//! to a shared connection (`connection`) and answered from that connection's read loop (`outcome`),
//! with no task or future of its own. Only what must wait for something else is spawned.

mod connection;
mod explain;
mod lane;
mod login;
mod outcome;
mod pool;
mod prepare;
mod route;
mod streams;
mod view;

pub(crate) use explain::{Explanation, RouteKind};

use super::Cluster;
use crate::message::{Call, Login, SessionIdentity};
use crate::prepared::NodeId;
use crate::seam::{HashMap, HashSet};
use shotover_cql::protocol::reply::Reply;
use shotover_ring::routing::Chooser;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use tokio::time::Instant;
use view::{NodeView, View};

pub(crate) struct Dispatcher {
    pub cluster: Arc<Cluster>,
    view: RefCell<Option<Rc<View>>>,
    chooser: RefCell<Chooser>,
    /// A reused buffer in which partition keys are put together.
    key: RefCell<Vec<u8>>,
    pools: RefCell<HashMap<SessionIdentity, pool::Pool>>,
    login_checks: login::Checks,
    /// The logins that a node has refused, while other nodes are asked about them.
    doubted_logins: RefCell<HashSet<Option<Login>>>,
    is_closed: Cell<bool>,
}

struct Attempt {
    call: Call,
    /// When the request was last handed to a connection.
    sent_at: Instant,
    /// Boxed, since most attempts never have one and all are moved about.
    history: Option<Box<History>>,
}

#[derive(Default)]
struct History {
    /// The only node that the request may go to.
    pinned: Option<Rc<NodeView>>,
    tried: SmallVec<[NodeId; 4]>,
    reprepares: u8,
    refusals: u8,
    /// How many connections were lost with the request in flight on them.
    losses: u8,
    /// What the client is told if no other node takes the request.
    last_failure: Option<Reply<'static>>,
}

impl Attempt {
    fn history(&mut self) -> &mut History {
        self.history.get_or_insert_default()
    }
}

impl Dispatcher {
    pub fn new(cluster: Arc<Cluster>) -> Rc<Self> {
        Rc::new(Self {
            chooser: RefCell::new(Chooser::new(fastrand::Rng::new(), cluster.settings.leave_slow_rack)),
            cluster,
            view: RefCell::default(),
            key: RefCell::default(),
            pools: RefCell::default(),
            login_checks: login::Checks::default(),
            doubted_logins: RefCell::default(),
            is_closed: Cell::new(false),
        })
    }

    /// Lets each connection close once what is in flight on it has been answered.
    pub fn close(&self) {
        self.is_closed.set(true);
    }

    /// `now` is passed in because the caller has just read the clock, once for a whole socket read.
    #[inline]
    pub fn submit(self: &Rc<Self>, call: Call, now: Instant) {
        if call.request.being_prepared().is_some() {
            tokio::task::spawn_local(self.clone().prepare_for_client(call));
        } else {
            self.dispatch(Attempt { call, sent_at: now, history: None });
        }
    }

    /// Sends an attempt again, if it is still wanted.
    fn redispatch(self: &Rc<Self>, attempt: Attempt) {
        let now = Instant::now();
        if self.is_unwanted(&attempt, now) {
            return self.drop_unsent(attempt);
        }
        self.dispatch(Attempt { sent_at: now, ..attempt });
    }

    /// Whether an unwritten attempt is overdue or abandoned. Its sender has then moved on, so it must not run.
    fn is_unwanted(&self, attempt: &Attempt, now: Instant) -> bool {
        self.is_overdue(attempt, now) || attempt.call.is_abandoned()
    }

    fn is_overdue(&self, attempt: &Attempt, now: Instant) -> bool {
        now.duration_since(attempt.call.request.received) >= self.cluster.settings.read_timeout
    }

    #[inline]
    fn dispatch(self: &Rc<Self>, attempt: Attempt) {
        let Some(view) = self.view() else {
            return drop(tokio::task::spawn_local(self.clone().dispatch_once_discovered(attempt)));
        };
        let Some(route) = self.route(&attempt.call.request, &view) else {
            return drop(tokio::task::spawn_local(self.clone().dispatch_once_prepared(attempt)));
        };
        match self.choose(&attempt, route.preference, &view) {
            Some(node_view) => self.send(attempt, &node_view, route.ids_differ),
            None => self.give_up(attempt),
        }
    }

    async fn dispatch_once_discovered(self: Rc<Self>, attempt: Attempt) {
        match self.cluster.snapshot(attempt.call.request.session.identity.login()).await {
            Ok(_) => self.redispatch(attempt),
            Err(cause) => {
                let reply = Reply::unavailable(attempt.call.request.consistency(), cause);
                attempt.call.answer(reply);
            }
        }
    }
}

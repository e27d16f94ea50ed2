//! Each worker has a dispatcher per cluster, which routes each call to a node and sees it through to its reply.
//!
//! A call in the dispatcher's hands is an [`Attempt`]. On the hot path it is routed (`route`), appended
//! to a shared connection (`connection`) and answered from that connection's read loop (`outcome`),
//! with no task or future of its own. Only what must wait for something else is spawned.
//!
//! One node's trouble is its own. `standing` and `setbacks` remember it, so that requests go elsewhere, and `hedge`
//! sends a copy of one that is already waiting on that node.

mod connection;
mod explain;
mod hedge;
mod lane;
mod last_resort;
mod login;
mod outcome;
mod pool;
mod prepare;
mod race;
mod route;
mod setbacks;
mod standing;
mod view;

pub(crate) use explain::{Explanation, RouteKind};

use super::{Cluster, Policy};
use crate::message::Call;
use crate::observe::SinkMeter;
use crate::prepared::NodeId;
use shotover_cql::protocol::reply::Reply;
use shotover_ring::routing::Chooser;
use smallvec::SmallVec;
use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use tokio::time::Instant;
use view::{NodeView, View};

pub(crate) struct Dispatcher {
    pub cluster: Arc<Cluster>,
    /// A copy of the cluster's policy, and the meter under its name. They are renewed with the view.
    policy: RefCell<Policy>,
    meter: RefCell<SinkMeter>,
    view: RefCell<Option<Rc<View>>>,
    chooser: RefCell<Chooser>,
    /// A reused buffer in which partition keys are put together.
    key: RefCell<Vec<u8>>,
    pools: RefCell<pool::Pools>,
    last_used: pool::LastUsed,
    introductions: prepare::Introductions,
    login_checks: login::Checks,
    hedges: Rc<hedge::Budget>,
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
    /// The only node that the request may go to. If that node goes quiet, a copy may still go to another.
    pinned: Option<Rc<NodeView>>,
    tried: SmallVec<[NodeId; 4]>,
    reprepares: u8,
    /// How many nodes answered the request with an error.
    refusals: u8,
    /// How many nodes turned its connection down.
    failed_handshakes: u8,
    /// How many connections were lost with the request in flight on them.
    losses: u8,
    /// What the client is told if no other node takes the request.
    last_failure: Option<Reply<'static>>,
    /// Whether a node that was tried may have run the request.
    may_have_run: bool,
    /// Whether a node that was tried would not USE the client's keyspace.
    lacked_keyspace: bool,
    /// Whether the request now runs without a keyspace, because no node would USE its own.
    has_left_keyspace: bool,
    /// Whether the request has waited for a connection that had just failed to be tried again.
    has_waited: bool,
    has_copy: bool,
    is_copy: bool,
}

impl Attempt {
    fn history(&mut self) -> &mut History {
        self.history.get_or_insert_default()
    }

    fn tried(&self) -> &[NodeId] {
        self.history.as_ref().map_or(&[], |history| &history.tried)
    }

    fn is_pinned(&self) -> bool {
        self.history.as_ref().is_some_and(|history| history.pinned.is_some())
    }

    /// Answers with an error. If an earlier try may have run the write, the error does not say that it has not run.
    fn fail(self, error: Reply) {
        let request = &self.call.request;
        let may_have_run = self.history.is_some_and(|history| history.may_have_run) && request.may_write();
        match error.as_error() {
            Some(last) if may_have_run && !request.is_told_it_may_have_run(&error) => {
                let reply =
                    request.outcome_unknown(format_args!("The write may have run on one node. Then: {}", last.message));
                self.call.answer(reply)
            }
            _ => self.call.answer(error),
        }
    }
}

impl Dispatcher {
    pub fn new(cluster: Arc<Cluster>) -> Rc<Self> {
        let policy = cluster.policy.lock().clone();
        Rc::new(Self {
            chooser: RefCell::new(Chooser::new(fastrand::Rng::new(), policy.leave_slow_rack)),
            meter: SinkMeter::new(&policy.chain, cluster.sink_name()).into(),
            policy: policy.into(),
            cluster,
            view: RefCell::default(),
            key: RefCell::default(),
            pools: RefCell::default(),
            last_used: pool::LastUsed::default(),
            introductions: RefCell::default(),
            login_checks: login::Checks::default(),
            hedges: Rc::default(),
            is_closed: Cell::new(false),
        })
    }

    #[inline]
    fn policy(&self) -> Ref<'_, Policy> {
        self.policy.borrow()
    }

    #[inline]
    fn meter(&self) -> Ref<'_, SinkMeter> {
        self.meter.borrow()
    }

    fn renew_policy(&self) {
        let policy = self.cluster.policy.lock().clone();
        if policy != *self.policy() {
            let (meter, pools) = (SinkMeter::new(&policy.chain, self.cluster.sink_name()), self.pools.borrow().len());
            meter.pools.add(pools as i64);
            self.meter.replace(meter).pools.add(-(pools as i64));
            self.chooser.replace(Chooser::new(fastrand::Rng::new(), policy.leave_slow_rack));
            self.policy.replace(policy);
        }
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
        now.duration_since(attempt.call.request.received()) >= self.policy().read_timeout
    }

    fn dispatch(self: &Rc<Self>, attempt: Attempt) {
        let Some(view) = self.view() else {
            return drop(tokio::task::spawn_local(self.clone().dispatch_once_discovered(attempt)));
        };
        let Some(route) = self.route(&attempt.call.request, &view) else {
            return drop(tokio::task::spawn_local(self.clone().dispatch_once_prepared(attempt)));
        };
        if route.is_one_partition && attempt.history.is_none() {
            self.hedges.earn(&attempt.call.request);
        }
        match self.choose(&attempt, route.preference, &view) {
            Some(node_view) => self.send_inline(attempt, &node_view, route.ids_differ),
            None => self.send_as_last_resort(attempt, route, &view),
        }
    }

    async fn dispatch_once_discovered(self: Rc<Self>, attempt: Attempt) {
        match self.cluster.snapshot(attempt.call.request.session().identity.login()).await {
            Ok(_) => self.redispatch(attempt),
            Err(cause) => {
                let reply = Reply::unavailable(attempt.call.request.consistency(), cause);
                attempt.call.answer(reply);
            }
        }
    }
}

//! One Cassandra cluster, as the proxy follows it.
//!
//! A [`Cluster`] is shared by all threads. Its tasks run on the control thread, and publish immutable
//! [`Snapshot`]s. Each worker has a [`Dispatcher`], which sends requests to the nodes of the latest one.

mod agreement;
mod appearance;
mod backoff;
mod client;
mod control;
mod dispatch;
mod examine;
mod greeting;
mod health;
mod idempotence;
mod inspect;
mod link;
mod liveness;
mod login;
mod membership;
mod missed_events;
mod node;
mod partitions;
mod place;
mod running;
mod schema;
mod schema_reader;
mod settings;
mod siblings;
mod sink;
mod snapshot;
mod stagger;
mod survey;
mod warm_up;
mod widely_prepared;

pub(crate) use backoff::Backoff;
pub(crate) use client::{Answer, BoundStatement, Client, Transient};
pub(crate) use dispatch::{Dispatcher, Explanation, RouteKind};
pub(crate) use examine::{ConnectError, Survey};
pub(crate) use inspect::NodeReport;
pub(crate) use node::ExpectedNode;
pub(crate) use partitions::Partition;
pub(crate) use running::{ClusterMemory, RunningCluster};
pub(crate) use settings::{Policy, PrepareOn, ProxyLocation, Scope, Settings, SinkSettings};

pub(crate) use snapshot::Snapshot;

use crate::message::{Login, Notice, Undiscovered};
use crate::net::Address;
use crate::observe::Meters;
use crate::prepared::{Cache, ClusterId, NodeId};
use crate::supervisor::Supervisor;
use node::{MAX_CONCURRENT_LOGINS, Node};

use crate::watched::Watched;
use membership::Membership;
use parking_lot::Mutex;
use shotover_cql::protocol::handshake::Greeting;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;
use tokio::sync::{Notify, Semaphore, broadcast};

/// A worker that falls this many notices behind closes its registered clients, so that they read the cluster afresh.
const NOTICE_BACKLOG: usize = 4096;
/// How long a client waits for a cluster that has neither answered nor refused.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// What discovery has learnt of the cluster. The greeting, membership and snapshot are kept through any outage.
#[derive(Default)]
struct ClusterState {
    greeting: Option<Arc<Greeting>>,
    membership: Option<Membership>,
    /// What was known before a reload or an upgrade, if the proxy had to find its own data center both then and now.
    predecessor: Option<ClusterMemory>,
    snapshot: Option<Arc<Snapshot>>,
    /// The cluster's name according to a migration's state.
    reported_name: Option<String>,
    /// Why discovery last failed.
    failure: Option<String>,
    failures: u64,
    /// Whether there is a control connection, and so whether events are heard.
    is_connected: bool,
    /// Whether a reload or an upgrade is waiting for this cluster, and will report a failure itself.
    is_on_trial: bool,
}

/// The parts of a server that its clusters use.
#[derive(Clone)]
pub(crate) struct Services {
    pub statements: Arc<Cache>,
    pub meters: Arc<Meters>,
    pub supervisor: Supervisor,
}

impl Services {
    pub fn new(statements: Cache) -> Self {
        Self { statements: Arc::new(statements), meters: Arc::default(), supervisor: Supervisor::default() }
    }
}

pub(crate) struct Cluster {
    id: ClusterId,
    settings: Settings,
    policy: Mutex<Policy>,
    services: Services,
    next_node_id: AtomicU32,
    state: Watched<ClusterState>,
    /// Counts snapshots and policies, so that a worker can check for a new one with a single load.
    generation: AtomicU64,
    borrowed_login: Watched<Option<Login>>,
    /// Asks the control task to read the cluster, or to retry connecting, now.
    look_again: Notify,
    /// Asks for the nodes' greetings to be compared, because one is not what clients are told.
    poll_greetings: Notify,
    agreement: agreement::Agreement,
    siblings: siblings::Siblings,
    notices: broadcast::Sender<Notice>,
    /// What was heard during the warm-up. The cluster that this one replaces may not get to pass it on.
    early_notices: Mutex<Option<Vec<Notice>>>,
    login_checks: Arc<Semaphore>,
    widely_prepared: widely_prepared::WidelyPrepared,
    other_facade: Mutex<Option<appearance::OtherFacade>>,
}

impl Cluster {
    fn new(SinkSettings { cluster: settings, policy }: SinkSettings, services: Services) -> Arc<Self> {
        Arc::new(Self {
            id: services.statements.new_cluster_id(),
            policy: policy.into(),
            siblings: siblings::Siblings::new(&settings.scope),
            settings,
            services,
            next_node_id: AtomicU32::new(0),
            state: Watched::default(),
            generation: AtomicU64::new(0),
            borrowed_login: Watched::default(),
            look_again: Notify::new(),
            poll_greetings: Notify::new(),
            agreement: agreement::Agreement::default(),
            notices: broadcast::Sender::new(NOTICE_BACKLOG),
            early_notices: Some(Vec::new()).into(),
            login_checks: Arc::new(Semaphore::new(MAX_CONCURRENT_LOGINS)),
            widely_prepared: Default::default(),
            other_facade: Default::default(),
        })
    }

    /// Follows the cluster until this future is dropped.
    async fn follow(self: Arc<Self>) {
        let supervisor = &self.services.supervisor;
        tokio::join!(
            supervisor.restarting("follows the cluster", async || control::run(&self).await),
            supervisor.restarting("checks schema agreement", async || agreement::run(&self).await),
            supervisor.restarting("compares the nodes' greetings", async || greeting::run(&self).await),
            supervisor.restarting("polls the siblings", async || siblings::run(&self).await),
        );
    }

    fn new_node(&self, address: Address, expected: ExpectedNode) -> Arc<Node> {
        Arc::new(Node::new(NodeId(self.next_node_id.fetch_add(1, Relaxed)), address, expected))
    }

    pub fn notices(&self) -> broadcast::Receiver<Notice> {
        self.notices.subscribe()
    }

    pub async fn greeting(&self) -> Result<Arc<Greeting>, Undiscovered> {
        self.once_known(|state| state.greeting.clone()).await
    }

    /// Waits for the first snapshot. Discovery borrows `asker`'s login if it has none, because after a reload or an
    /// upgrade no client may log in again.
    pub async fn snapshot(&self, asker: Option<&Login>) -> Result<Arc<Snapshot>, Undiscovered> {
        self.borrow_login_if_needed(asker);
        self.once_known(|state| state.snapshot.clone()).await
    }

    pub fn current_snapshot(&self) -> Option<Arc<Snapshot>> {
        self.state.borrow().snapshot.clone()
    }

    /// Ready after the next change to what is known of the cluster.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.state.changed()
    }

    /// The nodes of the data center that gets requests now, the healthiest first.
    fn nodes_in_use(&self) -> Vec<Arc<Node>> {
        self.current_snapshot().map(|snapshot| snapshot.nodes_in_use()).unwrap_or_default()
    }

    pub fn set_policy(&self, policy: Policy) {
        *self.policy.lock() = policy;
        self.generation.fetch_add(1, Release);
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Waits for `part`, or for discovery to fail once more.
    async fn once_known<T>(&self, part: impl Fn(&ClusterState) -> Option<T>) -> Result<T, Undiscovered> {
        let state = &self.state;
        if let Some(known) = part(&state.borrow()) {
            return Ok(known);
        }
        let failures = state.borrow().failures;
        self.look_again.notify_one();
        let settled = state.wait_for(|state| part(state).is_some() || state.failures > failures);
        let _ = tokio::time::timeout(DISCOVERY_TIMEOUT, settled).await;
        let state = self.state.borrow();
        part(&state).ok_or_else(|| Undiscovered(state.failure.clone()))
    }

    fn publish(&self, snapshot: Arc<Snapshot>) {
        // The generation is raised under the lock, so that whoever sees the snapshot also sees its generation.
        self.state.modify(|state| {
            state.snapshot = Some(snapshot);
            self.generation.fetch_add(1, Release);
        });
    }

    fn notify(&self, notice: Notice) {
        match &mut *self.early_notices.lock() {
            Some(early) if early.len() < NOTICE_BACKLOG / 2 => early.push(notice),
            Some(_) => {}
            // An error only means that no worker is listening.
            None => drop(self.notices.send(notice)),
        }
    }

    /// Call it once the workers are listening.
    pub fn begin_notifying(&self) {
        let early = self.early_notices.lock().take();
        early.into_iter().flatten().for_each(|notice| self.notify(notice));
    }

    /// The proxy's own login, configured or borrowed, for discovery and probes. No client's request ever runs under it.
    fn own_login(&self) -> Option<Login> {
        self.settings.credentials.clone().or_else(|| self.borrowed_login.borrow().clone())
    }

    fn borrow_login(&self, login: &Login) {
        self.borrowed_login.modify(|borrowed| *borrowed = Some(login.clone()));
    }

    fn borrow_login_if_needed(&self, login: Option<&Login>) {
        if let (Some(login), None) = (login, self.own_login()) {
            self.borrow_login(login);
        }
    }

    /// Stops borrowing `login`, which the cluster no longer accepts.
    fn forget_login(&self, login: Option<&Login>) {
        if login.is_some() && self.borrowed_login.borrow().as_ref() == login {
            self.borrowed_login.modify(|borrowed| borrowed.take_if(|it| Some(&*it) == login));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.services.statements.forget_cluster(self.id);
    }
}

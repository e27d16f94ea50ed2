//! Finds a node of the cluster that will take the control connection.

use super::{Control, ControlEnd};
use crate::cluster::link::{Link, LinkError};
use crate::cluster::stagger::Staggered;
use crate::cluster::{Cluster, ExpectedNode, Scope};
use crate::message::Login;
use crate::net::Address;
use crate::throttle::warn_throttled;
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::handshake::Greeting;
use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::Duration;
use tokio::time::sleep;
use tracing::{debug, warn};

/// How long one node has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_secs(1);

/// One pass over the known nodes and the contact points.
struct Round<'a> {
    cluster: &'a Cluster,
    login: Option<Login>,
    failed: Vec<Address>,
    causes: Vec<String>,
    login_refusals: usize,
    /// The greeting of the first node that would not let the proxy in.
    refusers_greeting: RefCell<Option<Greeting>>,
}

impl Control<'_> {
    /// Returns when a connection that worked has ended, or when none could be made.
    pub(super) async fn try_each_node(&mut self) {
        let mut round = Round::new(self.cluster);
        let mut known = self.cluster.current_snapshot().map(|snapshot| snapshot.nodes_to_ask()).unwrap_or_default();
        let in_use = self.cluster.nodes_in_use();
        known.sort_by_cached_key(|node| {
            (node.is_lost(), in_use.iter().all(|it| it.id != node.id), self.schemaless.contains(&node.address))
        });
        let known = Vec::from_iter(known.iter().map(|node| node.address.clone()));
        if self.try_addresses(&known, &mut round).await.is_break() {
            return;
        }
        // The contact points are tried after the known nodes, in case the whole cluster has moved.
        if let Scope::Cluster { .. } = self.cluster.settings.scope {
            let (addresses, failures) = self.cluster.settings.resolve_contact_points().await;
            round.causes.extend(failures);
            if self.try_addresses(&addresses, &mut round).await.is_break() {
                return;
            }
        }
        round.conclude();
    }

    /// Continues if none of the addresses gave a connection that worked.
    async fn try_addresses(&mut self, addresses: &[Address], round: &mut Round<'_>) -> ControlFlow<()> {
        while let Some((address, link)) = round.connect_to_any(addresses).await? {
            let mut worked = false;
            let Err(end) = self.follow(link, &address, &mut worked).await;
            match end {
                ControlEnd::Failed(error) if worked => {
                    debug!(node = %address, "No control connection to {address}: {error}");
                    round.note_failure(address, error);
                }
                ControlEnd::Failed(error) => {
                    round.note_failure(address, error);
                    continue;
                }
                ControlEnd::TooFar => {}
                ControlEnd::Unplaced(cause) => report_failure(self.cluster, &[cause.to_string()]),
            }
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}

impl<'a> Round<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let (failed, causes, refusers_greeting) = Default::default();
        Self { cluster, login: cluster.own_login(), failed, causes, login_refusals: 0, refusers_greeting }
    }

    /// The first link that is made to any address which has not failed yet. Breaks if the round should start afresh.
    async fn connect_to_any(&mut self, addresses: &[Address]) -> ControlFlow<(), Option<(Address, Link)>> {
        let (this, mut failures) = (&*self, Vec::new());
        let untried = addresses.iter().filter(|address| !this.failed.contains(address));
        let attempts = untried.map(async |address| (address.clone(), this.connect(address).await));
        let mut attempts = Staggered::new(attempts, HEAD_START);
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = attempts.next() => match outcome {
                    Some((address, Ok(link))) => break ControlFlow::Continue(Some((address, link))),
                    Some((address, Err(error))) => failures.push((address, error)),
                    None => break ControlFlow::Continue(None),
                },
                () = this.until_login_is_lent() => break ControlFlow::Break(()),
            }
        };
        drop(attempts);
        failures.into_iter().for_each(|(address, error)| self.note_failure(address, error));
        outcome
    }

    /// While a silent node keeps the round going, lets clients log in, and returns once one has lent its login.
    async fn until_login_is_lent(&self) {
        let Some(greeting) = self.refusers_greeting.borrow().clone().filter(|_| self.login.is_none()) else {
            return std::future::pending().await;
        };
        sleep(HEAD_START).await;
        self.cluster.learn_greeting(greeting);
        self.cluster.borrowed_login.wait_for(Option::is_some).await;
    }

    async fn connect(&self, address: &Address) -> Result<Link, LinkError> {
        let settings = &self.cluster.settings;
        let mut link = Link::start(address, settings).await?;
        if let Err(error) = self.cluster.log_in(&mut link, self.login.as_ref()).await {
            if error.refuses_login() && self.refusers_greeting.borrow().is_none() {
                let greeting = link.greeting(address, settings).await?;
                self.refusers_greeting.replace(Some(greeting));
            }
            return Err(error);
        }
        self.cluster.prove(&mut link, &ExpectedNode::AnyNode).await?;
        let greeting = link.greeting(address, settings).await?;
        // Other nodes may speak a later version than this one, or want a login where it does not.
        if greeting.highest_version < Version::V5 || self.refusers_greeting.borrow().is_some() {
            self.cluster.poll_greetings.notify_one();
        }
        self.cluster.learn_greeting(greeting);
        Ok(link)
    }

    fn note_failure(&mut self, address: Address, error: LinkError) {
        let snapshot = self.cluster.current_snapshot();
        match snapshot.as_ref().map(|snapshot| snapshot.node_at(&address)) {
            Some(Some(node)) => node.note_failure(&error),
            // Health tasks report known nodes, and a first discovery reports its own failure.
            Some(None) if matches!(error, LinkError::Unfit(_)) => {
                warn_throttled!(node = %address, "Passing over the contact point {address}: {error}");
            }
            _ => {}
        }
        self.causes.push(format!("{address}: {error}"));
        self.login_refusals += usize::from(error.refuses_login());
        self.failed.push(address);
    }

    /// Ends a round in which no node could be used.
    fn conclude(self) {
        let Self { cluster, login, causes, login_refusals, .. } = self;
        // No node takes the proxy's login, so clients must be asked for theirs.
        if let Some(greeting) = self.refusers_greeting.take() {
            cluster.learn_greeting(greeting.clone());
            cluster.set_authenticator(greeting.authenticator);
            // A lone refusal, while other nodes did not answer, may come from a node of another cluster.
            let is_known = cluster.state.borrow().membership.is_some();
            if cluster.settings.credentials.is_none() && (!is_known || login_refusals >= causes.len().min(2)) {
                cluster.forget_login(login.as_ref());
                cluster.state.modify(|state| state.failure = None);
                return debug!("No control connection until a client logs in: {}", causes.join("; "));
            }
        }
        report_failure(cluster, &causes);
    }
}

fn report_failure(cluster: &Cluster, causes: &[String]) {
    let failure = causes[..causes.len().min(3)].join("; ");
    let is_news = cluster.state.modify(|state| {
        state.failures += 1;
        state.failure.replace(failure.clone()).as_ref() != Some(&failure) && !state.is_on_trial
    });
    if is_news {
        warn!("Cannot reach the cluster, and will keep trying: {failure}");
    }
}

//! What new clients are told: the highest protocol version, and whether to log in.
//!
//! A client meets one greeting where a driver would meet each node's own. Nodes differ while logins are being turned
//! on, so clients are asked for one when most nodes ask. Until then, they are served by the nodes that do not.

use super::link::{Link, LinkError};
use super::node::Node;
use super::{Cluster, Notice};
use crate::message::Login;
use futures_util::future::join_all;
use shotover_cql::protocol::handshake::Greeting;
use shotover_cql::protocol::reply::Reply;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tracing::info;

const MAX_NODES_POLLED: usize = 15;
const POLL_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_POLLS: Duration = Duration::from_secs(1);

impl Cluster {
    /// Logs in if the node asks for it, and has the nodes polled if that is not what clients are told.
    pub(super) async fn log_in(
        &self,
        link: &mut Link,
        login: Option<&Login>,
    ) -> Result<Option<Reply<'static>>, LinkError> {
        if self.asks_for_login().is_some_and(|asks| asks != link.authenticator.is_some()) {
            self.poll_greetings.notify_one();
        }
        link.log_in_if_asked(login).await
    }

    /// `None` until a node has been reached.
    pub fn asks_for_login(&self) -> Option<bool> {
        self.state.borrow().greeting.as_ref().map(|greeting| greeting.authenticator.is_some())
    }

    /// Takes in one node's greeting. It does not change whether a login is asked for. Nor does it lower the version,
    /// since a driver that has settled on one gives up on a proxy that then refuses it.
    pub(super) fn learn_greeting(&self, mut greeting: Greeting) {
        self.state.modify(|state| {
            if let Some(known) = &state.greeting {
                greeting.highest_version = greeting.highest_version.max(known.highest_version);
                greeting.authenticator =
                    known.authenticator.clone().map(|class| greeting.authenticator.unwrap_or(class));
            }
            state.greeting = Some(Arc::new(greeting));
        });
    }

    pub(super) fn set_authenticator(&self, authenticator: Option<String>) {
        let (asked, asks) = (self.asks_for_login(), authenticator.is_some());
        self.state.modify(|state| {
            state.greeting.iter_mut().for_each(|it| Arc::make_mut(it).authenticator.clone_from(&authenticator))
        });
        match (asked, asks) {
            (Some(false), true) => {
                info!("Most nodes now ask for a login. Clients that gave none will be closed, so that they give one");
                self.notify(Notice::LoginsRequired);
            }
            (Some(true), false) => info!("Most nodes no longer ask for a login, so new clients are not asked"),
            _ => {}
        }
    }
}

pub(super) async fn run(cluster: &Cluster) {
    loop {
        cluster.poll_greetings.notified().await;
        cluster.state.wait_for(|state| state.snapshot.is_some()).await;
        // While nodes differ they are probably being restarted one by one, and clients must move before the last is.
        while poll_and_follow_majority(cluster).await {
            sleep(PAUSE_BETWEEN_POLLS).await;
        }
        sleep(PAUSE_BETWEEN_POLLS).await;
    }
}

/// Returns whether the nodes differ about logins.
async fn poll_and_follow_majority(cluster: &Cluster) -> bool {
    let mut nodes = cluster.nodes_in_use();
    // The same nodes each time, or chance would decide a close vote.
    nodes.sort_by_key(|node| node.id.0);
    nodes.truncate(MAX_NODES_POLLED);
    let greetings = nodes.iter().map(|node| timeout(POLL_TIMEOUT, greeting_of(cluster, node)));
    let greetings = Vec::from_iter(join_all(greetings).await.into_iter().flatten().flatten());
    greetings.iter().for_each(|greeting| cluster.learn_greeting(greeting.clone()));
    let answers = greetings.into_iter().map(|greeting| greeting.authenticator);
    let (asking, open): (Vec<_>, Vec<_>) = answers.partition(Option::is_some);
    // A node that does not answer has no say in asking for logins, but counts against doing without them.
    if asking.len() > open.len() {
        cluster.set_authenticator(asking[0].clone());
    } else if 2 * open.len() > nodes.len() {
        cluster.set_authenticator(None);
    }
    !asking.is_empty() && !open.is_empty()
}

async fn greeting_of(cluster: &Cluster, node: &Node) -> Result<Greeting, LinkError> {
    Link::start(&node.address, &cluster.settings).await?.greeting(&node.address, &cluster.settings).await
}

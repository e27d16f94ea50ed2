//! Checks a client's login against the nodes.
//!
//! A node checks a password only when a connection opens, so a warm pool proves nothing about one, and each check gets
//! a connection of its own. As with a driver, one node that accepts the login is enough, whatever the others say.

use super::Cluster;
use super::link::{Link, LinkError};
use super::node::{ExpectedNode, Health, MAX_CONCURRENT_LOGINS, Node};
use super::stagger::Staggered;
use crate::message::Login;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// How many known nodes are tried at most, and how many contact points after them.
const MAX_NODES_TRIED: usize = 8;
const MAX_REJECTIONS: usize = 3;
/// Longer than a busy node takes to hash a password, so that most logins are checked once.
const HEAD_START: Duration = Duration::from_millis(500);
/// After two rejections, how long a third node gets to accept. A silent one must not hold up other clients' checks.
const LAST_CHANCE: Duration = Duration::from_secs(2);
/// A client that has waited this long for its turn has given up.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(60);

impl Cluster {
    /// Returns AUTH_SUCCESS, an AUTH_CHALLENGE for the login's next step, or an error.
    ///
    /// Dropping this future gives up its place in the queue. A check that has begun keeps its turn until its node has
    /// answered, since that goes on hashing.
    pub(super) async fn check_login(self: Arc<Self>, login: Login) -> Reply<'static> {
        let Ok(turn) = timeout(QUEUE_TIMEOUT, self.login_checks.clone().acquire_owned()).await else {
            let why =
                format_args!("The proxy checks {MAX_CONCURRENT_LOGINS} logins at a time, and has too many waiting");
            return Reply::error(ErrorCode::OVERLOADED, why);
        };
        let (verdict, answer) = oneshot::channel();
        tokio::task::spawn_local(async move {
            let reply = self.ask_nodes_about(&login, || !verdict.is_closed()).await;
            drop((verdict.send(reply), turn));
        });
        answer
            .await
            .unwrap_or_else(|_| Reply::error(ErrorCode::SERVER, "Internal shotover error: a login check panicked"))
    }

    async fn ask_nodes_about(&self, login: &Login, is_awaited: impl Fn() -> bool) -> Reply<'static> {
        let checks =
            self.nodes_for_login().await.into_iter().map(async |node| (self.log_in_at(&node, login).await, node));
        let mut checks = Staggered::new(checks, HEAD_START);
        let mut failure = Reply::error(ErrorCode::OVERLOADED, "The proxy knows of no node to check the login");
        let mut rejections = Vec::new();
        while rejections.len() < MAX_REJECTIONS && is_awaited() {
            let patience = if rejections.len() < 2 { QUEUE_TIMEOUT } else { LAST_CHANCE };
            let Ok(Some((outcome, node))) = timeout(patience, checks.next()).await else { break };
            match outcome {
                Ok(success) => {
                    self.borrow_login(login);
                    return success;
                }
                Err(LinkError::LoginUnfinished(challenge)) => return challenge,
                Err(LinkError::LoginRejected(verdict, _)) => rejections.push(verdict),
                Err(LinkError::Declined(reply) | LinkError::LoginUndecided(reply)) => failure = reply,
                Err(error) => {
                    node.note_failure(&error);
                    let message = format_args!("The proxy cannot check the login on node {}: {error}", node.address);
                    failure = Reply::error(ErrorCode::OVERLOADED, message);
                }
            }
        }
        rejections.pop().unwrap_or(failure)
    }

    /// The nodes to check a login on. The well ones come first, shuffled to spread the hashing.
    async fn nodes_for_login(&self) -> Vec<Arc<Node>> {
        let snapshot = self.current_snapshot();
        let mut nodes = snapshot.as_ref().map(|snapshot| snapshot.nodes_in_use()).unwrap_or_default();
        let well = nodes.iter().take_while(|node| node.health() == Health::Well).count();
        fastrand::shuffle(&mut nodes[..well]);
        nodes.truncate(MAX_NODES_TRIED);
        // Discovery may itself be waiting for a login to borrow, at first or because the cluster has moved.
        if snapshot.is_none() || !self.state.borrow().is_connected && self.own_login().is_none() {
            let (found, _) = self.settings.resolve_contact_points().await;
            let unknown =
                found.into_iter().filter(|it| snapshot.as_ref().is_none_or(|known| known.node_at(it).is_none()));
            nodes.extend(unknown.take(MAX_NODES_TRIED).map(|address| self.new_node(address, ExpectedNode::AnyNode)));
        }
        nodes
    }

    async fn log_in_at(&self, node: &Node, login: &Login) -> Result<Reply<'static>, LinkError> {
        let mut link = Link::start(&node.address, &self.settings).await?;
        let success = self.log_in(&mut link, Some(login)).await?;
        self.prove(&mut link, &node.expected).await?;
        // A node that asks for no login has proved nothing about the password.
        success.ok_or_else(|| LinkError::Inconclusive("it does not check logins".into()))
    }
}

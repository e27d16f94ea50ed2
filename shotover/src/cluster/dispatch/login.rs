//! Checks a client's login against a node.
//!
//! A node checks a password only when a connection opens, so a warm pool proves nothing about one. Each
//! check gets a connection of its own. Clients that bring the same login while it runs share its verdict.

use super::Dispatcher;
use crate::cluster::link::{Link, LinkError};
use crate::cluster::node::{ExpectedNode, Node};
use crate::cluster::{Cluster, Notice};
use crate::message::Login;
use crate::net::Address;
use crate::throttle::warn_throttled;

use crate::seam::HashMap;
use futures_util::future::{FutureExt, LocalBoxFuture, Shared};
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const MAX_NODES_ASKED: usize = 3;
/// A client that has waited this long for its turn has given up.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Checks = RefCell<HashMap<Login, Shared<LocalBoxFuture<'static, Reply<'static>>>>>;

impl Dispatcher {
    /// Checks `login` on a node, and returns AUTH_SUCCESS or an error.
    pub fn check_login(self: &Rc<Self>, login: Login) -> LocalBoxFuture<'static, Reply<'static>> {
        let mut checks = self.login_checks.borrow_mut();
        let check = checks.entry(login.clone()).or_insert_with(|| {
            let dispatcher = self.clone();
            let check = async move {
                let verdict = dispatcher.cluster.check_login(&login).await;
                dispatcher.login_checks.borrow_mut().remove(&login);
                verdict
            };
            check.boxed_local().shared()
        });
        check.clone().boxed_local()
    }

    /// Handles `node`'s refusal of a login that clients hold: those clients are closed unless another node accepts it.
    pub(super) fn doubt_login(self: &Rc<Self>, login: Option<&Login>, node: &Arc<Node>, error: &LinkError) {
        if !self.doubted_logins.borrow_mut().insert(login.cloned()) {
            return;
        }
        let (dispatcher, node, login, cause) = (self.clone(), node.clone(), login.cloned(), error.to_string());
        tokio::task::spawn_local(async move {
            let cluster = &dispatcher.cluster;
            let verdict = cluster.others_accept(login.as_ref(), &node).await;
            dispatcher.doubted_logins.borrow_mut().remove(&login);
            match verdict {
                Some(true) => return node.suspected.notify_one(),
                Some(false) => cluster.forget_login(login.as_ref()),
                None => {}
            }
            let role = login.as_ref().and_then(Login::role);
            let whose = login.as_ref().map_or("with no login".into(), |login| format!("of role {login:?}"));
            warn_throttled!(
                node = %node.address, role,
                "Closing the clients {whose}, whose login is stale on node {}: {cause}",
                node.address
            );
            cluster.notify(Notice::StaleLogin(login));
        });
    }
}

impl Cluster {
    async fn check_login(&self, login: &Login) -> Reply<'static> {
        let Ok(_turn) = tokio::time::timeout(QUEUE_TIMEOUT, self.login_checks.acquire()).await else {
            return Reply::error(ErrorCode::OVERLOADED, "The proxy has too many logins to check");
        };
        let mut failure = Reply::error(ErrorCode::OVERLOADED, "The proxy knows of no node to check the login");
        // A node can be identified only after a login, so the first to reject one may be of another cluster.
        let mut rejection = None::<(Arc<Node>, Reply)>;
        for node in self.nodes_for_login().await {
            match self.log_in_at(&node, login).await {
                Ok(success) => {
                    rejection.inspect(|(refuser, _)| refuser.suspected.notify_one());
                    self.borrow_login(login);
                    return success;
                }
                Err(LinkError::LoginRejected(verdict, _)) if rejection.is_some() => return verdict,
                Err(LinkError::LoginRejected(verdict, _)) => rejection = Some((node, verdict)),
                Err(LinkError::Declined(reply) | LinkError::LoginUndecided(reply)) => failure = reply,
                Err(error) => {
                    node.note_failure(&error);
                    let message = format_args!("The proxy cannot check the login on node {}: {error}", node.address);
                    failure = Reply::error(ErrorCode::OVERLOADED, message);
                }
            }
        }
        rejection.map_or(failure, |(_, verdict)| verdict)
    }

    /// The nodes to check a login on, live ones first and shuffled to spread the hashing. Discovery may itself be
    /// waiting for a login, and then the node that asked for one is used.
    async fn nodes_for_login(&self) -> Vec<Arc<Node>> {
        let at = |address| self.new_node(address, ExpectedNode::AnyNode);
        let Some(snapshot) = self.current_snapshot() else {
            return self.state.borrow().greeter.iter().cloned().map(at).collect();
        };
        let mut nodes = snapshot.nodes_to_ask();
        let live = nodes.partition_point(|node| node.is_up());
        fastrand::shuffle(&mut nodes[..live]);
        nodes.truncate(MAX_NODES_ASKED);
        // The cluster may have moved, and be waiting there for a login to borrow.
        let has_lost_touch = !self.state.borrow().is_connected && self.own_login().is_none();
        for contact_point in self.settings.contact_points().iter().filter(|_| has_lost_touch) {
            let found = contact_point.resolve().await.into_iter().flatten().map(Address::from);
            nodes.extend(found.filter(|address| snapshot.node_at(address).is_none()).map(at));
        }
        nodes.truncate(2 * MAX_NODES_ASKED);
        nodes
    }

    async fn log_in_at(&self, node: &Node, login: &Login) -> Result<Reply<'static>, LinkError> {
        let mut link = Link::start(&node.address, &self.settings, Version::V4).await?;
        let success = if link.asks_for_login() { Some(link.log_in(Some(login)).await?) } else { None };
        self.prove(&mut link, &node.expected).await?;
        // A node that asks for no login has proved nothing about the password.
        success.ok_or_else(|| LinkError::Inconclusive("it does not check logins".into()))
    }
}

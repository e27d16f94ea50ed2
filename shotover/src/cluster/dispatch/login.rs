//! Checks a client's login against a node.
//!
//! A node checks a password only when a connection opens, so a warm pool proves nothing about one. Each
//! check gets a connection of its own. Clients that bring the same login while it runs share its verdict.

use super::Dispatcher;
use crate::cluster::Cluster;
use crate::cluster::link::{Link, LinkError};
use crate::cluster::node::Node;
use crate::message::Login;

use crate::protocol::envelope::Version;
use crate::protocol::error::ErrorCode;
use crate::protocol::reply::Reply;
use foldhash::HashMap;
use futures_util::future::{FutureExt, LocalBoxFuture, Shared};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const MOST_NODES_ASKED: usize = 3;
/// A client that has waited this long for its turn has given up.
const LONGEST_QUEUE: Duration = Duration::from_secs(60);

pub(super) type Checks = RefCell<HashMap<Login, Shared<LocalBoxFuture<'static, Reply<'static>>>>>;

impl Dispatcher {
    /// The node's answer: AUTH_SUCCESS, or an error.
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
}

impl Cluster {
    async fn check_login(&self, login: &Login) -> Reply<'static> {
        let Ok(_turn) = tokio::time::timeout(LONGEST_QUEUE, self.login_checks.acquire()).await else {
            return Reply::error(ErrorCode::OVERLOADED, "The proxy has too many logins to check");
        };
        let mut failure = Reply::error(ErrorCode::OVERLOADED, "The proxy knows of no node to check the login");
        // A node shows which it is only after a login. So the first to reject one may be of another cluster.
        let mut rejection = None::<(Arc<Node>, Reply)>;
        for node in self.login_judges().into_iter().take(MOST_NODES_ASKED) {
            match self.log_in_at(&node, login).await {
                Ok(success) => {
                    rejection.inspect(|(doubter, _)| doubter.suspected.notify_one());
                    self.borrow_login(login);
                    return success;
                }
                Err(LinkError::LoginRejected(verdict)) if rejection.is_some() => return verdict,
                Err(LinkError::LoginRejected(verdict)) => rejection = Some((node, verdict)),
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

    /// Live nodes in random order, to spread the hashing. Discovery may itself be waiting for a login, and
    /// then the node that asked for one will do.
    fn login_judges(&self) -> Vec<Arc<Node>> {
        let Some(snapshot) = self.current_snapshot() else {
            return self.knowledge.borrow().greeter.iter().map(|it| Arc::new(Node::new(it.clone(), None))).collect();
        };
        let mut nodes = snapshot.nodes_to_ask();
        let live = nodes.partition_point(|node| node.is_up());
        fastrand::shuffle(&mut nodes[..live]);
        nodes
    }

    async fn log_in_at(&self, node: &Node, login: &Login) -> Result<Reply<'static>, LinkError> {
        let mut link = Link::start(&node.address, &self.settings, Version::V4).await?;
        let success = if link.asks_for_login() { Some(link.log_in(Some(login)).await?) } else { None };
        self.prove(&mut link, node.host_id).await?;
        // Its consent would say nothing about the password.
        success.ok_or_else(|| LinkError::Inconclusive("it does not check logins".into()))
    }
}

//! Shares one check among clients that bring the same login at once, and closes those whose login has gone stale.

use super::Dispatcher;
use super::outcome::MAX_FAILED_HANDSHAKES;
use super::setbacks::Cause;
use super::view::View;
use crate::cluster::Notice;
use crate::message::{CheckedRequest, Login};
use crate::seam::HashMap;
use crate::throttle::warn_throttled;
use futures_util::future::{FutureExt, LocalBoxFuture, WeakShared};
use shotover_cql::protocol::reply::Reply;
use std::cell::RefCell;
use std::rc::Rc;

/// Held weakly, so that a check ends when the last client that waits for it has left.
pub(super) type Checks = RefCell<HashMap<Login, WeakShared<LocalBoxFuture<'static, Reply<'static>>>>>;

/// Takes a check off the list, whether it is finished or dropped.
struct Listed(Rc<Dispatcher>, Login);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.login_checks.borrow_mut().remove(&self.1);
    }
}

impl Dispatcher {
    /// Checks `login` on the nodes.
    pub fn check_login(self: &Rc<Self>, login: Login) -> LocalBoxFuture<'static, Reply<'static>> {
        if let Some(check) = self.login_checks.borrow().get(&login).and_then(WeakShared::upgrade) {
            return check.boxed_local();
        }
        let (listed, check) = (Listed(self.clone(), login.clone()), self.cluster.clone().check_login(login.clone()));
        let check = check.inspect(|_| drop(listed)).boxed_local().shared();
        self.login_checks.borrow_mut().extend(check.downgrade().map(|weak| (login, weak)));
        check.boxed_local()
    }

    /// Closes the clients with the login of `request`, which no node took, if that login is why.
    pub(super) fn close_clients_if_stale(&self, request: &CheckedRequest, view: &View) {
        let nodes = &view.snapshot.eligible.data_center;
        let live = Vec::from_iter(nodes.iter().map(|&it| view.node_view(it)).filter(|it| !it.node.is_lost()));
        let refusers = Vec::from_iter(live.iter().filter(|it| it.setbacks.cause(request) == Some(Cause::Login)));
        let have_all_refused = refusers.len() >= live.len().clamp(1, MAX_FAILED_HANDSHAKES.into());
        // A node shows which cluster it is in only after a login, so one refusal counts only if there is no other node.
        if !have_all_refused || refusers.len() == 1 && nodes.len() > 1 {
            return;
        }
        // Said once, however many requests failed with this one.
        refusers.iter().for_each(|it| it.setbacks.forget_cause(request));
        let login = request.session().identity.login();
        let whose = login.map_or("with no login".into(), |login| format!("of role {login:?}"));
        warn_throttled!(role = login.and_then(Login::role), "Closing the clients {whose}, whose login is stale");
        self.cluster.forget_login(login);
        self.cluster.notify(Notice::StaleLogin(login.cloned()));
    }
}

//! The clusters that this process follows.

use super::{Cluster, Scope, Settings};
use crate::message::Login;
use crate::prepared::Cache;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use tokio::task::AbortHandle;

static RUNNING: Mutex<Vec<Weak<Running>>> = Mutex::new(Vec::new());

/// A cluster is followed until the last of these is dropped.
pub(crate) struct Running {
    pub cluster: Arc<Cluster>,
    following: AbortHandle,
}

impl Running {
    /// Call it on the control thread.
    pub fn share_or_start(settings: Settings, statements: Arc<Cache>) -> Arc<Self> {
        let is_same =
            |it: &Arc<Self>| it.cluster.settings == settings && Arc::ptr_eq(&it.cluster.statements, &statements);
        Self::all().into_iter().find(is_same).unwrap_or_else(|| {
            let cluster = Cluster::new(settings, statements);
            // So that discovery need not wait for a client, when a reload changes some other setting.
            Self::all()
                .iter()
                .for_each(|other| cluster.inherit_login(&other.cluster.name(), other.cluster.lent_login()));
            let running = Arc::new(Self { following: tokio::spawn(cluster.clone().follow()).abort_handle(), cluster });
            RUNNING.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&running));
            running
        })
    }

    pub fn all() -> Vec<Arc<Self>> {
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        running.retain(|it| it.strong_count() > 0);
        running.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.following.abort();
    }
}

impl Cluster {
    /// Its contact points, by which it is known again after a reload or an upgrade.
    pub fn name(&self) -> String {
        match &self.settings.scope {
            Scope::Cluster { contact_points, .. } => {
                Vec::from_iter(contact_points.iter().map(ToString::to_string)).join(", ")
            }
            Scope::Single(address) => address.to_string(),
        }
    }

    /// The client's login that discovery has borrowed, if any.
    pub fn lent_login(&self) -> Option<Login> {
        self.borrowed_login.borrow().clone()
    }

    /// Takes over a borrowed login, if it was borrowed for the cluster of this `name`.
    pub fn inherit_login(&self, name: &str, login: Option<Login>) {
        self.borrow_login_if_needed(login.as_ref().filter(|_| name == self.name()));
    }

    pub fn is_connected(&self) -> bool {
        self.knowledge.borrow().is_connected
    }

    /// Whether it has answered, and discovery has no login to give it.
    pub fn awaits_login(&self) -> bool {
        let asks = self.knowledge.borrow().greeting.as_ref().is_some_and(|greeting| greeting.authenticator.is_some());
        asks && self.own_login().is_none()
    }

    /// Returns once events are being heard and requests can be routed.
    pub async fn until_connected(&self) {
        drop(self.knowledge.subscribe().wait_for(|it| it.is_connected && it.snapshot.is_some()).await);
    }
}

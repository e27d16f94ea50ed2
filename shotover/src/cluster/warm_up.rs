//! Tries a new configuration's cluster before it is put in force, so that a mistake in a file causes no outage.

use super::{Cluster, ClusterMemory, ClusterState, Undiscovered};
use std::time::Duration;
use tokio::time::timeout;

const WARM_UP_TIMEOUT: Duration = Duration::from_secs(10);

impl Cluster {
    /// Whether this cluster takes the place of one of the `earlier` that is out of reach. It then cannot do worse.
    pub fn replaces_a_lost_one(&self, earlier: &[ClusterMemory]) -> bool {
        let (name, chain) = (self.name(), self.chain());
        let likeness = |it: &ClusterMemory| (it.name == name, it.chain == chain);
        let closest = earlier.iter().map(likeness).max();
        // With nothing alike, any of them may be the one that it replaces.
        closest.is_some() && earlier.iter().filter(|it| Some(likeness(it)) == closest).all(|it| !it.is_reachable)
    }

    /// Returns once events are heard and requests can be routed, or discovery can only wait for a client's login.
    pub async fn warm_up(&self) -> Result<(), Undiscovered> {
        let is_usable = |state: &ClusterState| {
            let asks_for_login = state.greeting.as_ref().is_some_and(|greeting| greeting.authenticator.is_some());
            state.is_connected && state.snapshot.is_some() || asks_for_login && self.own_login().is_none()
        };
        self.state.modify(|state| state.is_on_trial = true);
        let settled = async {
            // A borrowed login that has gone stale is forgotten after the state has changed.
            loop {
                let (state_changed, login_changed) = (self.state.changed(), self.borrowed_login.changed());
                if is_usable(&self.state.borrow()) || self.state.borrow().failures > 0 {
                    return;
                }
                tokio::select! {
                    biased;
                    () = state_changed => {}
                    () = login_changed => {}
                }
            }
        };
        let _ = timeout(WARM_UP_TIMEOUT, settled).await;
        self.state.modify(|state| state.is_on_trial = false);
        let state = self.state.borrow();
        if is_usable(&state) { Ok(()) } else { Err(Undiscovered(state.failure.clone())) }
    }
}

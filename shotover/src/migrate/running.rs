//! Keeps each Tee's agent running, from one configuration to the next, and sees its last writes off.

use super::agent::Agent;
use super::mirror::Mirror;
use super::sides::Sides;
use crate::supervisor::Supervisor;
use futures_util::future::{OptionFuture, join_all};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;

const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

struct Running {
    mirror: Arc<Mirror>,
    /// Tells the task to end, once the Tee's writes have.
    ending: Arc<Notify>,
    is_removed: bool,
    task: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The mirrors of the configuration in force, and those of earlier ones that still have writes.
#[derive(Default)]
pub(crate) struct Mirrors(Vec<Running>);

impl Mirrors {
    /// Must be called on the control thread, once the workers have the new configuration.
    pub fn replace(&mut self, tees: &[Arc<Sides>], supervisor: &Supervisor) {
        let is_kept = |mirror: &Arc<Mirror>| tees.iter().any(|sides| Arc::ptr_eq(&sides.mirror, mirror));
        self.0.retain(|running| !is_kept(&running.mirror) && !running.task.is_finished());
        for removed in self.0.iter_mut().filter(|running| !running.is_removed) {
            // The proxy goes on taking writes, and mirrors none.
            removed.mirror.ledger.lock().lose(None);
            removed.is_removed = true;
            removed.ending.notify_one();
        }
        self.0.extend(tees.iter().map(|sides| start(sides, supervisor.clone())));
    }

    /// Waits up to `FINISH_TIMEOUT` for the writes. Returns how many each Tee lost, by its label.
    pub async fn finish(mut self) -> Vec<(String, u64)> {
        drop(timeout(FINISH_TIMEOUT, join_all(self.0.iter().map(|running| running.mirror.until_idle()))).await);
        let lost = self.0.iter().map(|running| (running.mirror.label.clone(), running.mirror.give_up_writes()));
        let lost = lost.filter(|(_, count)| *count > 0).collect();
        self.0.iter().for_each(|running| running.ending.notify_one());
        join_all(self.0.iter_mut().map(|running| &mut running.task)).await;
        lost
    }
}

impl Drop for Mirrors {
    /// A second signal ends the process with no time to finish.
    fn drop(&mut self) {
        for running in &self.0 {
            running.mirror.give_up_writes();
        }
    }
}

fn start(sides: &Sides, supervisor: Supervisor) -> Running {
    let (mirror, ending, agent) = (sides.mirror.clone(), Arc::new(Notify::new()), Agent::new(sides));
    if agent.is_none() {
        mirror.stop_recording();
    }
    let (own_mirror, own_ending) = (mirror.clone(), ending.clone());
    let task = tokio::task::spawn_local(async move {
        let running =
            agent.as_ref().map(|agent| supervisor.restarting("takes part in a migration", async || agent.run().await));
        let ended = async {
            own_ending.notified().await;
            own_mirror.until_idle().await;
        };
        tokio::select! {
            biased;
            () = ended => {}
            Some(()) = OptionFuture::from(running) => {}
        }
        OptionFuture::from(agent.as_ref().map(Agent::leave)).await;
    });
    Running { mirror, ending, is_removed: false, task }
}

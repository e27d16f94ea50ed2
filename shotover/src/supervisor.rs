//! Watches the workers and the long-lived tasks, so that none dies unnoticed.
//!
//! A task is started again. A worker is not, since its clients and pools die with it: the process ends instead.

use futures_util::FutureExt;
use parking_lot::Mutex;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::Notify;
use tracing::error;

/// The pause before a restart, so that a task that panics at once does not spin.
const RESTART_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) struct Supervisor(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The name of the first worker that died.
    dead_worker: OnceLock<String>,
    /// The names of the tasks that wait to be started again.
    dead_tasks: Mutex<Vec<String>>,
    worker_died: Notify,
}

impl Supervisor {
    /// Runs `task` until it ends without a panic.
    pub async fn restarting(&self, name: &str, mut task: impl AsyncFnMut()) {
        while AssertUnwindSafe(task()).catch_unwind().await.is_err() {
            error!("The task that {name} has panicked, and will be started again");
            let entry = format!("the task that {name}");
            self.0.dead_tasks.lock().push(entry.clone());
            let _listed = Listed(self, entry);
            tokio::time::sleep(RESTART_AFTER).await;
        }
    }

    pub async fn watch_worker(&self, name: String, worker: impl Future<Output = ()>) {
        if AssertUnwindSafe(worker).catch_unwind().await.is_err() {
            self.0.dead_worker.get_or_init(|| name);
            self.0.worker_died.notify_one();
        }
    }

    pub async fn until_a_worker_dies(&self) {
        self.0.worker_died.notified().await;
    }

    pub fn check_workers(&self) -> Result<(), Dead> {
        self.0.dead_worker.get().cloned().map(Dead).map_or(Ok(()), Err)
    }

    /// Fails for a dead worker, and for a task that has yet to be started again.
    pub fn check(&self) -> Result<(), Dead> {
        self.check_workers()?;
        self.0.dead_tasks.lock().first().cloned().map(Dead).map_or(Ok(()), Err)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0} has died")]
pub(crate) struct Dead(String);

/// Takes a task off `dead_tasks` when it restarts, or is cancelled while it waits to.
struct Listed<'a>(&'a Supervisor, String);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        let mut dead = self.0.0.dead_tasks.lock();
        dead.iter().position(|name| *name == self.1).map(|index| dead.remove(index));
    }
}

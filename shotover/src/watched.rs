//! A shared value whose changes can be awaited.
//!
//! Tokio's `watch` wakes its readers in a random order that cannot be seeded, so a simulation could not be replayed.

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Default)]
pub(crate) struct Watched<T> {
    value: RwLock<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub fn borrow(&self) -> RwLockReadGuard<'_, T> {
        self.value.read_recursive()
    }

    pub fn modify<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.write());
        self.changed.notify_waiters();
        result
    }

    /// Ready after the first `modify` that follows this call, even one before it is first polled.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub async fn wait_for(&self, holds: impl Fn(&T) -> bool) {
        loop {
            let changed = self.changed();
            if holds(&self.borrow()) {
                return;
            }
            changed.await;
        }
    }
}

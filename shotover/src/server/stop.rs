//! SIGINT and SIGTERM. The first asks the process to stop, and the second ends it.

use crate::watched::Watched;
use anyhow::{Result, bail};
use std::convert::Infallible;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

#[derive(Default)]
pub(super) struct Stop(Watched<bool>);

impl Stop {
    /// Listens for the signals. It fails at the second.
    pub async fn listen(&self) -> Result<Infallible> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        loop {
            let name = tokio::select! {
                biased;
                _ = interrupt.recv() => "SIGINT",
                _ = terminate.recv() => "SIGTERM",
            };
            info!("received {name}");
            if self.0.modify(|is_asked| std::mem::replace(is_asked, true)) {
                bail!("Exiting at once on a second signal, {name}. Requests in flight may or may not have run");
            }
        }
    }

    pub fn is_asked(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn until_asked(&self) {
        self.0.wait_for(|&is_asked| is_asked).await;
    }

    /// Runs `work`, or drops it and returns `None` once the process is asked to stop.
    pub async fn or<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.until_asked() => None,
            outcome = work => Some(outcome),
        }
    }
}

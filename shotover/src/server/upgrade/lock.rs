//! Makes the processes that start on one `--hotreload-socket` take turns.

use super::channel::{START_TIMEOUT, UpgradeListener};
use anyhow::{Context, Result, bail};
use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tracing::info;

const RETRY_AFTER: Duration = Duration::from_millis(20);

/// A new process holds this until it has replaced the old one or given up. The kernel frees it if the process dies.
pub(crate) struct UpgradeLock {
    _file: File,
}

impl UpgradeLock {
    /// Waits for any upgrade that is under way, whose clients may take `duration` to move.
    pub async fn take(socket: &Path, duration: Duration) -> Result<Self> {
        UpgradeListener::check(socket)?;
        let path = socket.with_added_extension("lock");
        let file = File::options().create(true).append(true).mode(0o600).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let (began, limit, mut has_said) = (Instant::now(), START_TIMEOUT.saturating_add(duration), false);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self { _file: file }),
                Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
                Err(TryLockError::WouldBlock) if began.elapsed() > limit => {
                    bail!("another upgrade has held {} for {} s", path.display(), limit.as_secs())
                }
                Err(TryLockError::WouldBlock) => {}
            }
            if !std::mem::replace(&mut has_said, true) {
                info!("Waiting for another upgrade to end");
            }
            sleep(RETRY_AFTER).await;
        }
    }
}

//! `--watch`: notices that the files have changed.
//!
//! It compares contents and not timestamps or inodes, so it follows a symlink that is swapped, as in a
//! Kubernetes ConfigMap, and works on any file system.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

const POLL_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Watch {
    files: Vec<(PathBuf, u64)>,
}

impl Watch {
    /// Records the files as they are now. Only later changes are noticed, so a reload does this before reading them.
    pub fn of(files: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { files: files.into_iter().map(|path| (path.clone(), digest(&path))).collect() }
    }

    pub fn again(&self) -> Self {
        Self::of(self.files.iter().map(|(path, _)| path.clone()))
    }

    /// Watches `files` from now on. Those that were already watched keep their recorded contents.
    pub fn switch_to(&mut self, files: Vec<PathBuf>) {
        let before = std::mem::replace(self, Self::of(files));
        for (path, digest) in &mut self.files {
            *digest = before.files.iter().find(|(known, _)| known == path).map_or(*digest, |(_, digest)| *digest);
        }
    }

    /// Returns once the files have changed and then stayed the same for one poll, so that half a save is not loaded.
    pub async fn until_changed(&self) {
        let mut last = None;
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            let now = self.again().files;
            if now != self.files && last.as_ref() == Some(&now) {
                return;
            }
            last = Some(now);
        }
    }
}

fn digest(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    std::fs::read(path).ok().hash(&mut hasher);
    hasher.finish()
}

//! Changing a proxy while it runs: reloading its files, and replacing its process.

use super::builder::{TOPOLOGY_FILE, UPGRADE_SOCKET};
use super::{LogLine, Proxy, ProxyBuilder, Signal};
use crate::wait;
use std::path::PathBuf;

const RELOADED: &str = "Reloaded the configuration";
const NOT_RELOADED: &str = "Cannot reload";

impl Proxy {
    pub fn topology_path(&self) -> PathBuf {
        self.janitor.folder().join(TOPOLOGY_FILE)
    }

    pub fn upgrade_socket(&self) -> PathBuf {
        self.janitor.folder().join(UPGRADE_SOCKET)
    }

    /// Changes its files, and tells it nothing.
    pub fn rewrite(&mut self, edit: impl FnOnce(ProxyBuilder) -> ProxyBuilder) {
        self.builder = edit(self.builder.clone());
        self.builder.write_files(self.janitor.folder());
    }

    /// Changes its files, sends SIGHUP, and expects the change to be accepted.
    pub async fn reload(&mut self, edit: impl FnOnce(ProxyBuilder) -> ProxyBuilder) {
        self.rewrite(edit);
        self.try_reload().await.unwrap();
    }

    /// Sends SIGHUP. The error is the line in which the proxy refused its files, which is allowed.
    pub async fn try_reload(&self) -> Result<(), String> {
        let is_verdict = |line: &LogLine| line.message.contains(RELOADED) || line.message.contains(NOT_RELOADED);
        let verdicts = || self.log().into_iter().filter(is_verdict);
        let earlier = verdicts().count();
        self.signal(Signal::HUP);
        wait::until("the proxy to reload", async || verdicts().count() > earlier || self.has_exited()).await;
        let verdict = verdicts().nth(earlier).expect("the proxy exited on SIGHUP").message;
        if verdict.contains(RELOADED) {
            return Ok(());
        }
        self.allow(NOT_RELOADED);
        Err(verdict)
    }

    /// Replaces the process with a new one, and expects the old to exit with code 0. Returns the old.
    pub async fn upgrade(&mut self) -> Proxy {
        let successor = self.spawn_successor(|same| same);
        successor.wait_until_ready().await;
        let mut old = std::mem::replace(self, successor);
        let status = old.wait_for_exit().await;
        assert!(status.success(), "the old process ended with {status}");
        old
    }

    /// Starts a second process on the same files and `--hotreload-socket`, and waits for nothing.
    pub fn spawn_successor(&self, edit: impl FnOnce(ProxyBuilder) -> ProxyBuilder) -> Proxy {
        assert!(self.builder.upgradable, "this proxy was not started as upgradable");
        let mut builder = edit(self.builder.clone());
        builder.allowed.extend_from_slice(&self.allowed.lock().unwrap());
        Proxy::spawn_in(self.janitor.clone(), builder)
    }
}

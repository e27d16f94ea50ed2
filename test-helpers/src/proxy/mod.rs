//! The proxy as a child process. A warning, an error or a panic that the test did not allow fails
//! the test when the [`Proxy`] is dropped, and so does an exit that it did not ask for.

mod builder;
mod command;
mod live;
mod log;

pub use builder::{ProxyBuilder, ShotoverNode};
pub use command::RunningCommand;
pub use log::{LogLine, assert_no_complaints};
pub use rustix::process::Signal;

use crate::janitor::Janitor;
use crate::wait::{self, Deadline};
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

const READY: &str = "Shotover is now accepting inbound connections";

/// How a proxy that did not stay up ended.
#[derive(Debug)]
pub struct Exit {
    pub code: Option<i32>,
    /// Its log messages and anything else that it printed.
    pub output: String,
}

pub struct Proxy {
    builder: ProxyBuilder,
    child: Child,
    /// Set once the test has seen this run end.
    exit: Option<ExitStatus>,
    allowed: Mutex<Vec<String>>,
    /// The logs of the runs before the latest restart.
    earlier: Vec<LogLine>,
    /// Shared with a successor, which must find the same files and socket.
    janitor: Arc<Janitor>,
    log_path: PathBuf,
}

impl Proxy {
    fn spawn(builder: ProxyBuilder) -> Self {
        Self::spawn_in(Arc::new(Janitor::new()), builder)
    }

    fn spawn_in(janitor: Arc<Janitor>, builder: ProxyBuilder) -> Self {
        let log_path = janitor.folder().join(format!("{}.log", uuid::Uuid::new_v4()));
        let child = launch(&builder, &janitor, &log_path);
        let allowed = Mutex::new(builder.allowed.clone());
        Self { builder, child, exit: None, allowed, earlier: Vec::new(), janitor, log_path }
    }

    pub fn address(&self) -> SocketAddr {
        self.builder.address()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Tolerates warnings and errors that contain `text`, past or future.
    pub fn allow(&self, text: &str) {
        self.allowed.lock().unwrap().push(text.to_owned());
    }

    /// What the proxy has logged since it last started.
    pub fn log(&self) -> Vec<LogLine> {
        log::parse(&String::from_utf8_lossy(&fs::read(&self.log_path).unwrap()))
    }

    /// Waits for a line that contains `text`, and allows such lines.
    pub async fn wait_for_log(&self, text: &str) -> LogLine {
        self.wait_for_line(text, |_| true).await
    }

    /// The same, for a warning or an error.
    pub async fn wait_for_complaint(&self, text: &str) -> LogLine {
        self.wait_for_line(text, LogLine::is_complaint).await
    }

    async fn wait_for_line(&self, text: &str, qualifies: fn(&LogLine) -> bool) -> LogLine {
        self.allow(text);
        let mut deadline = Deadline::after(wait::TIMEOUT);
        loop {
            let had_exited = self.has_exited();
            if let Some(line) = self.log().into_iter().find(|line| qualifies(line) && line.message.contains(text)) {
                return line;
            }
            assert!(!had_exited, "the proxy exited without logging {text:?}");
            assert!(deadline.pause().await, "timed out waiting for the proxy to log {text:?}");
        }
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.exit.is_none(), "the proxy is not running");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        wait::until("the proxy to exit", async || self.has_exited()).await;
        *self.exit.insert(self.child.wait().unwrap())
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.exit = Some(self.child.wait().unwrap());
    }

    /// Sends SIGTERM and expects exit code 0.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait_for_exit().await;
        assert!(status.success(), "the proxy answered SIGTERM with {status}");
    }

    /// Stops the proxy and checks its log.
    pub async fn shutdown(mut self) {
        self.stop().await;
    }

    /// Stops the proxy if it is running, and starts it again at the same address.
    pub async fn restart(&mut self) {
        if self.exit.is_none() {
            self.stop().await;
        }
        self.earlier.extend(self.log());
        self.child = launch(&self.builder, &self.janitor, &self.log_path);
        self.exit = None;
        self.wait_until_ready().await;
    }

    pub fn resident_bytes(&self) -> u64 {
        self.memory("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory("VmHWM:")
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kibibytes = line.expect("the proxy is not running").trim_end_matches("kB").trim();
        kibibytes.parse::<u64>().unwrap() * 1024
    }

    pub async fn wait_until_ready(&self) {
        self.wait_for_log(READY).await;
    }

    /// Leaves the child unreaped, so that its pid cannot pass to another process.
    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let child = WaitId::Pid(Pid::from_child(&self.child));
        self.exit.is_some() || waitid(child, options).unwrap().is_some()
    }
}

impl crate::rig::RunningProxy for Proxy {
    fn address(&self) -> SocketAddr {
        self.address()
    }

    fn log(&self) -> Vec<LogLine> {
        self.log()
    }

    fn allow(&self, text: &str) {
        self.allow(text);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let died = self.exit.is_none() && self.has_exited();
        let _ = self.child.kill();
        let status = self.child.wait();
        let mut lines = std::mem::take(&mut self.earlier);
        lines.extend(self.log());
        if std::thread::panicking() {
            eprintln!("log of the proxy at {}:\n{}", self.address(), log::tail(&lines));
            return;
        }
        assert!(!died, "the proxy exited by itself ({status:?}):\n{}", log::tail(&lines));
        assert_no_complaints(lines, self.allowed.get_mut().unwrap());
    }
}

fn launch(builder: &ProxyBuilder, janitor: &Janitor, log_path: &Path) -> Child {
    let log = File::create(log_path).unwrap();
    let mut command = builder.command(janitor);
    janitor.spawn(command.stdin(Stdio::null()).stderr(log.try_clone().unwrap()).stdout(log))
}

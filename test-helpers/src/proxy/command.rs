//! A subcommand, such as `migrate copy`, as a child process.

use super::Exit;
use crate::janitor::Janitor;
use crate::wait::Deadline;
use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const OUTPUT: &str = "output";
const TIMEOUT: Duration = Duration::from_secs(600);

/// Dropping it kills the process.
pub struct RunningCommand {
    child: Child,
    janitor: Janitor,
}

impl RunningCommand {
    pub(super) fn spawn(command: &mut Command, janitor: Janitor) -> Self {
        let output = File::create(janitor.folder().join(OUTPUT)).unwrap();
        let child = janitor.spawn(command.stdin(Stdio::null()).stderr(output.try_clone().unwrap()).stdout(output));
        Self { child, janitor }
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        fs::read_to_string(self.janitor.folder().join(OUTPUT)).unwrap()
    }

    /// Waits until it has printed `text`.
    pub async fn until_it_says(&mut self, text: &str) {
        let mut deadline = Deadline::after(TIMEOUT);
        loop {
            let is_running = self.child.try_wait().unwrap().is_none();
            if self.output().contains(text) {
                return;
            }
            assert!(is_running && deadline.pause().await, "it never said {text:?}:\n{}", self.output());
        }
    }

    pub async fn exit(mut self) -> Exit {
        let mut deadline = Deadline::after(TIMEOUT);
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return Exit { code: status.code(), output: self.output() };
            }
            assert!(deadline.pause().await, "it did not end:\n{}", self.output());
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

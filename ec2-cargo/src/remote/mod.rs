//! The half that needs only SSH: copy the checkout, run a command in it, fetch the results.

mod checkout;
mod machine;
mod prompt;

use std::fs;
use std::io::{self, IsTerminal};
use std::process::Stdio;

use anyhow::{Context, Result};

pub use checkout::Checkout;
pub use machine::Machine;
pub use prompt::prompt;

use crate::process;
use crate::terminal::say;

/// The folders of the remote `target` that are brought back.
const RESULTS: [&str; 2] = ["bench", "criterion"];
const LOCAL_RESULTS: &str = "target/ec2";

pub struct Session<'a> {
    machine: &'a Machine,
    checkout: &'a Checkout,
    /// Relative to the remote home folder.
    folder: String,
}

impl<'a> Session<'a> {
    pub fn prepare(machine: &'a Machine, checkout: &'a Checkout) -> Result<Self> {
        let folder = format!("ec2-cargo/{}", checkout.label());
        process::succeed(&mut machine.script(include_str!("prepare.sh"), &[&folder])?)
            .context("cannot prepare the machine")?;
        Ok(Self { machine, checkout, folder })
    }

    /// Runs `command` in an up-to-date copy of the checkout, and returns its exit code.
    pub fn run(&self, command: &[String]) -> Result<u8> {
        self.push()?;
        let colour = if io::stderr().is_terminal() { "always" } else { "never" };
        let arguments: Vec<&str> =
            [&self.folder, colour].into_iter().chain(command.iter().map(String::as_str)).collect();
        let code = process::stream(self.machine.script(include_str!("run.sh"), &arguments)?.stdin(Stdio::piped()))?;
        self.pull().with_context(|| format!("the command ended with code {code}, but its results were not fetched"))?;
        Ok(code)
    }

    fn log_in(&self) -> Result<u8> {
        self.push()?;
        process::stream(&mut self.machine.login_shell(&self.folder)?)
    }

    fn push(&self) -> Result<()> {
        let ignored = tempfile::NamedTempFile::new()?;
        fs::write(&ignored, self.checkout.rsync_exclusions()?)?;
        let mut rsync = self.machine.rsync();
        // Times are not copied: cargo would miss an edit that was saved before the last remote build ended.
        rsync.args(["--checksum", "--links", "--perms", "--delete"]);
        rsync.args(["--exclude=.git", "--exclude=/target", "--filter=protect target/", "--filter=protect target/**"]);
        rsync.args(["--from0", "--exclude-from"]).arg(ignored.path());
        rsync.current_dir(self.checkout.root()).arg("./").arg(self.machine.path(&self.folder));
        process::succeed(&mut rsync).context("cannot copy the checkout")
    }

    fn pull(&self) -> Result<()> {
        fs::create_dir_all(self.checkout.root().join(LOCAL_RESULTS))?;
        let mut rsync = self.machine.rsync();
        rsync.args(["--times", "--checksum"]);
        rsync.args(RESULTS.map(|folder| format!("--include=/{folder}/***"))).arg("--exclude=*");
        rsync.current_dir(self.checkout.root()).arg(self.machine.path(&format!("{}/target", self.folder)));
        process::succeed(rsync.arg(LOCAL_RESULTS))?;
        if RESULTS.iter().any(|folder| self.checkout.root().join(LOCAL_RESULTS).join(folder).exists()) {
            say!("results are in {LOCAL_RESULTS}");
        }
        Ok(())
    }
}

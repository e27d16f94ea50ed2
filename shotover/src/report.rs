//! What a command prints.

use anyhow::{Result, ensure};
use std::fmt::Display;
use std::io::Write;

/// Prints a line. Unlike `println!`, it does not panic if stdout has been closed.
pub(crate) fn say(line: impl Display) {
    drop(writeln!(std::io::stdout(), "{line}"));
}

/// Such as `1 row` or `2 rows`.
pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The findings of a check, printed as they come.
#[derive(Default)]
pub(crate) struct Report {
    problems: u64,
    has_warned: bool,
}

impl Report {
    pub fn ok(&self, finding: impl Display) {
        say(format_args!("ok       {finding}"));
    }

    /// Reports something that does not fail the check.
    pub fn warning(&mut self, finding: impl Display, advice: &str) {
        self.has_warned = true;
        say(format_args!("warning  {finding}\n         {advice}"));
    }

    pub fn problem(&mut self, finding: impl Display, advice: &str) {
        self.problems += 1;
        say(format_args!("PROBLEM  {finding}\n         {advice}"));
    }

    /// The last line, or an error if there were problems.
    pub fn verdict(&self) -> Result<&'static str> {
        ensure!(self.problems == 0, "{} to fix", plural(self.problems, "problem"));
        Ok(if self.has_warned { "Nothing to fix, but read the warnings above." } else { "Nothing to fix." })
    }
}

//! Messages to the user, and the user's answers.

use std::io::{self, Write};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};

use crate::interrupt;

/// `eprintln!` panics once the terminal is gone, which is just when an instance has to be removed.
macro_rules! say {
    ($($message:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), "cargo ec2: {}", format_args!($($message)*));
    }};
}
pub(crate) use say;

/// Reads a line, or nothing at the end of input.
pub fn ask(question: &str) -> Result<Option<String>> {
    let _ = write!(io::stderr(), "{question}");
    // A signal does not end a blocked read, so another thread does the reading.
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || sender.send(io::stdin().lines().next()));
    loop {
        interrupt::check()?;
        if let Ok(line) = answer.recv_timeout(interrupt::TICK) {
            return line.transpose().context("cannot read standard input");
        }
    }
}

//! `cargo ec2 shell`. The prompt is local, so that each command sees the latest edits.

use anyhow::Result;

use super::Session;
use crate::interrupt::Interrupted;
use crate::terminal::{self, say};

const HELP: &str = "each command first copies what changed
  test [ARGS], bench [ARGS]   run ./dev
  PROGRAM [ARGS]              run anything else in the checkout, such as cargo
  login                       open a shell there
  exit                        leave, as do Ctrl-D and Ctrl-C at this prompt";

/// Returns the exit code of the last command.
pub fn prompt(session: &Session) -> Result<u8> {
    say!("{HELP}");
    let mut code = 0;
    while let Some(line) = terminal::ask("ec2> ")? {
        let Some(words) = shlex::split(&line) else {
            say!("that line has an unclosed quote");
            continue;
        };
        let outcome = match words.first().map(String::as_str) {
            None => continue,
            Some("exit") => break,
            Some("help") => {
                say!("{HELP}");
                continue;
            }
            Some("login") => session.log_in(),
            Some("test" | "bench") => session.run(&[vec!["./dev".to_owned()], words].concat()),
            Some(_) => session.run(&words),
        };
        // Neither Ctrl-C nor a dropped connection should cost the user a warm machine.
        code = match outcome {
            Ok(code) => code,
            Err(error) if error.downcast_ref().is_some_and(|signal: &Interrupted| !signal.is_ctrl_c()) => {
                return Err(error);
            }
            Err(error) => crate::report(&error),
        };
        if code != 0 {
            say!("exit code {code}");
        }
    }
    Ok(code)
}

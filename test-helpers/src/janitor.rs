//! Child processes and files that cannot outlive the test process.
//!
//! Destructors do not run for statics, on Ctrl-C or on SIGKILL. So a watchdog shell waits on a pipe
//! that only this process holds open, and cleans up when it closes.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{fs, io};

const LAST_WISH: &str = "last-wish.sh";

/// A process that was just killed may still finish a write, so removal is tried a few times.
const WATCHDOG: &str = r#"
read -r _
kill -KILL "-$1"
[ -f "$3" ] && sh "$3"
for _ in 1 2 3 4 5; do rm -rf "$2" && break; sleep 1; done
"#;

/// Owns a temporary folder and a process group, and removes both when dropped or orphaned.
pub struct Janitor {
    folder: PathBuf,
    /// Leads the process group, so that its id stays ours while other members come and go.
    anchor: Child,
    watchdog: Child,
}

impl Janitor {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("shotover-").tempdir().unwrap().keep();
        let anchor = spawn_in_own_group(&mut Command::new("cat"));
        let watchdog = spawn_in_own_group(
            Command::new("sh")
                .args(["-c", WATCHDOG, "watchdog", &anchor.id().to_string()])
                .args([&folder, &folder.join(LAST_WISH)]),
        );
        Self { folder, anchor, watchdog }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Starts `command`, which will be killed along with its descendants.
    pub fn spawn(&self, command: &mut Command) -> Child {
        self.try_spawn(command).unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()))
    }

    pub fn try_spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.anchor.id().cast_signed()).spawn()
    }

    /// Sets a shell script to run after the processes are killed and before the folder is removed.
    pub fn finally(&self, script: &str) {
        fs::write(self.folder.join(LAST_WISH), script).unwrap();
    }
}

impl Default for Janitor {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // `wait` closes the child's stdin first.
        let _ = self.watchdog.wait();
        let _ = self.anchor.wait();
    }
}

/// A group of its own keeps the process out of reach of the terminal's Ctrl-C.
fn spawn_in_own_group(command: &mut Command) -> Child {
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().unwrap()
}

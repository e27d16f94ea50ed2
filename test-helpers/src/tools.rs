//! Runs outside programs, and keeps what they fetch or build in the user's cache.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

pub fn cache_folder() -> PathBuf {
    let default = || env::home_dir().expect("no home folder").join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(default, PathBuf::from).join("shotover")
}

/// The cached folder `name`. If it is missing, one process runs `fill` on it while the others wait.
pub fn cached(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let folder = cache_folder().join(name);
    let complete = folder.join(".complete");
    let _lock = lock(name);
    if !complete.exists() {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).unwrap();
        fill(&folder);
        File::create(complete).unwrap();
    }
    folder
}

/// Excludes all other threads and processes of this user until the file is dropped.
pub fn lock(name: &str) -> File {
    fs::create_dir_all(cache_folder()).unwrap();
    let file = File::create(cache_folder().join(format!("{name}.lock"))).unwrap();
    file.lock().unwrap();
    file
}

/// Runs `command` to a successful end, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    try_run(command).unwrap_or_else(|failure| panic!("{failure}"))
}

pub fn try_run(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if output.status.success() {
        Ok(stdout.into_owned())
    } else {
        Err(format!("{command:?} ended with {}:\n{stdout}{stderr}", output.status))
    }
}

/// Tells the user about a long wait. Unlike `eprintln!`, the test harness does not capture it.
pub fn announce(progress: &str) {
    let _ = writeln!(io::stderr(), "{progress}");
}

//! One test's laptop: a checkout, and an environment from which only loopback can be reached.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use test_helpers::janitor::Janitor;
use test_helpers::{loopback, tools, wait};

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ec2");

pub struct World {
    pub janitor: Janitor,
    pub sshd_port: u16,
    pub variables: Vec<(&'static str, String)>,
}

impl World {
    /// `dev` is the body of the checkout's `./dev`.
    pub fn new(dev: &str) -> Self {
        let world = Self { janitor: Janitor::new(), sshd_port: loopback::reserve_port(), variables: Vec::new() };
        world.script("check out/dev", dev);
        world.write("ssh_config", "");
        tools::run(world.command("git").args(["init", "--quiet"]));
        world
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.janitor.folder().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub fn write(&self, relative: &str, content: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    pub fn script(&self, relative: &str, body: &str) {
        self.write(relative, &format!("#!/bin/bash\n{body}\n"));
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Inherits none of the developer's credentials or settings.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.path("check out"));
        command.env("PATH", format!("{FIXTURES}/shims:{}", env::var("PATH").unwrap()));
        command.env("WORLD", self.janitor.folder()).env("HOME", self.path("it's home")).env("USER", "developer");
        command.env("REAL_SSH", program_path("ssh")).env("SSHD_PORT", self.sshd_port.to_string());
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Run {
        let [stdout, stderr] = ["out", "err"].map(|name| self.path(&format!("{name}-{}", fastrand::u64(..))));
        let mut command = self.command(env!("CARGO_BIN_EXE_ec2-cargo"));
        command.args(arguments).stdin(Stdio::piped()).process_group(0);
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Run { child: command.spawn().unwrap(), stdout, stderr }
    }
}

/// A running `cargo ec2`, in a process group of its own as it would be in a terminal.
pub struct Run {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Run {
    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(text, |run| (run.stdout() + &run.stderr()).contains(text));
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, check: impl Fn(&Self) -> bool) {
        until(what, || {
            let ended = self.child.try_wait().unwrap().is_some();
            let happened = check(self);
            assert!(happened || !ended, "it ended before {what:?}");
            happened
        });
    }

    #[track_caller]
    pub fn ends_with(&mut self, code: i32, message: &str) {
        drop(self.child.stdin.take());
        until("cargo ec2 to end", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.stderr());
        assert!(self.stderr().contains(message), "no {message:?} in:\n{}", self.stderr());
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::KILL);
            self.child.wait().unwrap();
        }
        if thread::panicking() {
            eprintln!("cargo ec2 said:\n{}", self.stderr());
        }
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    let deadline = Instant::now() + 2 * wait::TIMEOUT;
    while !check() {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

pub fn program_path(name: &str) -> PathBuf {
    let folders =
        env::split_paths(&env::var_os("PATH").unwrap()).chain([Path::new("/usr/sbin").into()]).collect::<Vec<_>>();
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing: these tests need OpenSSH (client and server) and rsync"))
}

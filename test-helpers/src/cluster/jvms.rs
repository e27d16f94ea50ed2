//! Nodes as child processes, each on a loopback address of its own.

use super::config::NodeHome;
use super::host::{Action, Host};
use super::{Version, install};
use crate::janitor::Janitor;
use crate::{loopback, tools};
use rustix::process::{Pid, Signal, kill_process};
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

const OUTPUT: &str = "output";

pub(super) struct Jvms {
    java: PathBuf,
    lib: PathBuf,
    children: Mutex<Vec<Child>>,
    janitor: Arc<Janitor>,
}

impl Jvms {
    pub fn new(version: Version, janitor: Arc<Janitor>) -> Self {
        let java = install::jdk(version).join("bin/java");
        Self { java, lib: install::jars(version), children: Mutex::default(), janitor }
    }

    fn spawn(&self, home: &NodeHome) -> Child {
        let output = File::create(home.folder.join(OUTPUT)).unwrap();
        self.janitor.spawn(
            Command::new(&self.java)
                .args(home.server_args(&self.lib))
                .current_dir(&home.folder)
                .stdin(Stdio::null())
                .stderr(output.try_clone().unwrap())
                .stdout(output),
        )
    }
}

impl Host for Jvms {
    fn description(&self) -> String {
        "as local JVMs".to_owned()
    }

    fn assign_address(&self, _index: usize) -> Ipv4Addr {
        loopback::reserve()
    }

    fn create(&self, homes: &[NodeHome]) {
        let children: Vec<Child> = homes.iter().map(|home| self.spawn(home)).collect();
        self.children.lock().unwrap().extend(children);
    }

    fn restart(&self, index: usize, home: &NodeHome) {
        let child = self.spawn(home);
        self.children.lock().unwrap()[index] = child;
    }

    fn act(&self, index: usize, action: Action) {
        let signal = match action {
            Action::Terminate => Signal::TERM,
            Action::Kill => Signal::KILL,
            Action::Freeze => Signal::STOP,
            Action::Thaw => Signal::CONT,
        };
        let child = &mut self.children.lock().unwrap()[index];
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(child), signal).unwrap();
        }
    }

    fn is_running(&self, index: usize) -> bool {
        self.children.lock().unwrap()[index].try_wait().unwrap().is_none()
    }

    fn output(&self, _index: usize, home: &NodeHome) -> String {
        fs::read_to_string(home.folder.join(OUTPUT)).unwrap_or_default()
    }

    fn nodetool(&self, _index: usize, home: &NodeHome, command: &[&str]) -> String {
        tools::run(Command::new(&self.java).args(home.nodetool_args(&self.lib, command)))
    }
}

impl Drop for Jvms {
    fn drop(&mut self) {
        for child in self.children.get_mut().into_iter().flatten() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

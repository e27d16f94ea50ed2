//! Nodes as containers under Docker Compose, on a bridge that leads nowhere else.
//!
//! The image supplies only Java and the jars. The cluster's folder is mounted at its own path, so
//! a node has the same files and options as a local JVM.

use super::config::NodeHome;
use super::host::{Action, Host};
use super::{START_TIMEOUT, Version, image};
use crate::janitor::Janitor;
use crate::tools::{run, try_run};
use docker_compose_runner::{DockerCompose, Image};
use rustix::process::{getgid, getuid};
use serde_json::{Map, Value, json};
use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

pub(super) fn docker(args: &[&str]) -> Command {
    let mut command = Command::new("docker");
    command.args(args);
    command
}

pub(super) fn check_engine() -> Result<(), String> {
    try_run(&mut docker(&["version"]))?;
    try_run(&mut docker(&["compose", "version"])).map(drop)
}

pub(super) struct Containers {
    /// Of the Compose project and of its network.
    name: String,
    image: &'static str,
    subnet: Ipv4Addr,
    services: Mutex<Map<String, Value>>,
    compose: Mutex<Option<DockerCompose>>,
    janitor: Arc<Janitor>,
}

impl Containers {
    pub fn new(version: Version, janitor: Arc<Janitor>) -> Self {
        let image = image::obtain(version);
        let name = format!("shotover-{:08x}", fastrand::u32(..));
        // Repeated, because a `compose up` that was under way may add a container meanwhile.
        janitor.finally(&format!(
            "for _ in 1 2 3 4 5; do
                 docker compose --project-name {name} down --timeout 0 --volumes
                 docker network rm {name} && break
                 sleep 2
             done"
        ));
        let subnet = create_network(&name);
        Self { name, image, subnet, services: Mutex::default(), compose: Mutex::default(), janitor }
    }

    fn container(&self, index: usize) -> String {
        format!("{}-node{index}", self.name)
    }

    fn service(&self, index: usize, home: &NodeHome) -> Value {
        let folder = self.janitor.folder();
        json!({
            "image": self.image,
            "container_name": self.container(index),
            "entrypoint": ["java"],
            "command": home.server_args(Path::new(image::LIB)),
            "working_dir": home.folder,
            "user": format!("{}:{}", getuid().as_raw(), getgid().as_raw()),
            "volumes": [{"type": "bind", "source": folder, "target": folder}],
            "networks": {"cluster": {"ipv4_address": self.assign_address(index)}},
        })
    }
}

impl Host for Containers {
    fn description(&self) -> String {
        format!("in Docker, from {}", self.image)
    }

    fn assign_address(&self, index: usize) -> Ipv4Addr {
        // The first address is the bridge's.
        Ipv4Addr::from_bits(self.subnet.to_bits() + 2 + index as u32)
    }

    fn create(&self, homes: &[NodeHome]) {
        let mut services = self.services.lock().unwrap();
        let mut added = Vec::new();
        for home in homes {
            let index = services.len();
            added.push(format!("node{index}"));
            services.insert(format!("node{index}"), self.service(index, home));
        }
        let project = json!({
            "name": self.name,
            "services": *services,
            "networks": {"cluster": {"name": self.name, "external": true}},
        });
        let path = self.janitor.folder().join("compose.yaml");
        fs::write(&path, yaml_serde::to_string(&project).unwrap()).unwrap();
        let path = path.to_str().unwrap();

        let mut compose = self.compose.lock().unwrap();
        if compose.is_some() {
            run(docker(&["compose", "--file", path, "up", "--detach"]).args(added));
        } else {
            // The runner polls without pause, so it only waits for a first line and leaves the rest to us.
            let waiter = Image { name: self.image, log_regex_to_wait_for: "INFO", timeout: START_TIMEOUT };
            *compose = Some(DockerCompose::new(Vec::leak(vec![waiter]), |_| {}, path));
        }
    }

    fn restart(&self, index: usize, _home: &NodeHome) {
        run(&mut docker(&["start", &self.container(index)]));
    }

    fn act(&self, index: usize, action: Action) {
        let signal = match action {
            Action::Terminate => "TERM",
            Action::Kill => "KILL",
            Action::Freeze => "STOP",
            Action::Thaw => "CONT",
        };
        if let Err(failure) = try_run(&mut docker(&["kill", "--signal", signal, &self.container(index)])) {
            assert!(!self.is_running(index), "{failure}");
        }
    }

    fn is_running(&self, index: usize) -> bool {
        run(&mut docker(&["inspect", "--format", "{{.State.Running}}", &self.container(index)])).trim() == "true"
    }

    fn output(&self, index: usize, _home: &NodeHome) -> String {
        let logs = docker(&["logs", &self.container(index)]).output().unwrap();
        String::from_utf8_lossy(&[logs.stdout, logs.stderr].concat()).into_owned()
    }

    fn nodetool(&self, index: usize, home: &NodeHome, command: &[&str]) -> String {
        run(docker(&["exec", &self.container(index), "java"]).args(home.nodetool_args(Path::new(image::LIB), command)))
    }
}

/// The engine refuses a subnet that overlaps another, which keeps concurrent clusters apart.
fn create_network(name: &str) -> Ipv4Addr {
    let mut failure = String::new();
    for _ in 0..20 {
        let subnet = Ipv4Addr::new(10, 213, fastrand::u8(..), 0);
        match try_run(&mut docker(&["network", "create", "--internal", "--subnet", &format!("{subnet}/24"), name])) {
            Ok(_) => return subnet,
            Err(latest) => failure = latest,
        }
    }
    panic!("{failure}")
}

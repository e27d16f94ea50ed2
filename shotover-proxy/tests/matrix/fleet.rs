//! The Helm chart's pods, run as processes: its arguments, environment and files, with a hosts file for DNS.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use test_helpers::drivers::{Driver, Options};
use test_helpers::proxy::Proxy;
use test_helpers::{http, tools, wait};
use yaml_serde::Deserializer;

use crate::backend::{Backend, builder};
use crate::steady_writer::{Damage, Pace, SteadyWriter, damage_from, finish_round};

const SERVICE: &str = "shotover.default.svc";
const TOKEN: &str = "the-token";

struct Release {
    folder: TempDir,
    values: Value,
    manifests: Vec<Value>,
    pods: Vec<Proxy>,
}

impl Release {
    fn install(backend: &Backend) -> Self {
        let values = json!({
            "image": {"repository": "unused"},
            "cassandra": {"contactPoints": backend.cluster.addresses(), "dataCenter": "dc1"},
            "racks": [{"name": "rack1"}, {"name": "rack2"}],
            "tokenSecret": "token",
            // The pods share this machine's network.
            "bindAddress": "${POD_IP}",
        });
        let mut release =
            Self { folder: tempfile::tempdir().unwrap(), values, manifests: Vec::new(), pods: Vec::new() };
        release.upgrade();
        release.publish_endpoints();
        release
    }

    fn path(&self, in_pod: &str) -> PathBuf {
        self.folder.path().join(in_pod.trim_start_matches('/'))
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.manifests.iter().filter(|manifest| manifest["kind"] == kind).collect()
    }

    /// Renders the chart, and fills the pods' volumes.
    fn upgrade(&mut self) {
        fs::write(self.path("values.json"), self.values.to_string()).unwrap();
        let template = ["template", "shotover", "../packaging/helm/shotover", "--namespace=default", "--values"];
        let rendered = tools::run(Command::new("helm").args(template).arg(self.path("values.json")));
        self.manifests =
            Deserializer::from_str(&rendered).map(|it| serde::Deserialize::deserialize(it).unwrap()).collect();
        let pod = &self.all("Deployment")[0]["spec"]["template"]["spec"];
        for mount in pod["containers"][0]["volumeMounts"].as_array().unwrap() {
            let volume = pod["volumes"].as_array().unwrap().iter().find(|it| it["name"] == mount["name"]).unwrap();
            let config_map =
                self.all("ConfigMap").into_iter().find(|it| it["metadata"]["name"] == volume["configMap"]["name"]);
            let files = config_map.map_or_else(|| json!({"token": TOKEN}), |it| it["data"].clone());
            let folder = self.path(mount["mountPath"].as_str().unwrap());
            fs::create_dir_all(&folder).unwrap();
            for (name, text) in files.as_object().unwrap() {
                fs::write(folder.join(name), text.as_str().unwrap()).unwrap();
            }
        }
    }

    /// The file is overwritten in place, at one length, so that no lookup finds it empty.
    fn publish_endpoints(&self) {
        let lines = String::from_iter(self.pods.iter().map(|pod| format!("{} {SERVICE}\n", pod.address().ip())));
        let file = fs::File::options().write(true).create(true).truncate(false).open(self.path("hosts")).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, format!("{lines:1000}\n").as_bytes(), 0).unwrap();
    }

    async fn start_pod(&self, rack: usize) -> Proxy {
        let container = &self.all("Deployment")[rack]["spec"]["template"]["spec"]["containers"][0];
        let arguments = container["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        let folder = self.path(container["workingDir"].as_str().unwrap());
        let mut pod =
            builder().as_pod(&folder, &self.path("hosts")).args(arguments).allow("Cannot look up the siblings");
        let ip = pod.address().ip();
        for variable in container["env"].as_array().unwrap() {
            let is_ip = variable["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP";
            let value = if is_ip { ip.to_string() } else { variable["value"].as_str().unwrap().into() };
            pod = pod.env(variable["name"].as_str().unwrap(), value);
        }
        let (pod, probe) = (pod.start().await, container["readinessProbe"]["httpGet"]["path"].as_str().unwrap());
        wait::until("readiness", async || matches!(http::get(http_port(&pod), probe).await, Ok((200, _)))).await;
        pod
    }

    async fn add_pods(&mut self, racks: &[usize]) {
        let added = join_all(racks.iter().map(|&rack| self.start_pod(rack))).await;
        self.pods.extend(added);
        self.publish_endpoints();
    }

    /// Takes pods out of DNS and signals them at the same moment, as Kubernetes does.
    async fn keep_only_the_last_pod(&mut self) {
        let mut stopping = Vec::from_iter(self.pods.drain(..self.pods.len() - 1));
        self.publish_endpoints();
        let grace = self.all("Deployment")[0]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"].as_u64();
        let stopped = join_all(stopping.iter_mut().map(Proxy::stop));
        tokio::time::timeout(Duration::from_secs(grace.unwrap()), stopped)
            .await
            .expect("the grace period is too short");
    }

    async fn until_known_to(&self, writers: &[SteadyWriter]) {
        let mut pods = Vec::from_iter(self.pods.iter().map(Proxy::address));
        pods.sort();
        for writer in writers {
            let is_known = async || Some(writer.hosts()).filter(|hosts| *hosts != pods).map_or(Ok(()), Err);
            wait::until_ok(&format!("{} to know {pods:?}", writer.driver), is_known).await;
        }
        finish_round(writers).await;
    }
}

fn http_port(pod: &Proxy) -> SocketAddr {
    SocketAddr::new(pod.address().ip(), 9001)
}

/// `sending` is how many of the drivers must use every pod.
async fn damage_from_scaling(drivers: &[Driver], pace: Pace, sending: usize) -> Vec<(Driver, Damage)> {
    let mut release = Release::install(Backend::three_racks().await);
    release.add_pods(&[0, 1]).await;
    damage_from(drivers, Options::new(release.pods[0].address()), pace, async |writers| {
        release.until_known_to(writers).await;
        release.add_pods(&[0, 1, 1]).await;
        release.until_known_to(writers).await;

        let rule = json!({"name": "everywhere", "match": {"table": "lists"}, "action": "Count"});
        release.values["transforms"] = json!([{"QueryRules": {"rules": [rule]}}]);
        release.upgrade();
        for port in release.pods.iter().map(http_port) {
            wait::until_ok("the rule to arrive, and the drivers to send here", async || {
                let status = http::request_as(Some(&format!("Bearer {TOKEN}")), port, "GET", "/status.json", "").await;
                let status: Value = serde_json::from_str(&status.unwrap().1).unwrap();
                let writes = status["statements"].as_array().unwrap().iter().find(|it| it["keyspace"] == "steady");
                let senders = writes.map_or(0, |it| it["senders"].as_array().unwrap().len());
                (status["rules"][0]["rule"] == "everywhere" && senders >= sending).then_some(()).ok_or(status)
            })
            .await;
            assert_eq!(http::get(port, "/metrics").await.unwrap().0, 401);
        }

        release.keep_only_the_last_pod().await;
        release.until_known_to(writers).await;
    })
    .await
}

#[tokio::test]
async fn the_charts_pods_scale_from_two_to_five_to_one_and_fail_no_write() {
    assert_eq!(damage_from_scaling(&[Driver::Java, Driver::Python, Driver::Scylla], Pace::FLAT_OUT, 3).await, []);
}

/// It prints the figures of `docs/reload.md`.
#[tokio::test]
#[ignore = "some of these drivers take no redirect, and fail writes; run by ./dev test --full"]
async fn the_other_drivers_follow_and_lose_or_repeat_no_write() {
    let drivers = [Driver::Gocql, Driver::Gocql2, Driver::Java3, Driver::Node, Driver::Acsylla];
    // Node sends nothing to a node that joins later while older ones last. cdrs-tokio never does, and so is left out.
    for (driver, damage) in damage_from_scaling(&drivers, Pace::BURSTS, drivers.len() - 1).await {
        assert!(damage.is_only_errors(), "{driver}: {damage:?}");
    }
}

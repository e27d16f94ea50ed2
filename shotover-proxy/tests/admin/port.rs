//! A proxy with its HTTP port open.

use serde_json::Value;
use std::net::SocketAddr;
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::scripted::{DATA_CENTER, ScriptedCluster};
use test_helpers::wire::{Client, Request, opcode};
use test_helpers::{http, wait};

pub const BINARY: &str = env!("CARGO_BIN_EXE_shotover-proxy");

pub fn in_front_of(cluster: &ScriptedCluster) -> ProxyBuilder {
    ProxyBuilder::new(BINARY).cluster_sink(&cluster.addresses(), DATA_CENTER, "rack1").unhurried()
}

pub async fn start(builder: ProxyBuilder) -> (Proxy, Port) {
    let port = Port(SocketAddr::new(builder.address().ip(), 9001));
    (builder.args(["--admin", &port.0.to_string()]).start().await, port)
}

/// A client that introduces itself as drivers do.
pub async fn application(proxy: &Proxy, name: &str, login: Option<(&str, &str)>) -> Client {
    let mut client = Client::to(proxy.address()).open().await.unwrap();
    let options = [("APPLICATION_NAME", name), ("DRIVER_NAME", "Test driver"), ("DRIVER_VERSION", "1.0")];
    if client.call(Request::startup(&options)).await.unwrap().opcode() == opcode::AUTHENTICATE {
        let (role, password) = login.unwrap();
        client.call(Request::login(role, password)).await.unwrap().ok().unwrap();
    }
    client
}

#[derive(Clone, Copy)]
pub struct Port(pub SocketAddr);

impl Port {
    /// The status and the body.
    pub async fn request(self, method: &str, path: &str, body: &str) -> (u16, String) {
        http::request(self.0, method, path, body).await.unwrap()
    }

    pub async fn get(self, path: &str) -> (u16, String) {
        self.request("GET", path, "").await
    }

    pub async fn metrics(self) -> Metrics {
        Metrics(self.get("/metrics").await.1)
    }

    pub async fn status_when(self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait::until_ok(what, async || {
            let text = self.get("/status.json").await.1;
            Some(serde_json::from_str(&text).unwrap()).filter(&holds).ok_or(text)
        })
        .await
    }
}

pub struct Metrics(pub String);

impl Metrics {
    /// Of the series of this name whose labels contain `labels`. There must be one.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &str) -> f64 {
        let series = self.0.lines().filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(labels));
        let values = series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} with {labels} in\n{}", self.0))
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The first item of `list` with this `value` under `key`, or null.
pub fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    items(list).iter().find(|item| item[key] == value).unwrap_or(&Value::Null)
}

//! A scripted cluster with a proxy for its first rack, and the checks that most tests share.
//!
//! The same tests can be written for a proxy that is a process, and for one in the simulator.

use crate::proxy::{LogLine, ProxyBuilder};
use crate::scripted::{DATA_CENTER, KEYSPACE, READ, ScriptedCluster, ScriptedSpec, WRITE};
use crate::wait;
use crate::wire::{Client, Connector, Event, Reply, Request, Version};
use anyhow::{Result, ensure};
use serde_json::Value;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

/// Where a proxy runs.
pub trait Host {
    type Proxy: RunningProxy;

    const HAS_REAL_CLOCK: bool = true;

    fn builder() -> ProxyBuilder;

    fn start(builder: ProxyBuilder) -> impl Future<Output = Self::Proxy>;
}

pub trait RunningProxy {
    fn address(&self) -> SocketAddr;

    fn log(&self) -> Vec<LogLine>;

    /// Tolerates warnings and errors that contain `text`, past or future.
    fn allow(&self, text: &str);
}

pub const MIB: usize = 1 << 20;

/// Every node is a replica of everything, so node 0 gets all requests while it is well.
pub fn three_racks() -> ScriptedSpec {
    ScriptedCluster::racks(&["rack1", "rack2", "rack3"])
}

pub fn one_node() -> ScriptedSpec {
    ScriptedCluster::racks(&["rack1"])
}

pub fn table_created(name: &str) -> Event {
    let (change, target) = ("CREATED".into(), "TABLE".into());
    Event::Schema { change, target, keyspace: KEYSPACE.into(), name: Some(name.into()) }
}

pub struct Rig<H: Host> {
    pub proxy: H::Proxy,
    pub cluster: ScriptedCluster,
}

impl<H: Host> Rig<H> {
    pub fn proxy_for(cluster: &ScriptedCluster) -> ProxyBuilder {
        let proxy = H::builder().cluster_sink(&cluster.addresses(), DATA_CENTER, "rack1");
        if H::HAS_REAL_CLOCK { proxy.unhurried() } else { proxy }
    }

    pub async fn start(nodes: ScriptedSpec) -> Self {
        Self::start_with(nodes, |proxy| proxy).await
    }

    pub async fn start_with(nodes: ScriptedSpec, configure: impl FnOnce(ProxyBuilder) -> ProxyBuilder) -> Self {
        Self::before(nodes.start(), configure).await
    }

    /// Starts a proxy in front of a cluster that is running.
    pub async fn before(cluster: ScriptedCluster, configure: impl FnOnce(ProxyBuilder) -> ProxyBuilder) -> Self {
        Self { proxy: H::start(configure(Self::proxy_for(&cluster))).await, cluster }
    }

    /// With the `limits` of the source.
    pub async fn limited(limits: Value) -> Self {
        Self::start_with(one_node(), |proxy| proxy.source_key("limits", limits)).await
    }

    /// Allows complaints that name any of the nodes.
    pub fn expecting_trouble(self) -> Self {
        self.cluster.addresses().iter().for_each(|node| self.proxy.allow(&node.to_string()));
        self
    }

    pub fn connector(&self) -> Connector {
        Client::to(self.proxy.address())
    }

    pub async fn client(&self) -> Result<Client> {
        self.client_of(Version::V4).await
    }

    /// A client that has been served once, so the proxy's connection for it is open.
    pub async fn client_of(&self, version: Version) -> Result<Client> {
        let mut client = self.connector().version(version).connect().await?;
        served(&mut client).await?;
        Ok(client)
    }

    /// The nodes that ran a fresh read.
    pub async fn route(&self, client: &mut Client) -> Result<Vec<usize>> {
        Ok(self.cluster.nodes_that_ran(served(client).await?))
    }

    pub async fn wait_until_routed_to(&self, node: usize, client: &mut Client) {
        wait::until_ok("reads to go to the node", async || {
            let route = self.route(client).await?;
            ensure!(route == [node], "the last went to {route:?}");
            Ok(())
        })
        .await;
    }

    pub async fn wait_until_received(&self, key: &str, times: usize) {
        wait::until("requests to reach a node", async || self.cluster.count(|it| it.has_key(key)) >= times).await;
    }

    /// Returns when they have all reached a node. Their replies are left unread.
    pub async fn send_reads(&self, client: &mut Client, key: &str, times: usize) -> Result<()> {
        let earlier = self.cluster.count(|it| it.has_key(key));
        for _ in 0..times {
            client.queue(read(key));
        }
        client.flush().await?;
        self.wait_until_received(key, earlier + times).await;
        Ok(())
    }

    /// The lines of the proxy's log that name a node and contain `text`.
    pub fn log_about(&self, node: usize, text: &str) -> Vec<String> {
        let address = self.cluster.node(node).address.to_string();
        let messages = self.proxy.log().into_iter().map(|line| line.message);
        messages.filter(|message| message.contains(&address) && message.contains(text)).collect()
    }

    pub async fn wait_for_log_about(&self, node: usize, text: &str) -> String {
        wait::until(&format!("a line saying that node {node} {text}"), async || !self.log_about(node, text).is_empty())
            .await;
        self.log_about(node, text).remove(0)
    }
}

pub fn read(key: &str) -> Request {
    Request::query(READ).value(key)
}

pub fn write(key: &str) -> Request {
    Request::query(WRITE).value(key).value("value")
}

pub fn fresh_key() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("key {}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Checks that the client's next reply is the right answer to a fresh read. Returns its key.
pub async fn served(client: &mut Client) -> Result<String> {
    let key = fresh_key();
    is_row_of(&client.call(read(&key)).await?, &key)?;
    Ok(key)
}

pub fn is_row_of(reply: &Reply, key: &str) -> Result<()> {
    let keys = reply.rows()?.column::<String>("key")?;
    ensure!(keys == [key], "asked for {key:?} and got {keys:?}");
    Ok(())
}

/// Checks for an error of this code that mentions `text`.
pub fn is_error(reply: &Reply, code: i32, text: &str) -> Result<()> {
    let error = reply.error()?;
    ensure!(error.code == code && error.message.contains(text), "expected {code:#06x} with {text:?}, got {error}");
    Ok(())
}

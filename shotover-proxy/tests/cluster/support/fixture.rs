//! The two clusters that all tests share, and the rule for taking turns on them.

use anyhow::Result;
use serde_json::json;
use std::net::SocketAddr;
use std::ops::Deref;
use test_helpers::cluster::{Cluster, ClusterSpec};
use test_helpers::proxy::ProxyBuilder;
use test_helpers::wait;
use test_helpers::wire::{Client, Request, consistency};
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard};
use uuid::Uuid;

/// The nodes of the main cluster, by rack.
pub const RACK1: [usize; 2] = [0, 1];
pub const RACK2: [usize; 2] = [2, 3];
pub const RACK3: [usize; 1] = [4];
pub const DC1: [usize; 5] = [0, 1, 2, 3, 4];
pub const DC2: [usize; 1] = [5];

/// The keyspaces of the main cluster. Each has the table `kv (k int PRIMARY KEY, v text)`.
const KEYSPACES: [(&str, &str); 7] = [
    ("rf1", "'NetworkTopologyStrategy', 'dc1': 1"),
    ("rf2", "'NetworkTopologyStrategy', 'dc1': 2"),
    ("rf3", "'NetworkTopologyStrategy', 'dc1': 3, 'dc2': 1"),
    ("rf4", "'NetworkTopologyStrategy', 'dc1': 4"),
    ("rf5", "'NetworkTopologyStrategy', 'dc1': 5"),
    ("simple2", "'SimpleStrategy', 'replication_factor': 2"),
    ("only_dc2", "'NetworkTopologyStrategy', 'dc1': 0, 'dc2': 1"),
];

/// `rf1.kv` holds these keys from the start, each with its number as text. No test changes them.
pub const SEEDED_KEYS: std::ops::Range<i32> = 0..1000;

/// Covers both clusters, since restarting a node of one starves the other of CPU.
static TURNS: RwLock<()> = RwLock::const_new(());

/// A test's turn on a cluster. Declare it first, so that it outlasts the test's proxies.
pub struct Lease<Guard> {
    cluster: &'static Cluster,
    _turn: Guard,
}

impl<Guard> Deref for Lease<Guard> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

/// The main cluster, beside other tests: no faults, no DDL, and no counting of what others cause.
pub async fn shared() -> Lease<RwLockReadGuard<'static, ()>> {
    static RECOVERING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let turn = TURNS.read().await;
    let _one_at_a_time = RECOVERING.lock().await;
    lease(main_cluster().await, turn).await
}

/// The main cluster, with no other test running.
pub async fn exclusive() -> Lease<impl Sized> {
    let turn = TURNS.write().await;
    lease(main_cluster().await, turn).await
}

/// Three racks of one node, for killing and joining. It has the keyspaces `rf1` and `rf3`.
pub async fn expendable() -> Lease<impl Sized> {
    let turn = TURNS.write().await;
    lease(small_cluster().await, turn).await
}

/// The same, and a node of the main cluster, which has the same name and the same tables.
pub async fn expendable_and_stranger() -> (Lease<impl Sized>, SocketAddr) {
    let cluster = expendable().await;
    main_cluster().await.recover().await;
    (cluster, main_cluster().await.node(0).direct_address)
}

async fn small_cluster() -> &'static Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let keyspaces = [KEYSPACES[0], ("rf3", "'NetworkTopologyStrategy', 'dc1': 3")];
    // A leaving node waits for the longer of this and the ring delay. It would be 20 s, and no test here has a batch.
    let spec =
        ClusterSpec::racks(&["rack1", "rack2", "rack3"]).property("cassandra.batchlog.replay_timeout_in_ms", "5000");
    CLUSTER.get_or_init(|| start(spec, &keyspaces)).await
}

async fn lease<Guard>(cluster: &'static Cluster, turn: Guard) -> Lease<Guard> {
    cluster.recover().await;
    Lease { cluster, _turn: turn }
}

async fn main_cluster() -> &'static Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let echoes_payloads = "org.apache.cassandra.cql3.CustomPayloadMirroringQueryHandler";
    let spec = ClusterSpec::racks(&["rack1", "rack1", "rack2", "rack2", "rack3"])
        .data_center("dc2", &["remote"])
        .setting("user_defined_functions_enabled", json!(true))
        .property("cassandra.custom_query_handler_class", echoes_payloads)
        // Makes DDL five times cheaper. Safe only because these nodes are never killed.
        .property("cassandra.test.flush_local_schema_changes", "false");
    CLUSTER.get_or_init(|| start(spec, &KEYSPACES)).await
}

async fn start(spec: ClusterSpec, keyspaces: &[(&str, &str)]) -> Cluster {
    let cluster = spec.relays().start().await;
    let schema = keyspaces.iter().flat_map(|(name, replication)| {
        // Reads ask every replica, so that Cassandra itself rides out the loss of one.
        let table = format!("CREATE TABLE {name}.kv (k int PRIMARY KEY, v text) WITH speculative_retry = 'ALWAYS'");
        [format!("CREATE KEYSPACE {name} WITH replication = {{'class': {replication}}}"), table]
    });
    define(&cluster, schema).await.unwrap();

    let mut client = direct(&cluster, 0).await.unwrap();
    let insert = client.prepare("INSERT INTO rf1.kv (k, v) VALUES (?, ?)").await.unwrap();
    let rows = SEEDED_KEYS.map(|key| insert.execute().value(key).value(key.to_string()).consistency(consistency::ALL));
    run_all(&mut client, rows).await.unwrap();
    cluster
}

/// A client of one node, past its relay.
pub async fn direct(cluster: &Cluster, node: usize) -> Result<Client> {
    Client::connect(cluster.node(node).direct_address).await
}

/// Runs DDL directly, and waits once for all nodes to agree.
pub async fn define(cluster: &Cluster, statements: impl IntoIterator<Item = impl Into<Request>>) -> Result<()> {
    let mut clients = Vec::new();
    for node in cluster.nodes() {
        clients.push(direct(cluster, node.index).await?);
    }
    for statement in statements {
        clients[0].call(statement).await?.ok()?;
    }
    let version = schema_version(&mut clients[0]).await?;
    for client in &mut clients {
        wait::until("schema agreement", async || schema_version(client).await.unwrap() == version).await;
    }
    Ok(())
}

pub async fn schema_version(client: &mut Client) -> Result<Uuid> {
    client.call("SELECT schema_version FROM system.local WHERE key='local'").await?.rows()?.get(0, "schema_version")
}

/// Pipelines requests, and fails on the first that is refused.
pub async fn run_all(client: &mut Client, requests: impl IntoIterator<Item = impl Into<Request>>) -> Result<()> {
    let requests: Vec<Request> = requests.into_iter().map(Into::into).collect();
    for some in requests.chunks(64) {
        for reply in client.pipeline(some.to_vec()).await? {
            reply.ok()?;
        }
    }
    Ok(())
}

pub fn proxy() -> ProxyBuilder {
    ProxyBuilder::new(env!("CARGO_BIN_EXE_shotover-proxy"))
}

/// A proxy that stays in its rack however slow a busy machine makes it.
pub fn proxy_in(cluster: &Cluster, rack: &str) -> ProxyBuilder {
    let node = cluster.nodes().into_iter().find(|node| node.rack == rack).unwrap();
    proxy().cluster_sink(&[node.address], &node.data_center, rack).unhurried()
}

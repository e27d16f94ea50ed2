//! An old cluster and a new one, proxies between them, and a reader that goes round the proxies.

use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use test_helpers::cluster::{Cluster, ClusterSpec, SUPERUSER, Version};
use test_helpers::http;
use test_helpers::proxy::{ProxyBuilder, RunningCommand, ShotoverNode};
use test_helpers::wire::{Client, Request, Value, consistency};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

const BINARY: &str = env!("CARGO_BIN_EXE_shotover-proxy");
const ADMIN_PORT: u16 = 9001;

pub struct Rig {
    pub old: Arc<Cluster>,
    pub new: Arc<Cluster>,
    pub proxies: Vec<ShotoverNode>,
    _turn: MutexGuard<'static, ()>,
}

static TURN: Mutex<()> = Mutex::const_new(());

impl Rig {
    /// Cassandra 4.1 and 5.0, of one node each, with no keyspace of any earlier test.
    pub async fn shared(proxies: usize) -> Self {
        static CLUSTERS: OnceCell<[Arc<Cluster>; 2]> = OnceCell::const_new();
        let turn = TURN.lock().await;
        let start_both = async || {
            let [old, new] = [("Old Cluster", Version::V4_1), ("New Cluster", Version::V5_0)].map(|(name, version)| {
                let spec = ClusterSpec::racks(&["rack1"]).version(version).login().setting("cluster_name", json!(name));
                spec.setting("materialized_views_enabled", json!(true))
                    .setting("user_defined_functions_enabled", json!(true))
            });
            start(old, new).await
        };
        let clusters = CLUSTERS.get_or_init(start_both).await.clone();
        tokio::join!(clear(&clusters[0]), clear(&clusters[1]));
        Self::of(clusters, proxies, turn)
    }

    pub async fn own(old: ClusterSpec, new: ClusterSpec, proxies: usize) -> Self {
        let turn = TURN.lock().await;
        Self::of(start(old, new).await, proxies, turn)
    }

    fn of([old, new]: [Arc<Cluster>; 2], proxies: usize, turn: MutexGuard<'static, ()>) -> Self {
        let proxies = (0..proxies).map(|_| ShotoverNode::new(&old.node(0).data_center, "rack1")).collect();
        Self { old, new, proxies, _turn: turn }
    }

    /// A proxy of `cluster` alone.
    pub fn plain_proxy(&self, index: usize, cluster: &Cluster) -> ProxyBuilder {
        let data_center = cluster.node(0).data_center;
        let proxies = Vec::from_iter(
            self.proxies.iter().map(|it| ShotoverNode { data_center: data_center.clone(), ..it.clone() }),
        );
        let builder = ProxyBuilder::new(BINARY).cluster_sink(&cluster.addresses(), "", "").among(&proxies, index);
        let builder = builder.config_key("observability_interface", json!(self.admin(index))).unhurried();
        builder.env("SHOTOVER_USERNAME", SUPERUSER).env("SHOTOVER_PASSWORD", SUPERUSER)
    }

    pub fn proxy_with(&self, index: usize, mut tee: Json) -> ProxyBuilder {
        tee["chain"] = self.plain_proxy(index, &self.new).topology()["sources"][0]["Cassandra"]["chain"].take();
        self.plain_proxy(index, &self.old).transform(json!({"Tee": tee}))
    }

    pub fn proxy(&self, index: usize) -> ProxyBuilder {
        self.proxy_with(index, json!({"writes_only": true}))
    }

    pub fn admin(&self, index: usize) -> SocketAddr {
        SocketAddr::new(self.proxies[index].address.ip(), ADMIN_PORT)
    }

    pub async fn page(&self, index: usize, path: &str) -> (u16, String) {
        http::get(self.admin(index), path).await.unwrap()
    }

    pub fn spawn(&self, line: &str) -> RunningCommand {
        self.proxy(0).spawn_command(line)
    }

    /// Returns the command's output, which must have `text`.
    pub async fn succeeds(&self, line: &str, text: &str) -> String {
        ends_with(self.spawn(line), 0, text).await
    }

    pub async fn fails(&self, line: &str, text: &str) -> String {
        ends_with(self.spawn(line), 1, text).await
    }

    /// Asserts that both clusters give the same rows, and returns how many.
    pub async fn assert_same(&self, query: &str) -> usize {
        let (old, new) = tokio::join!(all_rows(&self.old, query), all_rows(&self.new, query));
        let first_difference = (0..old.len().max(new.len())).find(|&row| old.get(row) != new.get(row));
        let rows = first_difference.map(|row| (old.get(row), new.get(row)));
        assert!(rows.is_none(), "{query}: of {} and {} rows, these differ first: {rows:?}", old.len(), new.len());
        old.len()
    }
}

pub async fn ends_with(command: RunningCommand, code: i32, text: &str) -> String {
    let exit = command.exit().await;
    println!("{}", exit.output);
    assert!(exit.code == Some(code) && exit.output.contains(text), "expected {code} and {text:?}, got {:?}", exit.code);
    exit.output
}

async fn start(old: ClusterSpec, new: ClusterSpec) -> [Arc<Cluster>; 2] {
    let (old, new) = tokio::join!(old.start(), new.start());
    [old.into(), new.into()]
}

async fn clear(cluster: &Cluster) {
    cluster.recover().await;
    for row in all_rows(cluster, "SELECT keyspace_name FROM system_schema.keyspaces").await {
        let name: String = row[0].get().unwrap();
        if !name.starts_with("system") {
            run_all(cluster, [format!("DROP KEYSPACE \"{name}\"")]).await;
        }
    }
    run_all(cluster, ["app", "readers", "copier"].map(|role| format!("DROP ROLE IF EXISTS {role}"))).await;
}

pub async fn connect(address: SocketAddr) -> Client {
    test_helpers::wait::until_ok("a login", async || Client::to(address).login(SUPERUSER, SUPERUSER).connect().await)
        .await
}

pub async fn run(client: &mut Client, request: impl Into<Request>) {
    let request = request.into().consistency(consistency::QUORUM);
    let reply = client.call(request.clone()).await.unwrap();
    assert!(reply.error_code().is_none(), "{:?} for {request:?}", reply.error());
}

/// Runs the statements in order, on the cluster itself.
pub async fn run_all(cluster: &Cluster, statements: impl IntoIterator<Item = impl AsRef<str>>) {
    let session = cluster.session().await;
    for statement in statements {
        let statement = statement.as_ref();
        session.query_unpaged(statement, ()).await.unwrap_or_else(|error| panic!("{statement}: {error}"));
    }
}

/// Runs the writes on the cluster itself, many at a time.
pub async fn fill(cluster: &Cluster, statements: impl IntoIterator<Item = String>) {
    let (mut client, statements) = (connect(cluster.node(0).address).await, Vec::from_iter(statements));
    for some in statements.chunks(64) {
        let requests = some.iter().map(|text| Request::query(text).consistency(consistency::QUORUM));
        client.pipeline(requests).await.unwrap().iter().for_each(|reply| reply.void().unwrap());
    }
}

/// Every node is a replica.
pub fn keyspace(cluster: &Cluster, name: &str) -> String {
    let mut factors = BTreeMap::<_, usize>::new();
    cluster.nodes().into_iter().for_each(|node| *factors.entry(node.data_center).or_default() += 1);
    let factors = String::from_iter(factors.iter().map(|(data_center, factor)| format!(", '{data_center}': {factor}")));
    format!("CREATE KEYSPACE {name} WITH replication = {{'class': 'NetworkTopologyStrategy'{factors}}}")
}

pub async fn all_rows(cluster: &Cluster, query: &str) -> Vec<Vec<Value>> {
    let (mut client, mut rows, mut state) = (connect(cluster.node(0).address).await, Vec::new(), None);
    loop {
        let request = Request::query(query).consistency(consistency::QUORUM).page_size(1000).paging_state(state);
        let page = client.call(request).await.unwrap().rows().unwrap();
        rows.extend(page.rows);
        state = page.metadata.paging_state;
        if state.is_none() {
            return rows;
        }
    }
}

//! Two real clusters of one node: an old one on Cassandra 4.1, and a new one on 5.0.

use crate::rig::{proxy_for, tee_to};
use serde_json::Value as Json;
use std::net::SocketAddr;
use test_helpers::cluster::{self, Cluster, ClusterSpec};
use test_helpers::proxy::Proxy;
use test_helpers::wire::{Client, Request, Value};
use tokio::sync::OnceCell;

/// The old cluster's node, and the new one's.
pub async fn nodes() -> [SocketAddr; 2] {
    static CLUSTERS: OnceCell<(Cluster, Cluster)> = OnceCell::const_new();
    let start = |version| ClusterSpec::racks(&["rack1"]).version(version).start();
    let starting = async || tokio::join!(start(cluster::Version::V4_1), start(cluster::Version::V5_0));
    let (old, new) = CLUSTERS.get_or_init(starting).await;
    [old.node(0).address, new.node(0).address]
}

pub async fn mirroring(keys: Json) -> Proxy {
    let [old, new] = nodes().await;
    proxy_for(old).transform(tee_to(new, keys)).start().await
}

pub async fn run(client: &mut Client, request: impl Into<Request>) {
    let request = request.into();
    let reply = client.call(request.clone()).await.unwrap();
    assert!(reply.error_code().is_none(), "{:?} for {request:?}", reply.error());
}

/// A client in a new keyspace that has these tables.
pub async fn client_with(address: SocketAddr, keyspace: &str, tables: &[&str]) -> Client {
    let mut client = Client::connect(address).await.unwrap();
    let replication = "{'class': 'NetworkTopologyStrategy', 'dc1': 1}";
    run(&mut client, format!("CREATE KEYSPACE {keyspace} WITH replication = {replication}")).await;
    run(&mut client, format!("USE {keyspace}")).await;
    for table in tables {
        run(&mut client, format!("CREATE TABLE {table}")).await;
    }
    client
}

pub async fn rows_at(node: SocketAddr, query: &str) -> Vec<Vec<Value>> {
    Client::connect(node).await.unwrap().call(query).await.unwrap().rows().unwrap().rows
}

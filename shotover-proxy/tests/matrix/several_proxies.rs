//! A token-aware driver picks the right proxy, and that proxy the right node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde_json::json;
use test_helpers::drivers::{Driver, Options, Session, Statement};
use test_helpers::proxy::{Proxy, ShotoverNode};
use test_helpers::relay::{Relay, Tap};
use test_helpers::wire::{Client, Request};
use test_helpers::{loopback, wait};

use crate::backend::{Backend, unique};

const ONE_PER_RACK: &[&str] = &["rack1", "rack2", "rack3"];
const TWO_IN_ONE_RACK: &[&str] = &["rack1", "rack1", "rack2", "rack3"];

const INSERT: &str = "INSERT INTO matrix.items (owner, id) VALUES (?, 1)";

/// The ring as `system.local` and `system.peers_v2` describe it: each token's address.
#[derive(Debug, PartialEq)]
struct Ring(BTreeMap<i64, SocketAddr>);

impl Ring {
    async fn as_told_by(address: SocketAddr) -> Self {
        let mut client = Client::connect(address).await.unwrap();
        let mut ring = BTreeMap::new();
        for query in [
            "SELECT rpc_address AS ip, rpc_port AS port, tokens FROM system.local",
            "SELECT native_address AS ip, native_port AS port, tokens FROM system.peers_v2",
        ] {
            let rows = client.call(query).await.unwrap().rows().unwrap();
            for row in 0..rows.len() {
                let port = rows.get::<i32>(row, "port").unwrap().try_into().unwrap();
                let owner = SocketAddr::new(rows.get(row, "ip").unwrap(), port);
                for token in rows.get::<Vec<String>>(row, "tokens").unwrap() {
                    assert_eq!(ring.insert(token.parse().unwrap(), owner), None, "{token} has two owners");
                }
            }
        }
        Self(ring)
    }

    fn owner(&self, token: i64) -> SocketAddr {
        *self.0.range(token..).chain(&self.0).next().unwrap().1
    }
}

/// Proxies that advertise a relay each, which shows what drivers send them.
struct Fleet {
    members: Vec<ShotoverNode>,
    relays: Vec<Relay>,
    proxies: Vec<Proxy>,
}

impl Fleet {
    async fn start(backend: &Backend, racks: &[&str]) -> Self {
        let members: Vec<_> = racks.iter().map(|rack| ShotoverNode::new("dc1", rack)).collect();
        let (mut relays, mut proxies) = (Vec::new(), Vec::new());
        for (index, member) in members.iter().enumerate() {
            let proxy = backend.proxy().among(&members, index).listen(loopback::cql_address()).start().await;
            relays.push(Relay::start(member.address, &[proxy.address()]));
            proxies.push(proxy);
        }
        Self { members, relays, proxies }
    }
}

async fn check_routing(driver: Driver, racks: &[&str]) {
    let backend = Backend::three_racks().await;
    let fleet = Fleet::start(backend, racks).await;
    let (nodes, mut direct) = (backend.cluster.nodes(), backend.direct().await);
    let node_ring = Ring::as_told_by(nodes[0].direct_address).await;
    let proxy_ring = Ring::as_told_by(fleet.members[0].address).await;
    // gocql routes by token only in the session's keyspace.
    let options = Options { keyspace: Some("matrix".into()), ..Options::new(fleet.members[0].address) };
    let mut session = Session::connect(driver, &options).await.unwrap();
    let (at_proxies, at_nodes) = (Tap::new(fleet.relays.iter().cloned().enumerate()), backend.cluster.tap());
    let mut write = async |owner: &str| {
        session.execute(Statement::prepared(INSERT, json!([owner]))).await.unwrap();
        *at_proxies.nodes_that_received(owner).last().unwrap()
    };
    // Drivers open their pools in the background, and until then use whichever proxy they have.
    let mut in_use = BTreeSet::new();
    wait::until("the driver to use every proxy", async || {
        in_use.insert(write(&unique("warming")).await);
        in_use.len() == racks.len()
    })
    .await;

    for _ in 0..60 {
        let owner = unique("owner");
        let proxy = &fleet.members[write(&owner).await];
        let lookup = Request::query("SELECT token(owner) AS position FROM matrix.items WHERE owner = ?").value(&*owner);
        let token = direct.call(lookup).await.unwrap().rows().unwrap().get(0, "position").unwrap();
        let replica = nodes.iter().find(|node| node.address == node_ring.owner(token)).unwrap();

        assert_eq!((proxy.address, &proxy.rack), (proxy_ring.owner(token), &replica.rack), "{racks:?}");
        assert_eq!(at_nodes.nodes_that_received(&owner), [replica.index], "{racks:?}");
    }
}

async fn check_both_layouts(driver: Driver) {
    check_routing(driver, ONE_PER_RACK).await;
    check_routing(driver, TWO_IN_ONE_RACK).await;
}

#[tokio::test]
async fn scylla_reaches_the_replica_through_the_proxy_of_its_rack() {
    check_both_layouts(Driver::Scylla).await;
}

#[tokio::test]
async fn cdrs_reaches_the_replica_through_the_proxy_of_its_rack() {
    check_both_layouts(Driver::Cdrs).await;
}

#[tokio::test]
async fn gocql_reaches_the_replica_through_the_proxy_of_its_rack() {
    check_both_layouts(Driver::Gocql).await;
}

#[tokio::test]
async fn java_reaches_the_replica_through_the_proxy_of_its_rack() {
    check_both_layouts(Driver::Java).await;
}

#[tokio::test]
async fn proxies_describe_one_ring_while_siblings_are_down() {
    let backend = Backend::three_racks().await;
    let mut fleet = Fleet::start(backend, TWO_IN_ONE_RACK).await;
    let ring = Ring::as_told_by(fleet.members[0].address).await;
    let node_ring = Ring::as_told_by(backend.cluster.node(0).direct_address).await;
    assert!(ring.0.keys().eq(node_ring.0.keys()), "the proxies own other tokens than the nodes");

    // One that shares its rack and one that is alone in it. A survivor restarts meanwhile.
    for index in [1, 3] {
        fleet.proxies[index].kill();
        fleet.relays[index].close().await;
    }
    fleet.proxies[2].restart().await;

    assert_eq!(Ring::as_told_by(fleet.members[2].address).await, ring);
    // It is listed again at its sibling's next poll. A ring takes two queries, which must not straddle that.
    let mut sibling = Client::connect(fleet.members[0].address).await.unwrap();
    wait::until("the restarted proxy to be listed", async || {
        let peers = sibling.call("SELECT peer FROM system.peers").await.unwrap().rows().unwrap();
        peers.column::<IpAddr>("peer").unwrap().contains(&fleet.members[2].address.ip())
    })
    .await;
    assert_eq!(Ring::as_told_by(fleet.members[0].address).await, ring);
    let mut session = Session::connect(Driver::Java, &Options::new(fleet.members[0].address)).await.unwrap();
    for _ in 0..30 {
        session.execute(Statement::prepared(INSERT, json!([unique("owner")]))).await.unwrap();
    }
}

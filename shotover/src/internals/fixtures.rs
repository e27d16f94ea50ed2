//! Clusters and values to run the pure modules on.

use std::collections::BTreeMap;

use uuid::Uuid;

use shotover_cql::protocol::table::{Column, Table};
use shotover_cql::text::Bound;
use shotover_ring::routing::{NodeRow, Replication};
use shotover_ring::system_tables::{Facade, Proxy};

pub(super) const PARTITIONER: &str = "org.apache.cassandra.dht.Murmur3Partitioner";
pub(super) const DATA_CENTER: &str = "dc1";
pub(super) const RACKS: usize = 3;

/// What every node-side cell of [`facade`] holds.
pub(super) const NODE_ADDRESS: [u8; 4] = [192, 0, 2, 77];

/// Binds the same value to every marker.
pub(super) struct Always<'a>(pub &'a [u8]);

impl Bound for Always<'_> {
    fn value(&self, _: usize, _: &str) -> Option<&[u8]> {
        Some(self.0)
    }
}

fn rack(index: usize) -> String {
    format!("rack{}", index % RACKS + 1)
}

/// One data center, with random tokens that are the same on every run.
pub(super) fn node_rows(nodes: usize, tokens: usize) -> Vec<NodeRow> {
    let mut random = fastrand::Rng::with_seed(9042);
    let node_row = |index| NodeRow {
        data_center: DATA_CENTER.into(),
        rack: rack(index),
        tokens: (0..tokens).map(|_| random.i64(..).to_string()).collect(),
    };
    (0..nodes).map(node_row).collect()
}

/// `ks0`, `ks1` and so on, which go through both strategies at factors 3, 4, 5, 1 and 2.
pub(super) fn keyspaces(count: usize) -> BTreeMap<String, Replication> {
    let keyspace = |index: usize| {
        let (class, key) =
            [("NetworkTopologyStrategy", DATA_CENTER), ("SimpleStrategy", "replication_factor")][index % 2];
        let options = [("class".into(), class.into()), (key.into(), ((index + 2) % 5 + 1).to_string())];
        (format!("ks{index}"), Replication::parse(&options.into()))
    };
    (0..count).map(keyspace).collect()
}

/// The view from the first of three proxies, one in each rack.
pub(super) fn facade(node_rows: &[NodeRow]) -> Facade {
    let proxy = |index: usize| Proxy {
        address: ([127, 0, 0, index as u8 + 1], 9042).into(),
        data_center: DATA_CENTER.into(),
        rack: rack(index),
        host_id: Uuid::from_u128(index as u128),
    };
    let shared = "data_center host_id rack release_version schema_version tokens";
    let local = node_table(&format!("key broadcast_address cluster_name future_address rpc_address {shared}"));
    let peers = node_table(&format!("peer preferred_ip rpc_address {shared}"));
    let peers_v2 = node_table(&format!("peer peer_port native_address native_port preferred_ip {shared}"));
    Facade::build(&local, &peers, Some(&peers_v2), node_rows, "5.0.0", &(0..RACKS).map(proxy).collect::<Vec<_>>(), 0)
}

fn node_table(names: &str) -> Table {
    let column = |name: &str| {
        let (data_type, value): (&[u8], &[u8]) = match name {
            "key" | "cluster_name" | "data_center" | "rack" | "release_version" => (&[0, 0x0d], b"local"),
            "host_id" | "schema_version" => (&[0, 0x0c], &[1; 16]),
            "peer_port" | "native_port" => (&[0, 0x09], &[0; 4]),
            "tokens" => (&[0, 0x22, 0, 0x0d], &[0; 4]),
            _ => (&[0, 0x10], &NODE_ADDRESS),
        };
        (Column { name: name.into(), data_type: data_type.into() }, Some(value.to_vec()))
    };
    let (columns, row) = names.split(' ').map(column).unzip();
    Table { columns, rows: vec![row], ..Table::default() }
}

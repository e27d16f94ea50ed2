//! The system tables from which a proxy learns the cluster.

use super::ScriptedNode;
use super::cluster::Shared;
use super::statement::invalid;
use crate::wire::{Column, Metadata, Parameters, Rows, ServerError, Type, Value};
use std::collections::BTreeMap;
use std::ops::Range;
use uuid::Uuid;

/// Cells by column name. A missing one is null.
pub type Row = BTreeMap<&'static str, Value>;

const GOSSIP_PORT: i32 = 7000;

const LOCAL: &str = "key bootstrapped broadcast_address broadcast_port cluster_name cql_version \
    data_center gossip_generation host_id listen_address listen_port native_protocol_version \
    partitioner rack release_version rpc_address rpc_port schema_version tokens truncated_at";
const PEERS: &str = "peer data_center host_id preferred_ip rack release_version rpc_address schema_version tokens";
const PEERS_V2: &str = "peer peer_port data_center host_id native_address native_port \
    preferred_ip preferred_port rack release_version schema_version tokens";
const KEYSPACES: &str = "keyspace_name durable_writes replication";
const COLUMNS: &str = "keyspace_name table_name column_name clustering_order kind position type";
const TRIGGERS: &str = "keyspace_name table_name trigger_name";
const FUNCTIONS: &str = "keyspace_name function_name";

fn type_of(column: &str) -> &'static [u8] {
    match column {
        "peer" | "preferred_ip" => Type::INET,
        "gossip_generation" | "position" => Type::INT,
        "host_id" | "schema_version" => Type::UUID,
        "tokens" => Type::SET_OF_TEXT,
        "replication" => Type::MAP_OF_TEXT,
        "durable_writes" => Type::BOOLEAN,
        "truncated_at" => &[0, 0x21, 0, 0x0C, 0, 0x03],
        _ if column.ends_with("_address") => Type::INET,
        _ if column.ends_with("_port") => Type::INT,
        _ => Type::TEXT,
    }
}

/// Which rows of the schema are wanted. Only those of `system_schema.columns` come in pages.
pub(super) struct Filter<'a> {
    /// The string literals of the query. With none, every keyspace is wanted.
    names: Vec<&'a str>,
    page: Range<usize>,
}

impl<'a> Filter<'a> {
    pub fn of(text: &'a str, parameters: &Parameters) -> Self {
        let start =
            parameters.paging_state.as_deref().and_then(|it| it.try_into().ok()).map_or(0, usize::from_be_bytes);
        let end = parameters.page_size.map_or(usize::MAX, |size| start + size as usize);
        Self { names: text.split('\'').skip(1).step_by(2).collect(), page: start..end }
    }
}

pub(super) fn select(
    cluster: &Shared,
    node: &ScriptedNode,
    (keyspace, table): (&str, &str),
    selectors: &[String],
    Filter { names, page }: Filter,
) -> Result<Rows, ServerError> {
    let keyspaces =
        cluster.spec.keyspaces.iter().filter(|(name, _)| names.is_empty() || names.contains(&name.as_str()));
    let mut paging_state = None;
    let (columns, rows) = match (keyspace, table) {
        ("system", "local") => (LOCAL, vec![node.row()]),
        ("system", "peers") => (PEERS, peers(cluster, node)),
        ("system", "peers_v2") => (PEERS_V2, peers(cluster, node)),
        ("system_schema", "keyspaces") => (KEYSPACES, keyspaces.map(|it| keyspace_row(cluster, it)).collect()),
        ("system_schema", "columns") => {
            let all =
                keyspaces.flat_map(|(name, _)| (0..cluster.spec.columns_per_table).map(move |index| (name, index)));
            let rows =
                Vec::from_iter(all.skip(page.start).take(page.len()).map(|(name, index)| column_row(name, index)));
            paging_state = (rows.len() == page.len()).then(|| page.end.to_be_bytes().into());
            (COLUMNS, rows)
        }
        ("system_schema", "triggers") => (TRIGGERS, Vec::new()),
        ("system_schema", "functions") => (FUNCTIONS, Vec::new()),
        _ => return Err(invalid(format!("table {table} does not exist"))),
    };
    let mut names: Vec<&str> = columns.split(' ').collect();
    if let Some(unknown) = selectors.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(invalid(format!("Undefined column name {unknown} in table {table}")));
    }
    if !selectors.is_empty() {
        names = selectors.iter().map(String::as_str).collect();
    }
    let cell = |row: &Row, name| row.get(name).cloned().unwrap_or(Value::Null);
    let columns = names.iter().map(|name| Column::new(keyspace, table, name, type_of(name)));
    Ok(Rows {
        metadata: Metadata { paging_state, ..Metadata::of(columns.collect()) },
        rows: rows.iter().map(|row| names.iter().map(|&name| cell(row, name)).collect()).collect(),
    })
}

fn peers(cluster: &Shared, node: &ScriptedNode) -> Vec<Row> {
    let others = cluster.nodes.iter().filter(|other| other.index != node.index && !other.state().has_left);
    let mut rows = others.map(ScriptedNode::row).collect();
    (cluster.spec.edit_peers)(node, &mut rows);
    rows
}

impl ScriptedNode {
    /// Its cells in `system.local` and in both peers tables.
    pub fn row(&self) -> Row {
        let mut tokens: Vec<String> = self.tokens.iter().map(i64::to_string).collect();
        tokens.sort();
        let mut row = Row::from([
            ("key", "local".into()),
            ("bootstrapped", "COMPLETED".into()),
            ("cluster_name", "scripted".into()),
            ("cql_version", "3.4.7".into()),
            ("data_center", self.data_center.as_str().into()),
            ("gossip_generation", 1.into()),
            ("host_id", self.host_id.into()),
            ("native_protocol_version", "5".into()),
            ("partitioner", "org.apache.cassandra.dht.Murmur3Partitioner".into()),
            ("rack", self.rack.as_str().into()),
            ("release_version", "5.0.0".into()),
            ("schema_version", Uuid::from_u128(1).into()),
            ("tokens", Value::list(tokens)),
        ]);
        let addresses = ["peer", "broadcast_address", "listen_address", "native_address", "rpc_address"];
        row.extend(addresses.map(|name| (name, self.address.ip().into())));
        let port = i32::from(self.address.port());
        row.extend(["native_port", "rpc_port"].map(|name| (name, port.into())));
        let gossip_ports = ["peer_port", "broadcast_port", "listen_port"];
        row.extend(gossip_ports.map(|name| (name, GOSSIP_PORT.into())));
        row
    }
}

fn keyspace_row(cluster: &Shared, (name, factor): (&String, &usize)) -> Row {
    let class = "org.apache.cassandra.locator.NetworkTopologyStrategy";
    let factor = factor.to_string();
    let factors = BTreeMap::from_iter(cluster.nodes.iter().map(|node| (&*node.data_center, &*factor)));
    Row::from([
        ("keyspace_name", name.as_str().into()),
        ("durable_writes", true.into()),
        ("replication", Value::map([("class", class)].into_iter().chain(factors))),
    ])
}

fn column_row(keyspace: &str, index: usize) -> Row {
    let (name, kind, position) = match index {
        0 => ("key".into(), "partition_key", 0),
        1 => ("value".into(), "regular", -1),
        _ => (format!("column{index}"), "regular", -1),
    };
    Row::from([
        ("keyspace_name", keyspace.into()),
        ("table_name", "items".into()),
        ("column_name", Value::from(name.as_str())),
        ("clustering_order", "none".into()),
        ("kind", kind.into()),
        ("position", position.into()),
        ("type", "blob".into()),
    ])
}

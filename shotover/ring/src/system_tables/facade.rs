//! Builds `system.local` and the peers tables from the control node's own, and decides who answers a query on them.

use std::collections::BTreeSet;

use super::query::{MAX_LIST_LENGTH, Query};
use super::{Proxy, evaluate, tokens, wire};
use crate::routing::NodeRow;
use shotover_cql::protocol::table::{Cell, Column, Table};
use shotover_cql::text::{Bound, Cursor};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SystemTable {
    Local,
    Peers,
    PeersV2,
}

impl SystemTable {
    pub fn named(keyspace: &str, table: &str) -> Option<SystemTable> {
        match (keyspace, table) {
            ("system", "local") => Some(Self::Local),
            ("system", "peers") => Some(Self::Peers),
            ("system", "peers_v2") => Some(Self::PeersV2),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Peers => "peers",
            Self::PeersV2 => "peers_v2",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Rows(Table),
    /// Pass the query to a node, whose answer cannot hold anything that the facade hides.
    AskNode,
    /// Answer with an INVALID error that has this message.
    Refused(String),
}

/// The columns that show the control node's value. A column that is neither here nor in
/// [`ProxyIdentity::cell`] is null, because it might hold an address.
const UNCHANGED: &[&str] = &[
    "key",
    "bootstrapped",
    "cluster_name",
    "cql_version",
    "gossip_generation",
    "native_protocol_version",
    "partitioner",
    "schema_version",
    "thrift_version",
    "truncated_at",
];

#[derive(Debug)]
pub struct Facade {
    local: Table,
    peers: Table,
    peers_v2: Option<Table>,
    /// The data centers that have a proxy.
    pub data_centers: BTreeSet<String>,
}

impl Facade {
    /// `local`, `peers` and `peers_v2` are the control node's `SELECT *`; of the last two only the
    /// columns are used. `own` is this proxy's index in `proxies`.
    pub fn build(
        local: &Table,
        peers: &Table,
        peers_v2: Option<&Table>,
        node_rows: &[NodeRow],
        release_version: &str,
        proxies: &[Proxy],
        own: usize,
    ) -> Facade {
        let (mut this, mut siblings) = (Vec::new(), Vec::new());
        for (index, (proxy, tokens)) in proxies.iter().zip(tokens::deal(node_rows, proxies)).enumerate() {
            let tokens = wire::text_set(tokens.iter().map(String::as_str).collect());
            let identity = ProxyIdentity { proxy, tokens, release_version, control_node: local };
            if index == own { &mut this } else { &mut siblings }.push(identity);
        }
        siblings.sort_by_key(|sibling| sibling.proxy.address);
        Facade {
            data_centers: proxies.iter().map(|proxy| proxy.data_center.clone()).collect(),
            local: table(SystemTable::Local, &local.columns, &this),
            peers: table(SystemTable::Peers, &peers.columns, &siblings),
            peers_v2: peers_v2.map(|real| table(SystemTable::PeersV2, &real.columns, &siblings)),
        }
    }

    /// Answers `text`, which is a SELECT on `table`.
    pub fn select(&self, table: SystemTable, text: &str, values: &impl Bound) -> Answer {
        let rows = match (table, &self.peers_v2) {
            (SystemTable::Local, _) => &self.local,
            (SystemTable::Peers, _) => &self.peers,
            (SystemTable::PeersV2, Some(peers_v2)) => peers_v2,
            // Refuse as a node without the table does. While Cassandra is being upgraded, another node may have it.
            (SystemTable::PeersV2, None) => return Answer::Refused("unconfigured table peers_v2".into()),
        };
        match Query::parse(text) {
            Some(query) => {
                evaluate::run(&query, rows, values).map_or_else(|why| Answer::Refused(why.to_string()), Answer::Rows)
            }
            // A node is never asked about the peers tables: its paging state and row count are about real nodes.
            None if table == SystemTable::Local && !self.reads_rewritten_column(text) => Answer::AskNode,
            None => Answer::Refused(format!(
                "The proxy answers queries on system.{} itself, and cannot evaluate this one. It \
                 supports columns, aliases, JSON, toJson, count, WHERE with = or IN, and LIMIT, in lists of at most \
                 {MAX_LIST_LENGTH} items",
                table.name()
            )),
        }
    }

    fn reads_rewritten_column(&self, text: &str) -> bool {
        let rewritten = || self.local.columns.iter().filter(|c| !UNCHANGED.contains(&&*c.name));
        let mut cursor = Cursor::new(text);
        while !cursor.at_end() {
            let lexeme = cursor.advance();
            let is_wildcard =
                cursor.at_symbol(b'*') && ["select", "json", "distinct"].iter().any(|keyword| lexeme.is(text, keyword));
            if is_wildcard || (lexeme.is_name() && rewritten().any(|c| lexeme.names(text, &c.name))) {
                return true;
            }
        }
        false
    }
}

fn table(table: SystemTable, columns: &[Column], identities: &[ProxyIdentity]) -> Table {
    let row = |identity: &ProxyIdentity| columns.iter().map(|c| identity.cell(&c.name)).collect();
    Table {
        keyspace: "system".into(),
        name: table.name().into(),
        columns: columns.to_vec(),
        rows: identities.iter().map(row).collect(),
    }
}

/// Everything that goes into one proxy's row.
struct ProxyIdentity<'a> {
    proxy: &'a Proxy,
    tokens: Vec<u8>,
    release_version: &'a str,
    control_node: &'a Table,
}

impl ProxyIdentity<'_> {
    fn cell(&self, column: &str) -> Cell {
        let Proxy { address, data_center, rack, host_id } = self.proxy;
        Some(match column {
            "peer" | "broadcast_address" | "listen_address" | "rpc_address" | "native_address" => {
                wire::inet(address.ip())
            }
            // Proxies have no gossip port. Given any but the CQL port, cdrs-tokio 9 takes every host for moved
            // when its control connection reconnects, and stops using them all.
            "rpc_port" | "native_port" | "peer_port" | "broadcast_port" | "listen_port" => {
                i32::from(address.port()).to_be_bytes().into()
            }
            "data_center" => data_center.as_bytes().into(),
            "rack" => rack.as_bytes().into(),
            "host_id" => host_id.as_bytes().into(),
            "release_version" => self.release_version.into(),
            "tokens" => self.tokens.clone(),
            _ if UNCHANGED.contains(&column) => {
                let index = self.control_node.columns.iter().position(|c| c.name == column)?;
                self.control_node.rows.first()?.get(index)?.clone()?
            }
            _ => return None,
        })
    }
}

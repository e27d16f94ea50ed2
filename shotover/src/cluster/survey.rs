//! Reads the nodes and the schema out of one node's system tables.

use super::link::{Link, LinkError};
use crate::cql::{KeyColumn, KeyType};
use crate::net::Address;
use crate::protocol::table::{Record, Table};
use crate::routing::{Member, Replication};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use tracing::debug;

/// The nodes. The one that was asked comes first.
#[derive(Debug, PartialEq)]
pub(super) struct Topology {
    pub addresses: Vec<Address>,
    pub members: Vec<Member>,
    pub partitioner: String,
    pub lowest_release: String,
}

/// The columns of the peers tables. They change only with the node's version, so once per connection will do.
pub(super) struct PeersColumns {
    pub peers: Table,
    pub peers_v2: Option<Table>,
}

impl PeersColumns {
    pub async fn read(link: &mut Link) -> Result<Self, LinkError> {
        let columns_only = |table| Table { rows: Vec::new(), ..table };
        let peers_v2 = match link.select("SELECT * FROM system.peers_v2").await {
            Err(LinkError::Declined(reply)) if reply.as_error().is_some_and(|error| error.is_invalid()) => None,
            table => Some(columns_only(table?)),
        };
        Ok(Self { peers: columns_only(link.select("SELECT * FROM system.peers").await?), peers_v2 })
    }

    pub fn query(&self) -> &'static str {
        if self.peers_v2.is_some() { "SELECT * FROM system.peers_v2" } else { "SELECT * FROM system.peers" }
    }
}

impl Topology {
    /// Leaves out the rows that drivers would: incomplete ones, repeats, and the asked node's own.
    pub fn from_tables(asked: &Address, local: &Table, peers: &Table) -> Option<Self> {
        let local = local.records().next()?;
        let (mut addresses, mut members) = (vec![asked.clone()], vec![member(local)?]);
        let mut lowest_release = local.text("release_version")?;
        let mut seen_ids: HashSet<_> = local.bytes("host_id").into_iter().collect();
        let mut seen_addresses = HashSet::from_iter([asked.clone()]);

        // Sorted, so that equal clusters compare equal. Ring indices have 16 bits.
        let mut peers: Vec<_> = peers.records().take(usize::from(u16::MAX)).collect();
        peers.sort_by_key(|peer| (peer.inet("peer"), peer.int("peer_port")));
        for peer in peers {
            match (peer.bytes("host_id"), peer_address(peer, asked.port), member(peer)) {
                (Some(id), Some(address), Some(member))
                    if !member.tokens.is_empty() && !seen_addresses.contains(&address) && seen_ids.insert(id) =>
                {
                    let release = peer.text("release_version").unwrap_or(lowest_release);
                    lowest_release = std::cmp::min_by_key(lowest_release, release, |it| release_numbers(it));
                    seen_addresses.insert(address.clone());
                    addresses.push(address);
                    members.push(member);
                }
                _ => debug!("Ignoring an incomplete or repeated peers row for {:?}", peer.inet("peer")),
            }
        }
        let partitioner = local.text("partitioner").unwrap_or_default().into();
        Some(Self { addresses, members, partitioner, lowest_release: lowest_release.into() })
    }
}

fn member(row: Record) -> Option<Member> {
    let tokens = row.text_set("tokens").unwrap_or_default();
    Some(Member { data_center: row.text("data_center")?.into(), rack: row.text("rack")?.into(), tokens })
}

fn peer_address(peer: Record, default_port: u16) -> Option<Address> {
    let advertised = peer.inet("native_address").or(peer.inet("rpc_address"))?;
    let ip = [Some(advertised), peer.inet("peer")].into_iter().flatten().find(|ip| !ip.is_unspecified())?;
    let port = peer.int("native_port").and_then(|port| port.try_into().ok()).filter(|&port| port != 0);
    Some(SocketAddr::new(ip, port.unwrap_or(default_port)).into())
}

fn release_numbers(release: &str) -> Vec<u32> {
    release.split(['.', '-']).map_while(|number| number.parse().ok()).collect()
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Schema {
    pub replication: BTreeMap<String, Replication>,
    /// By keyspace, then by name.
    pub tables: HashMap<String, HashMap<String, TableSchema>>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct TableSchema {
    pub partition_key: Vec<KeyColumn>,
    /// Changes when any column does.
    pub digest: u64,
}

impl Schema {
    pub async fn read(link: &mut Link) -> Result<Self, LinkError> {
        let keyspaces = link.select("SELECT keyspace_name, replication FROM system_schema.keyspaces").await?;
        let columns = "SELECT keyspace_name, table_name, column_name, kind, position, type FROM system_schema.columns";
        let columns = link.select(columns).await?;

        let replication = |keyspace: Record| {
            Some((keyspace.text("keyspace_name")?.into(), Replication::parse(&keyspace.text_map("replication")?)))
        };
        let mut schema = Self { replication: keyspaces.records().filter_map(replication).collect(), ..Self::default() };
        let mut columns: Vec<_> = columns.records().collect();
        columns.sort_by_cached_key(|column| column.int("position"));
        for column in columns {
            schema.add_column(column);
        }
        Ok(schema)
    }

    fn add_column(&mut self, column: Record) {
        let fields = ["keyspace_name", "table_name", "column_name", "kind", "type"].map(|name| column.text(name));
        let [Some(keyspace), Some(table), Some(name), Some(kind), Some(cql_type)] = fields else { return };
        let table = self.tables.entry(keyspace.into()).or_default().entry(table.into()).or_default();
        if kind == "partition_key" {
            table.partition_key.push(KeyColumn { name: name.into(), key_type: KeyType::parse(cql_type) });
        }
        let mut digest = DefaultHasher::new();
        (table.digest, name, kind, cql_type).hash(&mut digest);
        table.digest = digest.finish();
    }

    #[inline]
    pub fn table(&self, keyspace: &str, name: &str) -> Option<&TableSchema> {
        self.tables.get(keyspace)?.get(name)
    }
}

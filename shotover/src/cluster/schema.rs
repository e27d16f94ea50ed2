//! Reads the keyspaces and tables out of one node's system tables.

use super::link::{Link, LinkError};
use crate::seam::HashMap;
use shotover_cql::protocol::table::Record;
use shotover_cql::text::{KeyColumn, KeyType};
use shotover_ring::routing::Replication;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Schema {
    pub replication: BTreeMap<String, Replication>,
    /// Keyed by keyspace, then by table name.
    pub tables: HashMap<String, HashMap<String, TableSchema>>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct TableSchema {
    pub partition_key: Vec<KeyColumn>,
    /// A hash of the table's columns, which changes when any of them does.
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

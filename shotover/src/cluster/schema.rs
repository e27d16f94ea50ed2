//! Reads the keyspaces and tables out of one node's system tables.

use super::link::{Link, LinkError};
use crate::seam::{HashMap, HashSet};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::table::{Record, Table};
use shotover_cql::text::{KeyColumn, KeyType};
use shotover_ring::routing::Replication;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use tracing::warn;

/// Only Cassandra 6.0 and later have this keyspace, and only they have transactional tables.
const CLUSTER_METADATA: &str = "system_cluster_metadata";

#[derive(Debug, Default, PartialEq)]
pub(super) struct Schema {
    pub replication: BTreeMap<String, Replication>,
    /// Keyed by keyspace, then by table name.
    pub tables: HashMap<String, HashMap<String, TableSchema>>,
    /// The tables, by keyspace, whose writes a node alters: with a trigger, or with a transaction's timestamp.
    /// `None` if the node would not say.
    pub altering_tables: Option<HashMap<String, HashSet<String>>>,
    /// The names of the users' functions, in any keyspace. `None` if the node would not say.
    pub functions: Option<HashSet<String>>,
    /// Whether a part is missing because of an error that may pass, such as a timeout.
    pub is_worth_rereading: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct TableSchema {
    pub partition_key: Vec<KeyColumn>,
    /// A hash of the table's columns, which changes when any of them does.
    pub digest: u64,
    pub columns: HashMap<String, ColumnKind>,
    pub has_counter: bool,
    pub has_list: bool,
}

/// How a column's cells are written. A frozen collection is one plain cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ColumnKind {
    Plain,
    SetOrMap,
    /// Each run gives the elements new cells, or finds them by their place.
    List,
    Counter,
}

impl ColumnKind {
    fn of(cql_type: &str) -> Self {
        // A table that was made with Thrift can have a map of counters.
        if cql_type.split(['<', '>', ',', ' ']).any(|word| word == "counter") {
            return Self::Counter;
        }
        match cql_type.split_once('<') {
            Some(("list", _)) => Self::List,
            Some(("set" | "map", _)) => Self::SetOrMap,
            _ => Self::Plain,
        }
    }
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
            let fields = ["keyspace_name", "table_name", "column_name", "kind", "type"].map(|name| column.text(name));
            if let [Some(keyspace), Some(table), Some(name), Some(kind), Some(cql_type)] = fields {
                schema.add_column(keyspace, table, name, kind, cql_type);
            }
        }
        schema.altering_tables = schema.read_altering_tables(link).await?;
        let functions = schema.select_if_able(link, "SELECT function_name FROM system_schema.functions").await?;
        schema.functions =
            functions.and_then(|it| it.records().map(|it| Some(it.text("function_name")?.into())).collect());
        Ok(schema)
    }

    async fn read_altering_tables(
        &mut self,
        link: &mut Link,
    ) -> Result<Option<HashMap<String, HashSet<String>>>, LinkError> {
        let triggers = "SELECT keyspace_name, table_name FROM system_schema.triggers";
        let Some(triggers) = self.select_if_able(link, triggers).await? else { return Ok(None) };
        // No system table shows which tables are transactional.
        let definitions = match self.replication.contains_key(CLUSTER_METADATA) {
            true => self.select_if_able(link, "DESCRIBE SCHEMA").await?,
            false => Some(Table::default()),
        };
        Ok(definitions.and_then(|definitions| altering_tables(&triggers, &definitions)))
    }

    /// Reads what only resending needs. A node that refuses is still of use for routing.
    async fn select_if_able(&mut self, link: &mut Link, text: &str) -> Result<Option<Table>, LinkError> {
        let reply = match link.select(text).await {
            Err(LinkError::Declined(reply)) => reply,
            other => return other.map(Some),
        };
        let is_lasting =
            reply.as_error().is_some_and(|it| [ErrorCode::INVALID, ErrorCode::UNAUTHORIZED].contains(&it.code));
        self.is_worth_rereading |= !is_lasting;
        warn!("Fewer writes can be resent after a node is lost: {text:?} was answered with {}", reply.describe());
        Ok(None)
    }

    pub fn add_column(&mut self, keyspace: &str, table: &str, name: &str, kind: &str, cql_type: &str) {
        let table = self.tables.entry(keyspace.into()).or_default().entry(table.into()).or_default();
        if kind == "partition_key" {
            table.partition_key.push(KeyColumn { name: name.into(), key_type: KeyType::parse(cql_type) });
        }
        let column_kind = ColumnKind::of(cql_type);
        table.columns.insert(name.into(), column_kind);
        table.has_counter |= column_kind == ColumnKind::Counter;
        table.has_list |= column_kind == ColumnKind::List;
        let mut digest = DefaultHasher::new();
        (table.digest, name, kind, cql_type).hash(&mut digest);
        table.digest = digest.finish();
    }

    #[inline]
    pub fn table(&self, keyspace: &str, name: &str) -> Option<&TableSchema> {
        self.tables.get(keyspace)?.get(name)
    }

    pub fn may_alter_writes(&self, keyspace: &str, table: &str) -> bool {
        self.altering_tables.as_ref().is_none_or(|all| all.get(keyspace).is_some_and(|tables| tables.contains(table)))
    }

    pub fn may_define_function(&self, name: &str) -> bool {
        self.functions.as_ref().is_none_or(|functions| functions.contains(name))
    }
}

/// `definitions` are the rows of a DESCRIBE. `None` if a row cannot be read.
fn altering_tables(triggers: &Table, definitions: &Table) -> Option<HashMap<String, HashSet<String>>> {
    let transactional = definitions.records().filter(|it| it.text("create_statement").is_none_or(is_transactional));
    let rows = triggers.records().map(|row| (row, "table_name")).chain(transactional.map(|row| (row, "name")));
    let mut tables = HashMap::<String, HashSet<String>>::default();
    for (row, table) in rows {
        tables.entry(row.text("keyspace_name")?.into()).or_default().insert(row.text(table)?.into());
    }
    Some(tables)
}

/// Whether Accord runs the table's plain writes, or did until lately. It ignores the protocol's default timestamp.
fn is_transactional(create_statement: &str) -> bool {
    [("transactional_mode = '", "off'"), ("transactional_migration_from = '", "none'")]
        .iter()
        .any(|(option, plain)| create_statement.split(option).skip(1).any(|value| !value.starts_with(plain)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_transactional_until_its_migration_is_over() {
        for (mode, from, expected) in [("off", "none", false), ("full", "none", true), ("off", "mixed_reads", true)] {
            let options = format!("AND transactional_mode = '{mode}' AND transactional_migration_from = '{from}'");
            assert_eq!(is_transactional(&format!("CREATE TABLE k.t (k int) WITH cdc = false {options}")), expected);
        }
        assert!(!is_transactional("CREATE TYPE k.u (a int)"));
    }
}

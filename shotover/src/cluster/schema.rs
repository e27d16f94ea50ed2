//! The keyspaces and tables, as far as routing and resending need them.

use crate::seam::{HashMap, HashSet};
use shotover_cql::text::{KeyColumn, KeyType};
use shotover_ring::routing::Replication;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// One keyspace's tables, by name. Each schema shares with the last all that has not changed.
pub(super) type Tables = HashMap<String, Arc<TableSchema>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Schema {
    pub replication: BTreeMap<String, Replication>,
    /// Keyed by keyspace.
    pub tables: HashMap<String, Arc<Tables>>,
    /// The tables, by keyspace, whose writes a node alters: with a trigger, or with a transaction's timestamp.
    /// `None` if the node would not say.
    pub altering_tables: Option<HashMap<String, HashSet<String>>>,
    /// The names of the users' functions, in any keyspace. `None` if the node would not say.
    pub functions: Option<HashSet<String>>,
    /// Whether a part is missing because of an error that may pass, such as a timeout.
    pub is_worth_rereading: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct TableSchema {
    pub partition_key: Vec<KeyColumn>,
    key_positions: Vec<i32>,
    /// A hash of the table's columns, which changes when any of them does.
    pub digest: u64,
    pub columns: HashMap<Box<str>, ColumnKind>,
    pub has_counter: bool,
    pub has_list: bool,
    /// Whether a column's type may be a user's, whose fields `digest` does not cover.
    pub may_have_user_type: bool,
}

impl PartialEq for TableSchema {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

/// Lets `Arc` compare by address first.
impl Eq for TableSchema {}

/// A row of `system_schema.columns`.
#[derive(Hash)]
pub(super) struct ColumnRow<'a> {
    pub keyspace: &'a str,
    pub table: &'a str,
    pub name: &'a str,
    pub kind: &'a str,
    pub position: i32,
    pub cql_type: &'a str,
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

fn names_user_type(cql_type: &str) -> bool {
    let is_built_in = |word: &str| {
        KeyType::parse(word) != KeyType::Other
            || word.bytes().all(|byte| byte.is_ascii_digit())
            || ["counter", "duration", "frozen", "list", "map", "set", "tuple", "vector"].contains(&word)
    };
    !cql_type.split(['<', '>', ',', ' ']).all(is_built_in)
}

impl Schema {
    /// Columns may come in any order.
    pub fn add_column(&mut self, column: ColumnRow) {
        let tables = Arc::make_mut(self.tables.entry(column.keyspace.into()).or_default());
        let table = Arc::make_mut(tables.entry(column.table.into()).or_default());
        if column.kind == "partition_key" {
            let index = table.key_positions.partition_point(|&position| position < column.position);
            let key = KeyColumn { name: column.name.into(), key_type: KeyType::parse(column.cql_type) };
            table.key_positions.insert(index, column.position);
            table.partition_key.insert(index, key);
        }
        let column_kind = ColumnKind::of(column.cql_type);
        table.columns.insert(column.name.into(), column_kind);
        table.has_counter |= column_kind == ColumnKind::Counter;
        table.has_list |= column_kind == ColumnKind::List;
        table.may_have_user_type |= names_user_type(column.cql_type);
        let mut digest = DefaultHasher::new();
        column.hash(&mut digest);
        table.digest = table.digest.wrapping_add(digest.finish());
    }

    /// Frees each keyspace's tables that `earlier` has too. Then no worker is left to free a whole schema.
    pub fn share_with(&mut self, earlier: &Self) {
        for (keyspace, tables) in &mut self.tables {
            if let Some(same) = earlier.tables.get(keyspace).filter(|same| *same == tables) {
                *tables = same.clone();
            }
        }
    }

    #[inline]
    pub fn table(&self, keyspace: &str, name: &str) -> Option<&TableSchema> {
        self.tables.get(keyspace)?.get(name).map(Arc::as_ref)
    }

    pub fn may_alter_writes(&self, keyspace: &str, table: &str) -> bool {
        self.altering_tables.as_ref().is_none_or(|all| all.get(keyspace).is_some_and(|tables| tables.contains(table)))
    }

    pub fn may_define_function(&self, name: &str) -> bool {
        self.functions.as_ref().is_none_or(|functions| functions.contains(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_the_same_in_whatever_order_its_columns_come() {
        let read = |columns: [(&str, i32); 3]| {
            let (mut schema, keyspace, table, kind) = (Schema::default(), "k", "t", "partition_key");
            for (name, position) in columns {
                schema.add_column(ColumnRow { keyspace, table, name, kind, position, cql_type: "int" });
            }
            schema.table(keyspace, table).unwrap().clone()
        };
        let table = read([("a", 2), ("b", 0), ("c", 1)]);
        assert_eq!(Vec::from_iter(table.partition_key.iter().map(|column| &column.name)), ["b", "c", "a"]);
        assert_eq!(table, read([("c", 1), ("a", 2), ("b", 0)]));
        assert_ne!(table, read([("a", 0), ("b", 2), ("c", 1)]));
    }
}

//! Reads the schema out of one node's system tables: all of it at first, and then only what events name.
//!
//! A schema can have a million columns, and this thread also accepts clients. So rows come in pages, and are decoded
//! on another thread.

use super::link::{Link, LinkError};
use super::schema::{ColumnRow, Schema};
use crate::seam::off_thread;
use crate::throttle::warn_throttled;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::table::Record;
use shotover_cql::protocol::wire::Malformed;
use shotover_cql::text::{quoted_name, string_literal};
use shotover_ring::routing::Replication;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

/// Only Cassandra 6.0 and later have this keyspace, and only they have transactional tables.
const CLUSTER_METADATA: &str = "system_cluster_metadata";
/// With more changed keyspaces than this, everything is read. With more tables, their whole keyspace is.
const MAX_KEYSPACES: usize = 64;
const MAX_TABLES: usize = 16;

const KEYSPACES: &str = "SELECT keyspace_name, replication FROM system_schema.keyspaces";
const COLUMNS: &str = "SELECT keyspace_name, table_name, column_name, kind, position, type FROM system_schema.columns";
const TRIGGERS: &str = "SELECT keyspace_name, table_name FROM system_schema.triggers";
const FUNCTIONS: &str = "SELECT function_name FROM system_schema.functions";

type TableNames = BTreeSet<String>;

/// What may have changed since the schema was read.
#[derive(Debug, Clone)]
pub(super) enum Outdated {
    /// Keyspaces, each with its tables if only those have changed.
    Parts(BTreeMap<String, Option<TableNames>>),
    Everything,
}

impl Default for Outdated {
    fn default() -> Self {
        Self::Parts(BTreeMap::new())
    }
}

impl Outdated {
    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Parts(parts) if parts.is_empty())
    }

    /// `None` stands for a change of who knows what.
    pub fn add(&mut self, part: Option<(&str, Option<&str>)>) {
        match (&mut *self, part) {
            (Self::Parts(parts), Some((keyspace, table))) if parts.len() < MAX_KEYSPACES => {
                let tables = parts.entry(keyspace.into()).or_insert(Some(TableNames::new()));
                match (tables.as_mut().filter(|tables| tables.len() < MAX_TABLES), table) {
                    (Some(tables), Some(table)) => tables.extend([table.into()]),
                    _ => *tables = None,
                }
            }
            _ => *self = Self::Everything,
        }
    }
}

pub(super) async fn read(link: &mut Link, earlier: Arc<Schema>, outdated: Outdated) -> Result<Schema, LinkError> {
    let mut schema = match outdated {
        Outdated::Parts(parts) if !earlier.is_worth_rereading => {
            let mut schema = off_thread(move || Schema::clone(&earlier)).await?;
            for (keyspace, tables) in parts {
                let part = Reader::new(link).read(Some(&keyspace), tables.as_ref()).await?;
                schema.replace(&keyspace, tables, part);
            }
            let mut reader = Reader { link, schema };
            // What the node would not say before, it may now.
            if reader.schema.altering_tables.is_none() {
                reader.read_altering_tables(None).await?;
            }
            reader.schema
        }
        _ => {
            let mut schema = Reader::new(link).read(None, None).await?;
            off_thread(move || (schema.share_with(&earlier), schema).1).await?
        }
    };
    schema.functions = Some(Default::default());
    let mut reader = Reader { link, schema };
    if !reader.select_if_able(FUNCTIONS, add_function).await? {
        reader.schema.functions = None;
    }
    Ok(reader.schema)
}

struct Reader<'a> {
    link: &'a mut Link,
    schema: Schema,
}

/// Takes one row into a schema. `None` if the row cannot be read.
type AddRow = fn(&mut Schema, Record) -> Option<()>;

impl<'a> Reader<'a> {
    fn new(link: &'a mut Link) -> Self {
        Self { link, schema: Schema::default() }
    }

    /// Reads some tables with their keyspace's row, or one keyspace, or everything.
    async fn read(mut self, keyspace: Option<&str>, tables: Option<&TableNames>) -> Result<Schema, LinkError> {
        let in_table = tables.map_or(String::new(), |names| {
            format!(" AND table_name IN ({})", Vec::from_iter(names.iter().map(|name| string_literal(name))).join(", "))
        });
        let keyspaces = keyspace.map_or(String::new(), |name| {
            format!(" WHERE keyspace_name IN ({}, '{CLUSTER_METADATA}')", string_literal(name))
        });
        self.select(&format!("{KEYSPACES}{keyspaces}"), add_keyspace).await?;
        self.select(&format!("{COLUMNS}{}{in_table}", within(keyspace)), add_column).await?;
        self.read_altering_tables(keyspace).await?;
        Ok(self.schema)
    }

    async fn read_altering_tables(&mut self, keyspace: Option<&str>) -> Result<(), LinkError> {
        self.schema.altering_tables = Some(Default::default());
        let mut is_known = self.select_if_able(&format!("{TRIGGERS}{}", within(keyspace)), add_trigger).await?;
        // No system table shows which tables are transactional.
        let exists = |name| self.schema.replication.contains_key(name);
        if is_known && exists(CLUSTER_METADATA) && keyspace.is_none_or(exists) {
            let what = keyspace.map_or("SCHEMA".into(), |name| format!("KEYSPACE {}", quoted_name(name)));
            is_known = self.select_if_able(&format!("DESCRIBE {what}"), add_definition).await?;
        }
        self.schema.altering_tables.take_if(|_| !is_known);
        Ok(())
    }

    /// Returns whether every row could be read.
    async fn select(&mut self, text: &str, add: AddRow) -> Result<bool, LinkError> {
        let (mut paging_state, mut is_whole) = (None, true);
        loop {
            let page = self.link.select_page(text, paging_state.as_deref()).await?;
            paging_state = page.paging_state().map(Vec::from);
            let mut schema = take(&mut self.schema);
            let decode = move || {
                let rows = page.to_table()?;
                let unreadable = rows.records().filter(|&row| add(&mut schema, row).is_none()).count();
                Ok((schema, unreadable))
            };
            let decoded: Result<_, Malformed> = off_thread(decode).await?;
            let (schema, unreadable) = decoded.map_err(LinkError::garbage)?;
            (self.schema, is_whole) = (schema, is_whole && unreadable == 0);
            if paging_state.is_none() {
                return Ok(is_whole);
            }
        }
    }

    /// Reads what only resending needs. A node that refuses is still of use for routing.
    async fn select_if_able(&mut self, text: &str, add: AddRow) -> Result<bool, LinkError> {
        let reply = match self.select(text, add).await {
            Err(LinkError::Declined(reply)) => reply,
            other => return other,
        };
        let is_lasting =
            reply.as_error().is_some_and(|it| [ErrorCode::INVALID, ErrorCode::UNAUTHORIZED].contains(&it.code));
        self.schema.is_worth_rereading |= !is_lasting;
        let answer = reply.describe();
        warn_throttled!("Fewer writes can be resent after a node is lost: {text:?} was answered with {answer}");
        Ok(false)
    }
}

impl Schema {
    /// Takes a keyspace, or only its row and the `named` tables, from a fresh `part`.
    fn replace(&mut self, keyspace: &str, named: Option<TableNames>, mut part: Self) {
        let mut tables = part.tables.remove(keyspace);
        if let Some(named) = named {
            let mut kept = Arc::unwrap_or_clone(self.tables.remove(keyspace).unwrap_or_default());
            kept.retain(|name, _| !named.contains(name));
            kept.extend(Arc::unwrap_or_clone(tables.unwrap_or_default()));
            tables = (!kept.is_empty()).then(|| kept.into());
        }
        self.tables.remove(keyspace);
        self.tables.extend(tables.map(|tables| (keyspace.into(), tables)));
        self.replication.remove(keyspace);
        self.replication.extend(part.replication.remove_entry(keyspace));
        self.altering_tables = self.altering_tables.take().zip(part.altering_tables).map(|(mut all, mut fresh)| {
            all.remove(keyspace);
            all.extend(fresh.remove_entry(keyspace));
            all
        });
        self.is_worth_rereading |= part.is_worth_rereading;
    }

    fn add_altering_table(&mut self, row: Record, column: &str) -> Option<()> {
        let tables = self.altering_tables.as_mut()?.entry(row.text("keyspace_name")?.into()).or_default();
        tables.insert(row.text(column)?.into());
        Some(())
    }
}

fn within(keyspace: Option<&str>) -> String {
    keyspace.map_or(String::new(), |name| format!(" WHERE keyspace_name = {}", string_literal(name)))
}

fn add_keyspace(schema: &mut Schema, row: Record) -> Option<()> {
    schema.replication.insert(row.text("keyspace_name")?.into(), Replication::parse(&row.text_map("replication")?));
    Some(())
}

fn add_column(schema: &mut Schema, row: Record) -> Option<()> {
    schema.add_column(ColumnRow {
        keyspace: row.text("keyspace_name")?,
        table: row.text("table_name")?,
        name: row.text("column_name")?,
        kind: row.text("kind")?,
        position: row.int("position").unwrap_or_default(),
        cql_type: row.text("type")?,
    });
    Some(())
}

fn add_trigger(schema: &mut Schema, row: Record) -> Option<()> {
    schema.add_altering_table(row, "table_name")
}

fn add_definition(schema: &mut Schema, row: Record) -> Option<()> {
    if row.text("create_statement").is_none_or(is_transactional) {
        schema.add_altering_table(row, "name")
    } else {
        Some(())
    }
}

fn add_function(schema: &mut Schema, row: Record) -> Option<()> {
    schema.functions.as_mut()?.insert(row.text("function_name")?.into());
    Some(())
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

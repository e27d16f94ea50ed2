//! Which partitions a request names, and whether the order of its writes matters there.

use super::Snapshot;
use super::schema::{ColumnKind, TableSchema};
use crate::message::{CheckedRequest, Part};
use shotover_cql::protocol::error::WriteType;
use shotover_cql::protocol::parameters::BoundValue;
use shotover_cql::protocol::wire::Reader;
use shotover_cql::text::{Class, Cursor, StatementKind, key_of_row, quoted_name};
use shotover_ring::routing::Token;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Partition {
    /// As `keyspace.table`.
    pub table: String,
    /// `None` if the statement names several partitions, or one that the proxy cannot work out.
    pub token: Option<i64>,
    /// As the partitioner hashes it. It means nothing without `token`.
    pub key: Vec<u8>,
    /// Whether the result depends on when the write runs, whatever its timestamp: it is a TRUNCATE, adds to a list,
    /// finds a list's elements, or deletes counters.
    pub depends_on_order: bool,
    /// Whether it may remove a row's last cell. The row then stays only if it was made by an INSERT.
    pub may_empty_row: bool,
}

/// What a statement's text does not tell.
#[derive(Clone, Copy)]
struct Hints {
    /// Whether it updates counters.
    counts: bool,
    binds_null: bool,
}

impl Snapshot {
    /// The partitions of the request's reads, writes and TRUNCATE, each once.
    pub fn partitions(&self, request: &CheckedRequest) -> Vec<Partition> {
        let (mut partitions, counts) = (Vec::new(), request.write_type() == WriteType::Counter);
        for statement in request.statements() {
            let bound = statement.values(request.version()).unwrap_or_default();
            let hints = Hints { counts, binds_null: bound.iter().any(|(_, value)| *value == BoundValue::Null) };
            statement.each_part(request.version(), |part| partitions.extend(self.partition(part, hints)));
        }
        partitions.sort();
        partitions.dedup();
        partitions
    }

    /// The Murmur3 token of the one partition that `part` names, whatever the cluster's partitioner.
    pub fn token(&self, part: &Part) -> Option<i64> {
        let ((keyspace, name), mut key) = (part.keyspace_and_table()?, Vec::new());
        let columns = &self.schema.table(&keyspace, &name)?.partition_key;
        part.outline.partition_key(part.text, columns, part, &mut key).then(|| Token::murmur3(&key).0)
    }

    fn partition(&self, part: &Part, hints: Hints) -> Option<Partition> {
        let (text, outline, (keyspace, name)) = (part.text, part.outline, part.keyspace_and_table()?);
        let (table, mut key) = (self.schema.table(&keyspace, &name), Vec::new());
        let has_key = table.is_some_and(|table| outline.partition_key(text, &table.partition_key, part, &mut key));
        let depends_on_order = match outline.kind() {
            StatementKind::Select | StatementKind::Insert => false,
            StatementKind::Truncate => true,
            StatementKind::Delete if table.is_some_and(|table| table.has_counter) => true,
            StatementKind::Update | StatementKind::Delete => !hints.counts && edits_list(text, table),
            _ => return None,
        };
        let may_empty_row = match outline.kind() {
            StatementKind::Delete => names_columns(text),
            StatementKind::Update => !hints.counts && (hints.binds_null || assigns_nothing(text)),
            _ => false,
        };
        let token = has_key.then(|| self.ring.token(&key)).flatten().map(|token| token.0);
        Some(Partition { table: format!("{keyspace}.{name}"), token, key, depends_on_order, may_empty_row })
    }

    /// A read of one row of the partition, and its values.
    pub fn read_of(&self, partition: &Partition) -> Option<(String, Vec<Vec<u8>>)> {
        let (keyspace, table) = partition.token.and(partition.table.split_once('.'))?;
        let columns = &self.schema.table(keyspace, table)?.partition_key;
        let mut parts = Reader::new(&partition.key);
        let next_part = || parts.short_bytes().and_then(|part| parts.byte().map(|_| part.to_vec())).ok();
        let values =
            if columns.len() == 1 { vec![partition.key.clone()] } else { std::iter::from_fn(next_part).collect() };
        let filter =
            Vec::from_iter(columns.iter().map(|column| format!("{} = ?", quoted_name(&column.name)))).join(" AND ");
        Some((format!("SELECT * FROM {}.{} WHERE {filter} LIMIT 1", quoted_name(keyspace), quoted_name(table)), values))
    }

    /// The token of a row of the table, if `cell` gives each column of its partition key by name.
    pub fn token_of_row<'a>(
        &self,
        keyspace: &str,
        table: &str,
        cell: impl Fn(&str) -> Option<&'a [u8]>,
    ) -> Option<i64> {
        let mut key = Vec::new();
        let columns = &self.schema.table(keyspace, table)?.partition_key;
        key_of_row(columns, cell, &mut key).then(|| self.ring.token(&key))?.map(|token| token.0)
    }

    /// Whether the table is known to have the same columns, of the same types, in both.
    pub fn has_same_columns(&self, other: &Self, keyspace: &str, table: &str) -> bool {
        let own = self.schema.table(keyspace, table);
        own.is_some_and(|table| !table.may_have_user_type) && own == other.schema.table(keyspace, table)
    }
}

/// Whether a list is next to a `+` or a `-`, or has an index. In a table that is not known, any column may be one.
fn edits_list(text: &str, table: Option<&TableSchema>) -> bool {
    let mut cursor = Cursor::new(text);
    let mut follows_plus = false;
    while table.is_none_or(|table| table.has_list) && !cursor.at_end() {
        let lexeme = cursor.advance();
        let is_edited = follows_plus || matches!(cursor.current().class(), Class::Symbol(b'+' | b'-' | b'['));
        let is_list = |table: &TableSchema| table.columns.get(&*lexeme.name(text)) == Some(&ColumnKind::List);
        if is_edited && lexeme.is_name() && table.is_none_or(is_list) {
            return true;
        }
        follows_plus = lexeme.is_a(Class::Symbol(b'+'));
    }
    false
}

/// Whether a DELETE is of some columns, and not of whole rows.
fn names_columns(text: &str) -> bool {
    let mut cursor = Cursor::new(text);
    cursor.advance();
    !cursor.at("from")
}

/// Whether an UPDATE subtracts, or has a null or an empty collection.
fn assigns_nothing(text: &str) -> bool {
    let mut cursor = Cursor::new(text);
    while !cursor.at_end() {
        let lexeme = cursor.advance();
        let is_empty =
            matches!(lexeme.class(), Class::Symbol(b'{' | b'[')) && (cursor.at_symbol(b'}') || cursor.at_symbol(b']'));
        if is_empty || lexeme.is_a(Class::Symbol(b'-')) || lexeme.is(text, "null") {
            return true;
        }
    }
    false
}

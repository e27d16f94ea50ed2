//! Decides whether running a write twice provably leaves the same data as running it once.
//!
//! A node keeps, for each cell, the write with the latest timestamp. So a second run changes nothing if it makes the
//! same cells with the same timestamps, however late it arrives. Whatever is not known to do so is refused.
//!
//! A TTL is allowed, although it counts from each run: the cell then expires as if just one of the two had run.

use super::Snapshot;
use super::schema::{ColumnKind, Schema};
use crate::message::{CheckedRequest, StatementRef};
use shotover_cql::protocol::envelope::{Opcode, Version};
use shotover_cql::text::{PlainWrite, SystemKeyspace, is_pure_native, json_may_say_now};

/// Longer text is not read. A small BATCH can name a long prepared statement many times, and would stall the worker.
const MAX_TEXT_BYTES: usize = 1 << 20;

impl Schema {
    /// Whether `request` is a write that may be run again. False for every other request, reads included.
    pub fn is_idempotent(&self, request: &CheckedRequest) -> bool {
        let has_timestamp = request.layout().options(request.body()).is_ok_and(|options| options.timestamp.is_some());
        request.header().opcode != Opcode::PREPARE
            && request.statements().map(|statement| statement.text().len()).sum::<usize>() <= MAX_TEXT_BYTES
            && request.statements().all(|it| self.is_idempotent_statement(it, request.version(), has_timestamp))
    }

    fn is_idempotent_statement(&self, statement: StatementRef, version: Version, has_timestamp: bool) -> bool {
        let Some(writes) = PlainWrite::read_all(statement.text()) else { return false };
        let values = statement.indexed_values(version);
        if writes.iter().any(|write| write.is_json) && values.in_order.iter().flatten().any(|it| json_may_say_now(it)) {
            return false;
        }
        writes.iter().all(|write| {
            let keyspace = write.keyspace.as_deref().or(statement.current_keyspace());
            (has_timestamp || write.has_timestamp(&values))
                && !write.may_say_now
                && write.functions.iter().all(|name| self.is_pure(name))
                && keyspace.is_some_and(|keyspace| self.makes_the_same_cells(keyspace, write))
        })
    }

    fn makes_the_same_cells(&self, keyspace: &str, write: &PlainWrite) -> bool {
        let Some(table) = self.table(keyspace, &write.table) else { return false };
        let kind = |column: &str| table.columns.get(column).copied();
        let is_table_unfit = SystemKeyspace::named(keyspace).is_some_and(|it| it.is_node_local)
            || self.may_alter_writes(keyspace, &write.table)
            || table.has_counter
            || (write.is_json && table.has_list);
        !is_table_unfit
            && write.columns.iter().all(|column| matches!(kind(column), Some(ColumnKind::Plain | ColumnKind::SetOrMap)))
            && write.adjusted_columns.iter().all(|column| kind(column) == Some(ColumnKind::SetOrMap))
    }

    /// A user's function can have a native one's name, and is then chosen by the types of the arguments.
    fn is_pure(&self, function: &str) -> bool {
        is_pure_native(function) && !self.may_define_function(function)
    }
}

impl Snapshot {
    pub fn is_idempotent(&self, request: &CheckedRequest) -> bool {
        self.schema_version.is_some() && self.schema.is_idempotent(request)
    }
}

#[cfg(test)]
mod tests;

//! One statement of a request.

use super::Value;

use crate::message;
use serde::Deserialize;
use shotover_cql::text::{self as cql, Extent, Fingerprint};
use std::borrow::Cow;

/// What a statement does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[non_exhaustive]
pub enum Kind {
    /// `SELECT`
    Select,
    /// `INSERT`
    Insert,
    /// `UPDATE`
    Update,
    /// `DELETE`
    Delete,
    /// A BATCH message, `BEGIN BATCH` or `BEGIN TRANSACTION`
    Batch,
    /// `TRUNCATE`
    Truncate,
    /// `USE`
    Use,
    /// `DESCRIBE`
    Describe,
    /// `LIST ROLES` and the like
    List,
    /// `CREATE`, `ALTER`, `DROP`, `GRANT`, `REVOKE`, `ADD IDENTITY`, `COMMENT ON` and `SECURITY LABEL`
    SchemaChange,
    /// Anything else. Cassandra is the judge of whether it is valid.
    Unknown,
}

impl Kind {
    #[inline]
    pub(super) fn of(kind: cql::StatementKind) -> Self {
        match kind {
            cql::StatementKind::Select => Self::Select,
            cql::StatementKind::Insert => Self::Insert,
            cql::StatementKind::Update => Self::Update,
            cql::StatementKind::Delete => Self::Delete,
            cql::StatementKind::Batch => Self::Batch,
            cql::StatementKind::Truncate => Self::Truncate,
            cql::StatementKind::Use => Self::Use,
            cql::StatementKind::Describe => Self::Describe,
            cql::StatementKind::List => Self::List,
            cql::StatementKind::Ddl => Self::SchemaChange,
            cql::StatementKind::Unknown => Self::Unknown,
        }
    }
}

/// One statement of a [`Request`](super::Request), whether it came as text or as a prepared id.
///
/// Names are as Cassandra reads them: in lower case, unless they were quoted.
#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub(crate) inner: message::StatementRef<'a>,
    pub(super) request: &'a message::CheckedRequest,
}

/// What one statement does, and to which table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target<'a> {
    /// What the statement does, which is never [`Kind::Batch`].
    pub kind: Kind,
    /// The keyspace that the statement names, or else the current one.
    pub keyspace: Option<Cow<'a, str>>,
    /// The table that the statement names.
    pub table: Option<Cow<'a, str>>,
    extent: Extent,
}

impl Target<'_> {
    /// Whether the statement could reach `keyspace`. A transform that refuses requests should ask this and not compare
    /// names: a grant on all keyspaces, or CQL that the proxy cannot read, could reach any.
    pub fn may_touch_keyspace(&self, keyspace: &str) -> bool {
        self.extent == Extent::Anything || self.keyspace.as_deref() == Some(keyspace)
    }

    /// Whether the statement could reach `table` in the target's keyspace. `DROP KEYSPACE` reaches every table.
    pub fn may_touch_table(&self, table: &str) -> bool {
        self.extent != Extent::Named || self.table.as_deref() == Some(table)
    }
}

impl<'a> Statement<'a> {
    /// The CQL text.
    pub fn text(&self) -> &'a str {
        self.inner.text()
    }

    /// What the statement does.
    pub fn kind(&self) -> Kind {
        Kind::of(self.inner.kind())
    }

    /// The keyspace that the statement names, or else the one that was current when it was sent or prepared.
    pub fn keyspace(&self) -> Option<Cow<'a, str>> {
        self.inner.keyspace()
    }

    /// The table that the statement names.
    pub fn table(&self) -> Option<Cow<'a, str>> {
        self.inner.table()
    }

    /// Whether the statement is a write with an `IF`: a lightweight transaction.
    pub fn is_conditional(&self) -> bool {
        self.inner.outline().is_conditional()
    }

    /// The fingerprint that the status page shows. Statements that differ only in their values share one.
    pub fn fingerprint(&self) -> Fingerprint {
        self.inner.fingerprint()
    }

    /// A copy of the values bound to the statement's markers, in the order they were sent.
    pub fn values(&self) -> Vec<Value> {
        self.inner.values(self.request.version()).into_iter().flatten().map(|(_, value)| Value::of(value)).collect()
    }

    /// What the statement does to which table. A batch or a transaction gives a target for each statement in it.
    pub fn targets(self) -> impl Iterator<Item = Target<'a>> {
        let (current, connections) = (self.inner.current_keyspace(), self.request.session().identity.keyspace());
        cql::targets(self.text(), self.inner.outline()).into_iter().flat_map(move |target| {
            let cql::Target { kind, keyspace, table, extent } = target;
            // GRANT and its kin go by the connection's keyspace, whatever the request or its PREPARE said.
            let is_ambiguous =
                matches!(kind, cql::StatementKind::Ddl | cql::StatementKind::List | cql::StatementKind::Describe)
                    && keyspace.is_none()
                    && connections != current;
            let target = Target { kind: Kind::of(kind), keyspace: keyspace.or(current.map(Cow::from)), table, extent };
            let other = is_ambiguous.then(|| Target { keyspace: connections.map(Cow::from), ..target.clone() });
            [target].into_iter().chain(other)
        })
    }
}

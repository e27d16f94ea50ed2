//! One statement of a request.

use super::Value;
use super::draft::values_of;
use crate::cql::{self, Cursor, Fingerprint, Outline};
use crate::message;
use serde::Deserialize;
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
    /// A BATCH message, or `BEGIN BATCH`
    Batch,
    /// `TRUNCATE`
    Truncate,
    /// `USE`
    Use,
    /// `DESCRIBE`
    Describe,
    /// `LIST ROLES` and the like
    List,
    /// `CREATE`, `ALTER`, `DROP`, `GRANT`, `REVOKE` and `ADD IDENTITY`
    SchemaChange,
    /// Anything else. Cassandra is the judge of whether it is valid.
    Unknown,
}

impl Kind {
    #[inline]
    pub(super) fn of(kind: cql::Kind) -> Self {
        match kind {
            cql::Kind::Select => Self::Select,
            cql::Kind::Insert => Self::Insert,
            cql::Kind::Update => Self::Update,
            cql::Kind::Delete => Self::Delete,
            cql::Kind::Batch => Self::Batch,
            cql::Kind::Truncate => Self::Truncate,
            cql::Kind::Use => Self::Use,
            cql::Kind::Describe => Self::Describe,
            cql::Kind::List => Self::List,
            cql::Kind::Ddl => Self::SchemaChange,
            cql::Kind::Unknown => Self::Unknown,
        }
    }
}

/// One statement of a [`Request`](super::Request), whether it came as text or as a prepared id.
///
/// Names are as Cassandra reads them: in lower case, unless they were quoted.
#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub(crate) inner: message::Statement<'a>,
    pub(super) request: &'a message::Request,
    pub(super) index: usize,
}

/// What one statement does, and to which table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target<'a> {
    /// Never [`Kind::Batch`].
    pub kind: Kind,
    /// As [`Statement::keyspace`].
    pub keyspace: Option<Cow<'a, str>>,
    /// As [`Statement::table`].
    pub table: Option<Cow<'a, str>>,
}

impl<'a> Statement<'a> {
    /// The CQL text.
    pub fn text(&self) -> &'a str {
        self.inner.text()
    }

    /// What it does.
    pub fn kind(&self) -> Kind {
        Kind::of(self.inner.kind())
    }

    /// The keyspace that it names, or else the one that was current when it was sent or prepared.
    pub fn keyspace(&self) -> Option<Cow<'a, str>> {
        self.inner.keyspace()
    }

    /// The table that it names.
    pub fn table(&self) -> Option<Cow<'a, str>> {
        self.inner.table()
    }

    /// Whether it is a write with an `IF`: a lightweight transaction.
    pub fn is_conditional(&self) -> bool {
        self.inner.outline().is_conditional()
    }

    /// The same for statements that differ only in their values, as the status page shows it.
    pub fn fingerprint(&self) -> Fingerprint {
        self.inner.fingerprint()
    }

    /// A copy of the values bound to its markers, in the order they were sent.
    pub fn values(&self) -> Vec<Value> {
        values_of(self.request, self.index).unwrap_or_default()
    }

    /// What it does to which table: one thing, unless it is `BEGIN BATCH`.
    pub fn targets(self) -> impl Iterator<Item = Target<'a>> {
        let is_batch = self.kind() == Kind::Batch;
        let own = (!is_batch).then(|| Target { kind: self.kind(), keyspace: self.keyspace(), table: self.table() });
        let members = if is_batch { members_of_batch(self.text()) } else { Vec::new() };
        own.into_iter().chain(members.into_iter().map(move |text| {
            let outline = Outline::of(text);
            let keyspace = outline.keyspace(text).or(self.inner.current_keyspace().map(Cow::Borrowed));
            Target { kind: Kind::of(outline.kind()), keyspace, table: outline.table(text) }
        }))
    }
}

/// The three words are reserved, so each can only start a statement.
fn members_of_batch(text: &str) -> Vec<&str> {
    let (mut cursor, mut starts) = (Cursor::new(text), Vec::new());
    while !cursor.at_end() {
        let lexeme = cursor.advance();
        if ["insert", "update", "delete"].iter().any(|keyword| lexeme.is(text, keyword)) {
            starts.push(offset_in(text, lexeme.source(text)));
        }
    }
    starts.push(text.len());
    starts.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect()
}

/// Where `part`, which is a slice of `text`, starts.
pub(crate) fn offset_in(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

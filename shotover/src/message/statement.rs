//! One statement of a request, which answers the same questions whether it came as text or as an id.

use super::CheckedRequest;
use super::parts::EntrySource;
use crate::prepared::PreparedRef;
use crate::seam::HashMap;
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::parameters::{BoundValue, NamedValue};
use shotover_cql::protocol::request::Entry;
use shotover_cql::protocol::wire;
use shotover_cql::text::{Bound, Cursor, Fingerprint, Outline, StatementKind, batch_statements};
use std::borrow::Cow;

#[derive(Clone, Copy)]
pub(crate) struct StatementRef<'a> {
    pub(super) request: &'a CheckedRequest,
    pub(super) entry: &'a Entry,
    pub(super) source: &'a EntrySource,
}

impl<'a> StatementRef<'a> {
    #[inline]
    pub fn text(&self) -> &'a str {
        match self.source {
            EntrySource::Text { start, .. } => &self.request.parts().texts[*start..start + self.entry.source.len()],
            EntrySource::Prepared { statement, .. } => &statement.definition.text,
        }
    }

    #[inline]
    pub fn outline(&self) -> &'a Outline {
        match self.source {
            EntrySource::Text { outline, .. } => &self.request.parts().outlines[*outline],
            EntrySource::Prepared { statement, .. } => &statement.definition.outline,
        }
    }

    #[inline]
    pub fn kind(&self) -> StatementKind {
        self.outline().kind()
    }

    /// The keyspace that the statement names, or else the current one.
    #[inline(always)]
    pub fn keyspace(&self) -> Option<Cow<'a, str>> {
        match self.prepared() {
            None => self.outline().keyspace(self.text()).or_else(|| self.current_keyspace().map(Cow::Borrowed)),
            Some(prepared) => prepared.definition.keyspace.as_deref().map(Cow::Borrowed),
        }
    }

    /// The keyspace in which the statement's unqualified names are looked up.
    pub fn current_keyspace(&self) -> Option<&'a str> {
        match self.prepared() {
            None => self.request.parts().own_keyspace().or(self.request.session().identity.keyspace()),
            Some(prepared) => prepared.definition.prepared_in.as_deref(),
        }
    }

    #[inline]
    pub fn table(&self) -> Option<Cow<'a, str>> {
        match self.prepared() {
            None => self.outline().table(self.text()),
            Some(prepared) => prepared.definition.table.as_deref().map(Cow::Borrowed),
        }
    }

    /// The first token of a scan by `token(…)`.
    pub fn first_token(&self) -> Option<i64> {
        self.outline().first_token(self.text(), self)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        match self.prepared() {
            None => shotover_cql::text::fingerprint(self.text(), self.kind(), self.keyspace().as_deref()),
            Some(prepared) => prepared.definition.fingerprint,
        }
    }

    /// Whether a SELECT may call a function whose value changes.
    #[inline]
    pub fn may_call_changing_function(&self) -> bool {
        match self.prepared() {
            None => shotover_cql::text::may_call_changing_function(self.text()),
            Some(prepared) => prepared.definition.may_call_changing_function,
        }
    }

    /// The prepared statement that is executed, or in a PREPARE is being prepared. `None` for plain text.
    #[inline]
    pub fn prepared(&self) -> Option<&'a PreparedRef> {
        self.source.prepared()
    }

    pub fn values(&self, version: Version) -> wire::Result<Vec<NamedValue<'a>>> {
        self.entry.values(self.request.body(), version)
    }

    pub fn has_values(&self) -> bool {
        self.entry.value_count(self.request.body()) > 0
    }

    pub fn indexed_values(&self, version: Version) -> IndexedValues<'a> {
        IndexedValues::new(&self.values(version).expect("the body has been checked"))
    }

    /// Visits the statement itself or, if it is a batch or a transaction, each of those in it.
    pub fn each_part(&self, version: Version, mut visit: impl FnMut(&Part)) {
        let (text, current_keyspace) = (self.text(), self.current_keyspace());
        if self.kind() != StatementKind::Batch {
            return visit(&Part { text, outline: self.outline(), current_keyspace, values: self, skipped: 0 });
        }
        let (values, mut cursor) = (&self.indexed_values(version), Cursor::new(text));
        for span in batch_statements(text) {
            while !cursor.at_end() && cursor.current().span().start < span.start {
                cursor.advance();
            }
            let text = &text[span];
            visit(&Part { text, outline: &Outline::of(text), current_keyspace, values, skipped: cursor.markers() });
        }
    }

    /// The id that the client sent, if it sent one and not text.
    #[inline]
    pub fn id(&self) -> Option<&'a [u8]> {
        self.entry.is_prepared.then(|| &self.request.body()[self.entry.source.clone()])
    }
}

impl Bound for StatementRef<'_> {
    #[inline]
    fn value(&self, position: usize, name: &str) -> Option<&[u8]> {
        self.entry.value(self.request.body(), position, name)
    }
}

/// A statement that is no batch, though it may stand within one.
pub(crate) struct Part<'a> {
    pub text: &'a str,
    pub outline: &'a Outline,
    current_keyspace: Option<&'a str>,
    values: &'a dyn Bound,
    /// How many of the batch's markers come before it.
    skipped: usize,
}

impl<'a> Part<'a> {
    pub fn keyspace_and_table(&self) -> Option<(Cow<'a, str>, Cow<'a, str>)> {
        self.outline.keyspace(self.text).or(self.current_keyspace.map(Cow::Borrowed)).zip(self.outline.table(self.text))
    }
}

impl Bound for Part<'_> {
    fn value(&self, position: usize, name: &str) -> Option<&[u8]> {
        self.values.value(self.skipped + position, name)
    }
}

/// A statement's values, indexed, for a reader that looks many of them up.
pub(crate) struct IndexedValues<'a> {
    pub in_order: Vec<Option<&'a [u8]>>,
    by_name: HashMap<&'a str, usize>,
}

impl<'a> IndexedValues<'a> {
    fn new(values: &[NamedValue<'a>]) -> Self {
        let bytes = |(_, value): &NamedValue<'a>| match value {
            BoundValue::Bytes(bytes) => Some(*bytes),
            BoundValue::Null | BoundValue::Unset => None,
        };
        // In reverse, since a node takes the first of two values with one name.
        let by_name = values.iter().enumerate().rev().filter_map(|(position, (name, _))| Some(((*name)?, position)));
        Self { in_order: values.iter().map(bytes).collect(), by_name: by_name.collect() }
    }
}

impl Bound for IndexedValues<'_> {
    fn value(&self, position: usize, name: &str) -> Option<&[u8]> {
        let position = if self.by_name.is_empty() { position } else { *self.by_name.get(name)? };
        *self.in_order.get(position)?
    }
}

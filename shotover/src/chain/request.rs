//! A request, as a transform sees it.

use super::{Draft, Error, Kind, Statement, Target, Value};
use crate::message::{self, TraceIds};
use serde::Deserialize;
use shotover_cql::protocol::envelope::{Header, Opcode};
use shotover_cql::protocol::request::query_body;
use shotover_cql::text::{SystemKeyspace, without_values};
use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;

/// A draft has a copy of each statement's text.
const MAX_EDITED_BYTES: usize = 32 << 20;
/// The `Debug` form goes into the log, where a line must stay short.
const MAX_SHOWN_BYTES: usize = 2 << 10;

#[derive(Debug, thiserror::Error)]
#[error(
    "The request has {0} bytes with its statements written out. The proxy's transforms edit at most {limit} MiB",
    limit = MAX_EDITED_BYTES >> 20
)]
pub(crate) struct TooLargeToEdit(usize);

/// A QUERY, PREPARE, EXECUTE or BATCH. The same methods work on all four.
///
/// Cloning one is cheap. Its `Debug` form shows the CQL text without any value or password.
#[derive(Clone)]
pub struct Request {
    pub(crate) inner: message::CheckedRequest,
}

impl Request {
    /// What the statement does, or would do if it is only [being prepared](Self::is_prepare).
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.inner.header().opcode {
            Opcode::BATCH => Kind::Batch,
            _ => Kind::of(self.inner.gist().kind),
        }
    }

    /// The CQL text, even if the statement is prepared. For a batch, see [`statements`](Self::statements).
    pub fn text(&self) -> &str {
        self.statements().next().map_or("", |statement| statement.text())
    }

    /// The keyspace of the first statement. A batch can touch several: see [`targets`](Self::targets).
    pub fn keyspace(&self) -> Option<Cow<'_, str>> {
        self.statements().next()?.keyspace()
    }

    /// The table of the first statement. A batch can touch several: see [`targets`](Self::targets).
    pub fn table(&self) -> Option<Cow<'_, str>> {
        self.statements().next()?.table()
    }

    /// The statements as they were sent: one, unless it is a BATCH message.
    pub fn statements(&self) -> impl Iterator<Item = Statement<'_>> {
        self.inner.statements().map(|inner| Statement { inner, request: &self.inner })
    }

    /// What is done to which table, with every batch and transaction opened up.
    pub fn targets(&self) -> impl Iterator<Item = Target<'_>> {
        self.statements().flat_map(Statement::targets)
    }

    /// Whether the statement is only being prepared. Each execution comes as a request of its own.
    pub fn is_prepare(&self) -> bool {
        self.inner.header().opcode == Opcode::PREPARE
    }

    /// Whether the request could change data, schema or roles. CQL that the proxy does not recognise could.
    pub fn may_write(&self) -> bool {
        self.inner.may_write()
    }

    /// Whether the request is a USE, or a read of the system tables that drivers need in order to connect. A transform
    /// that refuses requests should let these pass.
    #[inline]
    pub fn is_driver_metadata(&self) -> bool {
        match self.kind() {
            Kind::Use => true,
            Kind::Select => self.inner.gist().is_in_system_keyspace && self.names_metadata_table(),
            _ => false,
        }
    }

    #[cold]
    fn names_metadata_table(&self) -> bool {
        self.keyspace().and_then(|name| SystemKeyspace::named(&name)).is_some_and(|it| it.is_driver_metadata)
            && self.table().is_some()
    }

    /// The consistency level. A PREPARE has none, and gives `One`.
    pub fn consistency(&self) -> Consistency {
        Consistency::from_code(self.inner.consistency().0)
    }

    /// The role that the client logged in as, if the cluster asks for a login.
    pub fn role(&self) -> Option<&str> {
        self.inner.session().identity.login()?.role()
    }

    /// The application name that the client's driver gave. Nothing vouches for it.
    pub fn application(&self) -> Option<&str> {
        self.inner.session().application.as_deref()
    }

    /// Where the client connected from. `None` once it has gone.
    pub fn client_address(&self) -> Option<SocketAddr> {
        self.inner.session().client()?.address()
    }

    /// The `traceparent` and `request-id` that the application put in the custom payload.
    pub fn trace_ids(&self) -> TraceIds {
        self.inner.trace_ids()
    }

    pub(crate) fn check_editable(&self) -> Result<(), TooLargeToEdit> {
        let size = self.inner.expanded_size();
        if size > MAX_EDITED_BYTES { Err(TooLargeToEdit(size)) } else { Ok(()) }
    }

    /// Changes the text, values or options. On an error the request is as it was.
    ///
    /// It fails for a batch that has over 32 MiB with each of its prepared statements written out.
    ///
    /// ```
    /// # fn example(mut request: shotover::Request) -> Result<(), shotover::Error> {
    /// request.edit(|draft| {
    ///     draft.consistency = shotover::Consistency::LocalQuorum;
    ///     draft.statements[0].values[0] = "tenant-7".into();
    /// })?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn edit(&mut self, change: impl FnOnce(&mut Draft)) -> Result<(), Error> {
        self.check_editable()?;
        let mut draft = Draft::of(&self.inner)?;
        change(&mut draft);
        self.inner = draft.into_request(self.inner.header(), &self.inner)?;
        Ok(())
    }

    /// A copy to send on behalf of several clients. It runs even if this client goes away, and its response does not
    /// depend on this client's share of memory.
    pub fn for_sharing(&self) -> Self {
        Self { inner: self.inner.independent() }
    }

    /// A new request of the transform's own, under the same login, keyspace and consistency level.
    pub fn new_query(&self, text: &str, values: impl IntoIterator<Item = Value>) -> Result<Self, Error> {
        let version = self.inner.version();
        let inner = self.inner.derive(Header::request(version, 0, Opcode::QUERY), &query_body(version, text), &[])?;
        let mut query = Self { inner };
        query.edit(|draft| {
            draft.consistency = self.consistency();
            draft.statements[0].values.extend(values);
        })?;
        Ok(query)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.inner.header().opcode {
            Opcode::PREPARE => "PREPARE",
            Opcode::EXECUTE => "EXECUTE",
            Opcode::BATCH => "BATCH",
            _ => "QUERY",
        };
        f.write_str(name)?;
        let (mut statements, mut room) = (self.inner.statements(), MAX_SHOWN_BYTES);
        while room > 0
            && let Some(statement) = statements.next()
        {
            let text = without_values(statement.text(), statement.kind());
            let shown = &text[..text.floor_char_boundary(room)];
            room = room.saturating_sub(statement.text().len() + 1);
            write!(f, " {shown:?}{}", if shown.len() < text.len() { "…" } else { "" })?;
        }
        if let more @ 1.. = statements.count() {
            write!(f, " and {more} more")?;
        }
        if self.is_prepare() { Ok(()) } else { write!(f, " at {:?}", self.consistency()) }
    }
}

/// A consistency level. In a configuration file it is spelt as in CQL: `LOCAL_QUORUM`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are Cassandra's")]
pub enum Consistency {
    Any,
    One,
    Two,
    Three,
    Quorum,
    All,
    LocalQuorum,
    EachQuorum,
    Serial,
    LocalSerial,
    LocalOne,
    #[serde(skip)]
    NodeLocal,
}

impl Consistency {
    /// Whether this is `Serial` or `LocalSerial`.
    pub fn is_serial(self) -> bool {
        matches!(self, Self::Serial | Self::LocalSerial)
    }

    /// The variants are declared in the order of their codes, and a request's code has been checked.
    pub(super) fn from_code(code: u16) -> Self {
        use Consistency::*;
        let all = [Any, One, Two, Three, Quorum, All, LocalQuorum, EachQuorum, Serial, LocalSerial, LocalOne];
        all.get(usize::from(code)).copied().unwrap_or(NodeLocal)
    }
}

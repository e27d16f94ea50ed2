//! What the audit log says of a login or a statement, and of which ones.

use crate::seam::HashMap;
use crate::{Kind, LoginAttempt, Request, Statement, Target};
use serde::{Deserialize, Serialize};
use shotover_cql::text::{Outline, batch_statements, without_values_up_to};
use std::net::SocketAddr;

const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 256;

/// A line's `kind`. No line has `Batch`, which in `kinds` stands for every statement of one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum RecordKind {
    Login,
    FailedLogin,
    Prepare,
    Select,
    Insert,
    Update,
    Delete,
    Batch,
    Truncate,
    Use,
    Describe,
    List,
    SchemaChange,
    Unknown,
}

impl RecordKind {
    fn of(request: &Request, kind: Kind) -> Self {
        match kind {
            _ if request.is_prepare() => Self::Prepare,
            Kind::Select => Self::Select,
            Kind::Insert => Self::Insert,
            Kind::Update => Self::Update,
            Kind::Delete => Self::Delete,
            Kind::Batch => Self::Batch,
            Kind::Truncate => Self::Truncate,
            Kind::Use => Self::Use,
            Kind::Describe => Self::Describe,
            Kind::List => Self::List,
            Kind::SchemaChange => Self::SchemaChange,
            Kind::Unknown => Self::Unknown,
        }
    }

    /// Whether listing this kind asks for the lines of `other`. What the proxy cannot read may be any statement.
    fn includes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Login, Self::FailedLogin) => true,
            (Self::Login | Self::FailedLogin | Self::Prepare, _) => self == other,
            _ => self == other || other == Self::Unknown,
        }
    }
}

/// A list that is `None` leaves nothing out.
pub(super) struct Filter {
    pub kinds: Option<Vec<RecordKind>>,
    pub keyspaces: Option<Vec<String>>,
}

impl Filter {
    pub fn may_match(&self, request: &Request) -> bool {
        request.kind() == Kind::Batch || request.targets().any(|target| self.matches(request, &target))
    }

    fn matches(&self, request: &Request, target: &Target) -> bool {
        [target.kind, request.kind()].into_iter().any(|kind| self.has_kind(RecordKind::of(request, kind)))
            && self.keyspaces.as_ref().is_none_or(|names| names.iter().any(|name| target.may_touch_keyspace(name)))
    }

    fn has_kind(&self, kind: RecordKind) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|listed| listed.includes(kind)))
    }
}

#[derive(Serialize)]
struct Line<'a> {
    time: &'a str,
    kind: RecordKind,
    source: &'a str,
    client: Option<SocketAddr>,
    role: Option<&'a str>,
    application: Option<&'a str>,
    #[serde(flatten)]
    statement: Option<StatementFields<'a>>,
}

#[derive(Serialize)]
struct StatementFields<'a> {
    keyspace: Option<&'a str>,
    table: Option<&'a str>,
    text: String,
    /// How many times the statement is in its batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    in_batch: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<&'a str>,
}

/// The lines of one request or login. Each lacks its last field, the outcome.
#[derive(Default)]
pub(super) struct Lines(Vec<Vec<u8>>);

impl Lines {
    pub fn of_login(source: &str, attempt: &LoginAttempt, filter: &Filter) -> Self {
        let kind = if attempt.error_name.is_some() { RecordKind::FailedLogin } else { RecordKind::Login };
        let (client, role) = (Some(canonical(attempt.client_address)), attempt.role.map(shortened));
        let line = Line { time: &now(), kind, source, client, role, application: attempt.application, statement: None };
        Self(Vec::from_iter(filter.has_kind(kind).then(|| line.begin())))
    }

    /// Stops at the first line that takes them past `max_bytes`.
    pub fn of_request(source: &str, request: &Request, filter: &Filter, max_bytes: usize) -> Self {
        let (time, client, trace) = (&now(), request.client_address().map(canonical), request.trace_ids());
        let (role, application) = (request.role().map(shortened), request.application());
        let (mut lines, mut bytes) = (Vec::new(), 0);
        for (statement, times) in distinct_statements(request) {
            for (text, target) in parts(statement, |target| filter.matches(request, target)) {
                let statement = Some(StatementFields {
                    keyspace: target.keyspace.as_deref().map(shortened),
                    table: target.table.as_deref().map(shortened),
                    text: without_values_up_to(text, Outline::of(text).kind(), MAX_TEXT_BYTES),
                    in_batch: (request.kind() == Kind::Batch).then_some(times),
                    traceparent: trace.traceparent.as_deref(),
                    request_id: trace.request_id.as_deref(),
                });
                let kind = RecordKind::of(request, target.kind);
                bytes +=
                    lines.push_mut(Line { time, kind, source, client, role, application, statement }.begin()).len();
                if bytes > max_bytes {
                    return Self(lines);
                }
            }
        }
        Self(lines)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub fn end(&self, outcome: &str, out: &mut Vec<u8>) {
        for line in &self.0 {
            [line, &b",\"outcome\":\""[..], outcome.as_bytes(), b"\"}\n"]
                .iter()
                .for_each(|it| out.extend_from_slice(it));
        }
    }
}

impl Line<'_> {
    /// The JSON object without its closing brace.
    fn begin(&self) -> Vec<u8> {
        let mut object = serde_json::to_vec(self).expect("every key is text");
        object.pop();
        object
    }
}

/// Each with how often it comes. A short batch can name one long prepared statement many times.
fn distinct_statements(request: &Request) -> Vec<(Statement<'_>, usize)> {
    let (mut distinct, mut places) = (Vec::new(), HashMap::default());
    for statement in request.statements() {
        let place = *places.entry(std::ptr::from_ref(statement.text())).or_insert(distinct.len());
        distinct.resize(distinct.len().max(place + 1), (statement, 0));
        distinct[place].1 += 1;
    }
    distinct
}

/// The statement, or those in it if it is a batch, each with the first of its targets that `is_wanted`.
fn parts<'a>(statement: Statement<'a>, is_wanted: impl Fn(&Target) -> bool) -> Vec<(&'a str, Target<'a>)> {
    let text = statement.text();
    if statement.kind() != Kind::Batch {
        return Vec::from_iter(statement.targets().find(is_wanted).map(|target| (text, target)));
    }
    batch_statements(text).map(|span| &text[span]).zip(statement.targets()).filter(|(_, it)| is_wanted(it)).collect()
}

fn now() -> String {
    format!("{:.6}", crate::seam::system_time())
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

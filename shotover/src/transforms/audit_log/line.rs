//! The audit log's lines.

use super::filter::RecordKind;
use super::statements::{Described, shortened};
use crate::{Kind, LoginAttempt, Request};
use serde::Serialize;
use std::net::SocketAddr;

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
    #[serde(flatten)]
    described: &'a Described,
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
    pub fn of_login(source: &str, kind: RecordKind, attempt: &LoginAttempt) -> Self {
        let (client, role) = (Some(canonical(attempt.client_address)), attempt.role.map(shortened));
        let line = Line { time: &now(), kind, source, client, role, application: attempt.application, statement: None };
        Self(vec![line.begin()])
    }

    pub fn of_request(source: &str, request: &Request, statements: &[(Described, usize)]) -> Self {
        let (time, client, trace) = (&now(), request.client_address().map(canonical), request.trace_ids());
        let (role, application) = (request.role().map(shortened), request.application());
        let line = |(described, times): &(Described, usize)| {
            let statement = Some(StatementFields {
                described,
                in_batch: (request.kind() == Kind::Batch).then_some(*times),
                traceparent: trace.traceparent.as_deref(),
                request_id: trace.request_id.as_deref(),
            });
            Line { time, kind: described.kind, source, client, role, application, statement }.begin()
        };
        Self(statements.iter().map(line).collect())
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

fn now() -> String {
    format!("{:.6}", crate::seam::system_time())
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

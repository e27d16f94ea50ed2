//! The errors that clients were sent in one period. None is sampled.

use super::clients::ClientLabel;
use super::description::{Description, Shape};
use super::notes::Notes;
use crate::message::CheckedRequest;
use crate::seam::HashMap;
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::error::ErrorCode;
use std::sync::Arc;

/// How many kinds a thread lists in one period. Further errors are only counted.
const MAX_KINDS: usize = 256;

/// One error, for one statement of one client.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ErrorKind {
    pub name: &'static str,
    /// What the client was doing: `login`, `handshake`, `prepare` or `statement`.
    pub during: &'static str,
    pub who: Arc<ClientLabel>,
    /// `None` if the request was refused before it was read.
    shape: Option<Shape>,
}

pub(crate) struct Occurrences {
    pub description: Option<Description>,
    pub count: u64,
}

#[derive(Default)]
pub(crate) struct ErrorPeriod {
    pub listed: HashMap<ErrorKind, Occurrences>,
    pub unlisted: u64,
}

#[derive(Default)]
pub(crate) struct Errors(Notes<ErrorPeriod>);

impl Errors {
    #[cold]
    pub(super) fn record(
        &self,
        code: ErrorCode,
        opcode: Opcode,
        who: Arc<ClientLabel>,
        asked: Option<(&Shape, &CheckedRequest)>,
    ) {
        let during = match opcode {
            Opcode::AUTH_RESPONSE => "login",
            Opcode::PREPARE => "prepare",
            _ if opcode.carries_statements() => "statement",
            _ => "handshake",
        };
        let kind = ErrorKind { name: code.name(), during, who, shape: asked.map(|(shape, _)| shape.clone()) };
        let ErrorPeriod { listed, unlisted } = &mut *self.0.own();
        if listed.len() < MAX_KINDS || listed.contains_key(&kind) {
            let first = || Occurrences { description: asked.map(|(_, request)| Description::of(request)), count: 0 };
            listed.entry(kind).or_insert_with(first).count += 1;
        } else {
            *unlisted += 1;
        }
    }

    pub(super) fn hand_over(&self) {
        self.0.hand_over();
    }

    /// Takes what has been handed over.
    pub fn collect(&self) -> Vec<ErrorPeriod> {
        let mut periods = Vec::new();
        self.0.collect(|period| periods.push(std::mem::take(period)));
        periods
    }
}

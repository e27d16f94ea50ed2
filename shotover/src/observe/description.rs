//! How the status page and the slow-request log name what a request asks.

use super::shortened;
use crate::message::{CheckedRequest, StatementRef};
use serde::Serialize;
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::text::{BatchType, Fingerprint, without_values, without_values_up_to};
use smallvec::SmallVec;

/// A BATCH is known by this many of its distinct statements.
const MAX_BATCHED: usize = 8;
const MAX_BATCHED_BYTES: usize = 300;

/// The same for requests that differ only in their values, or in the order and number of a batch's statements.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Shape {
    /// Sorted.
    fingerprints: SmallVec<[Fingerprint; 1]>,
    /// The type of a BATCH, as in the protocol.
    batch_type: Option<u8>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Description {
    pub text: String,
    pub keyspace: Option<String>,
    /// Of the statement, or of the first in `text`.
    pub fingerprint: String,
    /// Of each statement in `text`.
    pub fingerprints: Vec<String>,
}

impl Shape {
    /// `None` for an empty batch.
    pub(super) fn of(request: &CheckedRequest) -> Option<Self> {
        let mut fingerprints = SmallVec::<[_; 1]>::from_iter(distinct(request).into_iter().map(|(it, _)| it));
        fingerprints.sort_unstable();
        let batch_type = (request.header().opcode == Opcode::BATCH).then(|| request.layout().batch_type);
        (!fingerprints.is_empty()).then_some(Self { fingerprints, batch_type })
    }
}

impl Description {
    pub(super) fn of(request: &CheckedRequest) -> Self {
        let statements = distinct(request);
        let fingerprints = Vec::from_iter(statements.iter().map(|(fingerprint, _)| fingerprint.to_string()));
        let text = match (request.header().opcode, &statements[..]) {
            (Opcode::QUERY | Opcode::PREPARE | Opcode::EXECUTE, [(_, only)]) => {
                without_values(only.text(), only.kind())
            }
            _ => {
                let batch_type = match request.batch_type() {
                    Some(BatchType::Unlogged) => "UNLOGGED ",
                    Some(BatchType::Counter) => "COUNTER ",
                    _ => "",
                };
                let each = statements
                    .iter()
                    .map(|(_, it)| without_values_up_to(it.text(), it.kind(), MAX_BATCHED_BYTES) + "; ");
                format!("BEGIN {batch_type}BATCH {}APPLY BATCH", String::from_iter(each))
            }
        };
        let keyspace = statements.first().and_then(|(_, it)| it.keyspace()).map(|name| shortened(&name, 256).into());
        Self { text, keyspace, fingerprint: fingerprints.first().cloned().unwrap_or_default(), fingerprints }
    }
}

fn distinct(request: &CheckedRequest) -> SmallVec<[(Fingerprint, StatementRef<'_>); 2]> {
    let mut distinct = SmallVec::<[(Fingerprint, StatementRef); 2]>::new();
    for statement in request.statements() {
        let fingerprint = statement.fingerprint();
        if distinct.iter().all(|(known, _)| *known != fingerprint) {
            distinct.push((fingerprint, statement));
        }
        if distinct.len() == MAX_BATCHED {
            break;
        }
    }
    distinct
}

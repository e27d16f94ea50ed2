//! Keeps a v3 or v4 client from decoding rows by columns that have since changed.
//!
//! Such a client remembers a statement's columns from PREPARE and asks for rows without them. After
//! ALTER TABLE it finds out only by being told UNPREPARED, which the proxy hides by repreparing. So once
//! a statement has changed shape, the node is made to describe every reply, and a client that was last
//! told another shape gets UNPREPARED instead of the rows. In v5 the node does all this itself.
//!
//! The types of a statement's markers can change too, and no version guards those. A client that has not been told
//! the new ones gets UNPREPARED before anything is sent.

use crate::message::{CheckedRequest, StatementRef};
use crate::prepared::Prepared;
use crate::seam::HashMap;
use serde::{Deserialize, Serialize};
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::result::{PreparedResult, Shape};
use shotover_cql::text::StatementKind;

/// A client's shapes are all forgotten once it has this many, which costs it one more PREPARE of each statement.
const MAX_REMEMBERED: usize = 1024;

/// The columns and markers that one client was last told, by id, for the statements that have changed shape.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(from = "Pairs", into = "Pairs")]
pub(super) struct Shapes(HashMap<Vec<u8>, ToldShape>);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct ToldShape {
    shape: Shape,
    markers: Option<u64>,
}

/// The serialized form of `Shapes`, since JSON has no maps with bytes for keys.
type Pairs = Vec<(Vec<u8>, ToldShape)>;

impl From<Pairs> for Shapes {
    fn from(pairs: Pairs) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl From<Shapes> for Pairs {
    fn from(shapes: Shapes) -> Self {
        shapes.0.into_iter().collect()
    }
}

impl Shapes {
    pub fn note_prepared(&mut self, id: &[u8], prepared: &Prepared, result: &PreparedResult) {
        prepared.set_shape(result.shape);
        if prepared.is_reshaped() {
            if self.0.len() >= MAX_REMEMBERED {
                self.0.clear();
            }
            self.0.insert(id.into(), ToldShape { shape: result.shape, markers: result.markers_digest });
        }
    }

    /// Returns the id of a statement whose marker types have changed, if this client may still encode for the old ones.
    #[cold]
    pub fn outdated<'a>(&self, statement: StatementRef<'a>) -> Option<&'a [u8]> {
        let markers = statement.prepared()?.markers();
        statement.id().filter(|&id| self.0.get(id).map(|told| told.markers) != markers)
    }

    /// Returns UNPREPARED if the client would misread `reply`. Only a read is ever refused, so resending is safe.
    #[inline]
    pub fn vet(&self, request: &CheckedRequest, reply: &Reply) -> Option<Reply<'static>> {
        let statement = relies_on_memory(request)?;
        let (id, prepared, shape) = (statement.id()?, statement.prepared()?, reply.rows_shape()?);
        if !prepared.is_reshaped() {
            // A node shows no UNPREPARED if somebody who bypasses this proxy has prepared it again.
            if prepared.column_count().is_none_or(|count| count == shape.column_count) {
                return None;
            }
            prepared.mark_reshaped();
        }
        (self.0.get(id).map(|told| told.shape) != Some(shape)).then(|| Reply::unprepared(id))
    }
}

/// Makes sure that `vet` will have the reply's columns to go by.
#[inline]
pub(super) fn make_checkable(request: &mut CheckedRequest) {
    if relies_on_memory(request).and_then(|statement| statement.prepared()).is_some_and(|it| it.is_reshaped()) {
        request.ask_for_metadata();
    }
}

#[inline]
fn relies_on_memory(request: &CheckedRequest) -> Option<StatementRef<'_>> {
    let skips = request.layout().skips_metadata() && request.version() < Version::V5;
    (skips && request.gist().kind == StatementKind::Select).then(|| request.executed())?
}

//! What makes two reads the same.

use super::Request;
use crate::message::SessionIdentity;
use shotover_cql::protocol::envelope::{Header, Opcode, flags};
use shotover_cql::text::{StatementKind, SystemKeyspace};
use std::borrow::Cow;

/// Each key reads its statement's text, and a short EXECUTE can name a long one.
const MAX_BYTES: usize = 64 << 10;

/// Equal for two reads that the same response would answer. See [`Request::read_key`].
#[derive(PartialEq, Eq, Hash)]
pub struct ReadKey<'a> {
    identity: Cow<'a, SessionIdentity>,
    /// The opcode, and the flags of the header and of the parameters.
    marks: [u8; 3],
    /// A prepared statement's keyspace and text, and the pieces of the body.
    pieces: [Cow<'a, [u8]>; 5],
}

impl ReadKey<'_> {
    /// A copy that outlives the request.
    pub fn to_owned(&self) -> ReadKey<'static> {
        let pieces = self.pieces.each_ref().map(|piece| piece.to_vec().into());
        ReadKey { identity: Cow::Owned(SessionIdentity::clone(&self.identity)), marks: self.marks, pieces }
    }

    /// Roughly the bytes of memory that such a copy takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.pieces.iter().map(|piece| piece.len()).sum::<usize>()
    }
}

impl Request {
    /// The read's login, keyspace, statement, values, options and protocol version, but not its client's timestamp.
    ///
    /// `None` unless its response could answer another request: for anything but a SELECT, and for one that is traced,
    /// is serial, reads a system keyspace, has over 64 KiB, or may call a function whose value changes.
    #[inline]
    pub fn read_key(&self) -> Option<ReadKey<'_>> {
        let request = &self.inner;
        let select = request.executed().filter(|it| it.kind() == StatementKind::Select)?;
        let Header { opcode, flags, .. } = request.header();
        // A transform can change the text behind an id.
        let [keyspace, text] = match opcode {
            Opcode::EXECUTE => [select.current_keyspace().unwrap_or_default(), select.text()],
            _ => [""; 2],
        };
        if flags & flags::TRACING != 0
            || request.consistency().is_serial()
            || SystemKeyspace::named(&select.keyspace()?).is_some()
            || request.body().len() + text.len() > MAX_BYTES
            || select.may_call_changing_function()
        {
            return None;
        }
        let (parameter_flags, [first, second, third]) = request.layout().without_timestamp(request.body());
        let pieces = [keyspace.as_bytes(), text.as_bytes(), first, second, third].map(Cow::Borrowed);
        let marks = [opcode.0, flags, parameter_flags];
        Some(ReadKey { identity: Cow::Borrowed(&request.session().identity), marks, pieces })
    }
}

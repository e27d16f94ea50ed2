//! A response, as a transform sees it.

use super::{Error, Rows};
use crate::net::SharedBytes;
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::borrow::Cow;
use std::fmt::{self, Display};

const VOID: i32 = 1;
const ROWS: i32 = 2;

/// The answer to a [`Request`](super::Request): a result or an error.
///
/// Its `Debug` form shows no cell, and no error's message, which can quote a value or a password.
pub struct Response {
    pub(super) content: Box<Content>,
}

/// Boxed, since a response is handed back through each transform.
pub(super) enum Content {
    Owned(Reply<'static>),
    /// A result that is still in the buffer that it was read into.
    Shared {
        flags: u8,
        body: SharedBytes,
    },
}

impl Default for Content {
    fn default() -> Self {
        Self::Owned(Reply::new(Opcode::RESULT, Vec::new()))
    }
}

impl Clone for Response {
    /// A clone may be kept for long, so it does not share a read buffer.
    fn clone(&self) -> Self {
        Self::new(self.reply().into_owned())
    }
}

impl Response {
    pub(crate) fn new(reply: Reply<'static>) -> Self {
        Self { content: Content::Owned(reply).into() }
    }

    #[inline]
    pub(crate) fn reply(&self) -> Reply<'_> {
        match &*self.content {
            Content::Owned(reply) => Reply { body: Cow::Borrowed(&reply.body), ..*reply },
            Content::Shared { flags, body } => {
                Reply { flags: *flags, opcode: Opcode::RESULT, body: Cow::Borrowed(body), is_unrun: false }
            }
        }
    }

    pub(crate) fn into_reply(self) -> Reply<'static> {
        match *self.content {
            Content::Owned(reply) => reply,
            Content::Shared { .. } => self.reply().into_owned(),
        }
    }

    /// Success with nothing to show, as for a write.
    pub fn void() -> Self {
        Self::new(Reply::new(Opcode::RESULT, VOID.to_be_bytes().into()))
    }

    /// Success with these rows.
    pub fn from_rows(rows: &Rows) -> Result<Self, Error> {
        Ok(Self::new(Reply::new(Opcode::RESULT, rows.encode()?)))
    }

    /// Error 0x2200: the request is at fault. No driver retries it.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(Reply::error(ErrorCode::INVALID, message))
    }

    /// Error 0x2100: the client may not do this. No driver retries it.
    pub fn unauthorized(message: impl Display) -> Self {
        Self::new(Reply::error(ErrorCode::UNAUTHORIZED, message))
    }

    /// Error 0x1001: try later. Drivers may resend the request, so it must not have run.
    pub fn overloaded(message: impl Display) -> Self {
        Self::new(Reply::error(ErrorCode::OVERLOADED, message).unrun())
    }

    /// Error 0x0000: something broke. Drivers may resend the request, so it must not have run.
    pub fn server_error(message: impl Display) -> Self {
        Self::new(Reply::error(ErrorCode::SERVER, message))
    }

    /// The protocol's code and the message, if this is an error.
    pub fn error(&self) -> Option<(i32, &str)> {
        let Content::Owned(reply) = &*self.content else { return None };
        let message = reply.as_error()?.message;
        Some((reply.message().ok()?.int().ok()?, message))
    }

    /// The error's name as in the metrics, such as `read_timeout`. Unlike the message, it can hold no value.
    pub fn error_name(&self) -> Option<&'static str> {
        self.reply().as_error().map(|error| error.code.name())
    }

    /// The length of the response in bytes, uncompressed. A clone copies that much.
    pub fn size(&self) -> usize {
        self.reply().body.len()
    }

    /// A copy of one page of rows, or `None` if this is another kind of response.
    ///
    /// Fails if [`Transform::reads_rows`](super::Transform::reads_rows) is `false` and the columns were left out.
    pub fn rows(&self) -> Result<Option<Rows>, Error> {
        (self.result_kind() == Some(ROWS)).then(|| Rows::decode(&self.reply())).transpose()
    }

    /// Makes this a response with these rows. Its trace id and warnings stay.
    pub fn set_rows(&mut self, rows: &Rows) -> Result<(), Error> {
        let old = self.reply();
        let body = [&old.body[..old.message()?.position()], &rows.encode()?].concat();
        *self = Self::new(Reply { flags: old.flags, ..Reply::new(Opcode::RESULT, body) });
        Ok(())
    }

    fn result_kind(&self) -> Option<i32> {
        (self.reply().opcode == Opcode::RESULT).then(|| self.reply().message().ok()?.int().ok())?
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.result_kind() {
            Some(VOID) => "Void",
            Some(ROWS) => return write!(f, "RESULT Rows ({} bytes)", self.reply().body.len()),
            Some(3) => "SetKeyspace",
            Some(4) => "Prepared",
            Some(5) => "SchemaChange",
            _ => return f.write_str(&self.reply().summary()),
        };
        write!(f, "RESULT {kind}")
    }
}

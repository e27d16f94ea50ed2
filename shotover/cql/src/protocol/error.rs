//! ERROR responses: reading a node's, and making our own.
//!
//! The code of an error steers a driver's retries, so each constructor says what it invites.

mod names;

use super::envelope::{Opcode, Version};
use super::parameters::ConsistencyCode;
use super::reply::Reply;
use super::wire::Writer;
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorCode(i32);

impl ErrorCode {
    pub const SERVER: Self = Self(0x0000);
    /// Only for clients that break the protocol: the Python driver closes its connection on this code.
    pub const PROTOCOL: Self = Self(0x000A);
    pub const BAD_CREDENTIALS: Self = Self(0x0100);
    pub const UNAVAILABLE: Self = Self(0x1000);
    pub const OVERLOADED: Self = Self(0x1001);
    pub const IS_BOOTSTRAPPING: Self = Self(0x1002);
    pub const WRITE_TIMEOUT: Self = Self(0x1100);
    pub const READ_TIMEOUT: Self = Self(0x1200);
    pub const READ_FAILURE: Self = Self(0x1300);
    pub const WRITE_FAILURE: Self = Self(0x1500);
    pub const UNAUTHORIZED: Self = Self(0x2100);
    pub const INVALID: Self = Self(0x2200);
    pub const UNPREPARED: Self = Self(0x2500);
}

/// What kind of write timed out. Applications act on it: for a conditional write, `Simple` would say that the condition
/// held. BATCH_LOG is left out, because drivers answer it by sending the batch again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteType {
    Simple,
    Batch,
    UnloggedBatch,
    Counter,
    Cas,
}

#[derive(Debug, Clone, Copy)]
pub struct NodeError<'a> {
    pub code: ErrorCode,
    pub message: &'a str,
}

impl NodeError<'_> {
    pub fn is_invalid(&self) -> bool {
        self.code == ErrorCode::INVALID
    }

    /// Whether the statement or its sender is at fault, so that asking elsewhere is unlikely to help.
    pub fn blames_statement(&self) -> bool {
        (0x2000..ErrorCode::UNPREPARED.0).contains(&self.code.0) && !self.was_not_run()
    }

    /// Whether the node turned the request away before running any of it. OVERLOADED alone does not
    /// say so: a write can raise it halfway.
    pub fn was_not_run(&self) -> bool {
        const ADMISSION: [&str; 7] = [
            "Request breached",
            "Query timed out before it could start",
            "Request has spent over",
            "Server is shutting down",
            "Server is in overloaded state",
            "request shed due to coordinator overload",
            "too many in-flight requests",
        ];
        match self.code {
            ErrorCode::IS_BOOTSTRAPPING => true,
            ErrorCode::OVERLOADED => ADMISSION.iter().any(|text| self.message.contains(text)),
            // The node could not read the grants.
            ErrorCode::UNAUTHORIZED => self.message.starts_with("Unable to perform authorization"),
            _ => false,
        }
    }

    /// Whether the error may be this node's alone, so that another could do better.
    pub fn may_blame_node(&self) -> bool {
        matches!(self.code, ErrorCode::UNAVAILABLE | ErrorCode::OVERLOADED | ErrorCode::SERVER) || self.was_not_run()
    }

    pub fn is_timeout(&self) -> bool {
        matches!(self.code, ErrorCode::READ_TIMEOUT | ErrorCode::WRITE_TIMEOUT)
    }

    /// Whether an answer to the first request of a connection refuses its protocol version.
    pub fn refuses_version(&self) -> bool {
        self.code == ErrorCode::PROTOCOL || self.code == ErrorCode::SERVER && self.message.contains("protocol version")
    }

    /// Whether the node found the credentials wrong. BAD_CREDENTIALS alone may mean that it could not read the roles.
    pub fn rejects_credentials(&self) -> bool {
        const UNDECIDED: [&str; 2] = ["Unable to perform authentication", "Error during authentication"];
        self.code == ErrorCode::BAD_CREDENTIALS && !UNDECIDED.iter().any(|text| self.message.contains(text))
    }
}

impl fmt::Display for NodeError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {:#06x} {:?}", self.code.0, self.message)
    }
}

impl Reply<'_> {
    /// The code and message of an ERROR. `None` for any other opcode, and for an error that cannot be read.
    #[inline]
    pub fn as_error(&self) -> Option<NodeError<'_>> {
        if self.opcode != Opcode::ERROR {
            return None;
        }
        let mut reader = self.message().ok()?;
        Some(NodeError { code: ErrorCode(reader.int().ok()?), message: reader.string().ok()? })
    }

    /// Names the opcode or the error code. An error's message is left out, since it may quote a value.
    pub fn summary(&self) -> String {
        let name = |error: NodeError| format!("error {:#06x} ({})", error.code.0, error.code.name());
        self.as_error().map_or_else(|| self.opcode.to_string(), name)
    }

    /// Names the opcode, or gives the error with its message. Only for the proxy's own queries, which hold no values.
    pub fn describe(&self) -> String {
        self.as_error().map_or_else(|| self.opcode.to_string(), |error| error.to_string())
    }

    /// An error whose code has no further fields. Use OVERLOADED only for a request that has not run.
    pub fn error(code: ErrorCode, message: impl fmt::Display) -> Self {
        Self { is_unrun: code == ErrorCode::OVERLOADED, ..Self::error_with(code, message, &[]) }
    }

    /// Makes a driver prepare the statement and send the request again.
    pub fn unprepared(id: &[u8]) -> Self {
        let hex = hex::encode(&id[..id.len().min(32)]);
        let message = format_args!("Prepared query with ID {hex} not found");
        Self::error_with(ErrorCode::UNPREPARED, message, &Writer::default().short_bytes(id).finish())
    }

    /// Invites a driver to resend anything, so it is only for requests that have not run.
    pub fn unavailable(consistency: ConsistencyCode, message: impl fmt::Display) -> Self {
        let (required, alive) = (1, 0);
        let details = Writer::default().short(consistency.0).int(required).int(alive).finish();
        Self::error_with(ErrorCode::UNAVAILABLE, message, &details).unrun()
    }

    /// A read timeout that says no replica answered, which no driver retries by default.
    pub fn read_timeout(consistency: ConsistencyCode, message: impl fmt::Display) -> Self {
        let (received, required, data_present) = (0, 1, 0);
        let details = Writer::default().short(consistency.0).int(received).int(required).raw(&[data_present]).finish();
        Self::error_with(ErrorCode::READ_TIMEOUT, message, &details)
    }

    /// The error for a write that may have run. A server error would not do: the Python driver resends on it.
    pub fn write_timeout(
        version: Version,
        consistency: ConsistencyCode,
        write_type: WriteType,
        message: impl fmt::Display,
    ) -> Self {
        let (received, required, contentions) = (0, 1, 0);
        let mut details = Writer::default();
        details.short(consistency.0).int(received).int(required).string(match write_type {
            WriteType::Simple => "SIMPLE",
            WriteType::Batch => "BATCH",
            WriteType::UnloggedBatch => "UNLOGGED_BATCH",
            WriteType::Counter => "COUNTER",
            WriteType::Cas => "CAS",
        });
        if (version, write_type) == (Version::V5, WriteType::Cas) {
            details.short(contentions);
        }
        Self::error_with(ErrorCode::WRITE_TIMEOUT, message, &details.finish())
    }

    fn error_with(code: ErrorCode, message: impl fmt::Display, details: &[u8]) -> Self {
        Self::new(Opcode::ERROR, Writer::default().int(code.0).string(&message.to_string()).raw(details).finish())
    }
}

//! Replies and events, parsed on demand, with their bytes kept.

use super::{Envelope, Prepared, Put, Reader, Rows, flag, opcode};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use uuid::Uuid;

/// Error codes.
pub mod code {
    pub const SERVER_ERROR: i32 = 0x0000;
    pub const PROTOCOL_ERROR: i32 = 0x000A;
    pub const BAD_CREDENTIALS: i32 = 0x0100;
    pub const UNAVAILABLE: i32 = 0x1000;
    pub const OVERLOADED: i32 = 0x1001;
    pub const IS_BOOTSTRAPPING: i32 = 0x1002;
    pub const WRITE_TIMEOUT: i32 = 0x1100;
    pub const READ_TIMEOUT: i32 = 0x1200;
    pub const SYNTAX_ERROR: i32 = 0x2000;
    pub const UNAUTHORIZED: i32 = 0x2100;
    pub const INVALID: i32 = 0x2200;
    pub const CONFIG_ERROR: i32 = 0x2300;
    pub const ALREADY_EXISTS: i32 = 0x2400;
    pub const UNPREPARED: i32 = 0x2500;
}

/// The body of an ERROR. It can be recovered from an `anyhow::Error` by downcasting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerError {
    pub code: i32,
    pub message: String,
    /// The fields that follow the message, which depend on the code.
    pub details: Vec<u8>,
}

impl ServerError {
    pub fn new(code: i32, message: impl Into<String>) -> ServerError {
        ServerError { code, message: message.into(), details: Vec::new() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.int(self.code).string(&self.message).raw(&self.details);
        body
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "error {:#06x}: {}", self.code, self.message)
    }
}

impl std::error::Error for ServerError {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Topology { change: String, node: SocketAddr },
    Status { change: String, node: SocketAddr },
    Schema { change: String, target: String, keyspace: String, name: Option<String> },
}

impl Event {
    /// The name that REGISTER knows it by.
    pub fn kind(&self) -> &'static str {
        match self {
            Event::Topology { .. } => "TOPOLOGY_CHANGE",
            Event::Status { .. } => "STATUS_CHANGE",
            Event::Schema { .. } => "SCHEMA_CHANGE",
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.string(self.kind());
        match self {
            Event::Topology { change, node } | Event::Status { change, node } => {
                let ip = super::Value::from(node.ip());
                let ip = ip.bytes().unwrap_or_default();
                body.string(change).byte(ip.len() as u8).raw(ip).int(node.port().into());
            }
            Event::Schema { change, target, keyspace, name } => {
                body.string(change).string(target).string(keyspace);
                name.as_deref().into_iter().fold(&mut body, Put::string);
            }
        }
        body
    }

    fn read(kind: &str, body: &mut Reader) -> Result<Event> {
        let change = body.string()?;
        let mut node = || -> Result<SocketAddr> {
            let length = body.byte()?.into();
            Ok(SocketAddr::new(body.ip(length)?, body.int()?.try_into()?))
        };
        Ok(match kind {
            "TOPOLOGY_CHANGE" => Event::Topology { change, node: node()? },
            "STATUS_CHANGE" => Event::Status { change, node: node()? },
            "SCHEMA_CHANGE" => {
                let (target, keyspace) = (body.string()?, body.string()?);
                let name = body.when(target != "KEYSPACE", Reader::string)?;
                Event::Schema { change, target, keyspace, name }
            }
            other => bail!("unknown event {other}"),
        })
    }
}

/// Each accessor fails when the reply is something else, with the [`ServerError`] if it is one.
#[derive(Clone, PartialEq, Eq)]
pub struct Reply {
    pub envelope: Envelope,
    pub trace_id: Option<Uuid>,
    pub warnings: Vec<String>,
    pub custom_payload: Vec<(String, Vec<u8>)>,
    message_start: usize,
}

impl Reply {
    pub fn parse(envelope: Envelope) -> Result<Reply> {
        ensure!(envelope.header.is_response(), "no response bit in {:?}", envelope.header);
        let has = |bit| envelope.header.flags & bit != 0;
        let mut body = Reader(&envelope.body);
        let trace_id = body.when(has(flag::TRACING), Reader::array)?.map(Uuid::from_bytes);
        let warnings = body.when(has(flag::WARNINGS), Reader::string_list)?.unwrap_or_default();
        let custom_payload = body.when(has(flag::CUSTOM_PAYLOAD), Reader::bytes_map)?.unwrap_or_default();
        let message_start = envelope.body.len() - body.0.len();
        Ok(Reply { envelope, trace_id, warnings, custom_payload, message_start })
    }

    pub fn stream(&self) -> i16 {
        self.envelope.header.stream
    }

    pub fn opcode(&self) -> u8 {
        self.envelope.header.opcode
    }

    /// The body after the trace id, warnings and custom payload.
    pub fn message(&self) -> &[u8] {
        &self.envelope.body[self.message_start..]
    }

    /// Passes on any reply but an ERROR.
    pub fn ok(self) -> Result<Reply> {
        if self.opcode() == opcode::ERROR { Err(self.error()?.into()) } else { Ok(self) }
    }

    pub fn error(&self) -> Result<ServerError> {
        ensure!(self.opcode() == opcode::ERROR, "expected an error, got {self:?}");
        let mut body = Reader(self.message());
        Ok(ServerError { code: body.int()?, message: body.string()?, details: body.0.to_vec() })
    }

    /// `None` for anything but an ERROR.
    pub fn error_code(&self) -> Option<i32> {
        (self.opcode() == opcode::ERROR).then(|| Reader(self.message()).int().ok()).flatten()
    }

    pub fn void(&self) -> Result<()> {
        self.result(1).map(drop)
    }

    pub fn rows(&self) -> Result<Rows> {
        let mut body = self.result(Rows::KIND)?;
        let rows = Rows::read(&mut body).context("reading rows")?;
        ensure!(body.0.is_empty(), "{} bytes after the last row", body.0.len());
        Ok(rows)
    }

    /// The keyspace that a USE switched to.
    pub fn set_keyspace(&self) -> Result<String> {
        self.result(3)?.string()
    }

    pub fn prepared(&self) -> Result<Prepared> {
        Prepared::read(&mut self.result(Prepared::KIND)?, self.envelope.header.version()?)
    }

    /// The result of DDL, which has the same fields as the event.
    pub fn schema_change(&self) -> Result<Event> {
        Event::read("SCHEMA_CHANGE", &mut self.result(5)?)
    }

    pub fn event(&self) -> Result<Event> {
        let mut body = self.body_of(opcode::EVENT)?;
        Event::read(&body.string()?, &mut body)
    }

    pub fn supported(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut body = self.body_of(opcode::SUPPORTED)?;
        Ok(body.list(|map| Ok((map.string()?, map.string_list()?)))?.into_iter().collect())
    }

    /// The class that AUTHENTICATE names.
    pub fn authenticator(&self) -> Result<String> {
        self.body_of(opcode::AUTHENTICATE)?.string()
    }

    pub fn body_of(&self, expected: u8) -> Result<Reader<'_>> {
        match self.opcode() {
            actual if actual == expected => Ok(Reader(self.message())),
            opcode::ERROR => Err(self.error()?.into()),
            _ => bail!("expected opcode {expected:#04x}, got {self:?}"),
        }
    }

    fn result(&self, kind: i32) -> Result<Reader<'_>> {
        let mut body = self.body_of(opcode::RESULT)?;
        ensure!(body.int()? == kind, "expected a result of kind {kind}, got {self:?}");
        Ok(body)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let (Some(code), Some(Ok(text))) = (self.error_code(), self.message().get(4..).map(|it| Reader(it).string()))
        {
            return write!(f, "error {code:#06x} on stream {}: {text}", self.stream());
        }
        let message = self.message();
        let start = message[..message.len().min(200)].escape_ascii();
        write!(f, "{:?} with {} bytes: {start}", self.envelope.header, message.len())
    }
}

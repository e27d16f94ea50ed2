//! Requests: built by tests, read back by scripted nodes.

use super::{Envelope, Header, Parameters, Prepared, Put, Reader, Value, Version};
use super::{consistency, flag, opcode};
use anyhow::{Result, bail, ensure};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub message: Message,
    /// Used by QUERY, EXECUTE and BATCH. PREPARE uses the keyspace alone.
    pub parameters: Parameters,
    pub tracing: bool,
    pub custom_payload: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Options,
    Startup(Vec<(String, String)>),
    AuthResponse(Vec<u8>),
    Register(Vec<String>),
    Query(String),
    Prepare(String),
    Execute { id: Vec<u8>, result_metadata_id: Vec<u8> },
    Batch(BatchKind, Vec<(BatchEntry, Vec<Value>)>),
    Raw { opcode: u8, body: Vec<u8> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchKind {
    Logged,
    Unlogged,
    Counter,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BatchEntry {
    Text(String),
    Id(Vec<u8>),
}

impl From<Message> for Request {
    fn from(message: Message) -> Request {
        let parameters = Parameters { consistency: consistency::ONE, ..Parameters::default() };
        Request { message, parameters, tracing: false, custom_payload: Vec::new() }
    }
}

/// Text stands for a QUERY.
impl From<&str> for Request {
    fn from(text: &str) -> Request {
        Request::query(text)
    }
}

impl From<String> for Request {
    fn from(text: String) -> Request {
        Request::query(text)
    }
}

impl From<&str> for BatchEntry {
    fn from(text: &str) -> BatchEntry {
        BatchEntry::Text(text.to_owned())
    }
}

impl From<&Prepared> for BatchEntry {
    fn from(prepared: &Prepared) -> BatchEntry {
        BatchEntry::Id(prepared.id.clone())
    }
}

impl Request {
    pub fn options() -> Request {
        Message::Options.into()
    }

    /// Adds `CQL_VERSION` to the options.
    pub fn startup(options: &[(&str, &str)]) -> Request {
        let options = [("CQL_VERSION", "3.0.0")].iter().chain(options);
        Message::Startup(options.map(|&(key, value)| (key.into(), value.into())).collect()).into()
    }

    pub fn login(username: &str, password: &str) -> Request {
        Message::AuthResponse(format!("\0{username}\0{password}").into_bytes()).into()
    }

    pub fn register(events: &[&str]) -> Request {
        Message::Register(events.iter().map(|&event| event.into()).collect()).into()
    }

    pub fn query(text: impl Into<String>) -> Request {
        Message::Query(text.into()).into()
    }

    pub fn prepare(text: impl Into<String>) -> Request {
        Message::Prepare(text.into()).into()
    }

    /// For an id that is not at hand as a [`Prepared`].
    pub fn execute(id: &[u8]) -> Request {
        Message::Execute { id: id.to_vec(), result_metadata_id: vec![0; 16] }.into()
    }

    pub fn batch(kind: BatchKind) -> Request {
        Message::Batch(kind, Vec::new()).into()
    }

    /// Any opcode and body, in a well-formed envelope.
    pub fn raw(opcode: u8, body: impl Into<Vec<u8>>) -> Request {
        Message::Raw { opcode, body: body.into() }.into()
    }

    /// Adds a statement to a BATCH. The values that follow are that statement's.
    pub fn statement(mut self, entry: impl Into<BatchEntry>) -> Request {
        let Message::Batch(_, entries) = &mut self.message else { panic!("not a BATCH") };
        entries.push((entry.into(), Vec::new()));
        self
    }

    pub fn value(mut self, value: impl Into<Value>) -> Request {
        let values = match &mut self.message {
            Message::Batch(_, entries) => &mut entries.last_mut().expect("an empty BATCH").1,
            _ => &mut self.parameters.values,
        };
        values.push(value.into());
        self
    }

    pub fn values(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Request {
        values.into_iter().fold(self, Request::value)
    }

    pub fn named(mut self, name: &str, value: impl Into<Value>) -> Request {
        self.parameters.names.push(name.to_owned());
        self.value(value)
    }

    pub fn consistency(mut self, code: u16) -> Request {
        self.parameters.consistency = code;
        self
    }

    pub fn serial_consistency(mut self, code: u16) -> Request {
        self.parameters.serial_consistency = Some(code);
        self
    }

    pub fn skip_metadata(mut self) -> Request {
        self.parameters.skip_metadata = true;
        self
    }

    pub fn page_size(mut self, rows: i32) -> Request {
        self.parameters.page_size = Some(rows);
        self
    }

    pub fn paging_state(mut self, state: impl Into<Option<Vec<u8>>>) -> Request {
        self.parameters.paging_state = state.into();
        self
    }

    pub fn timestamp(mut self, microseconds: i64) -> Request {
        self.parameters.timestamp = Some(microseconds);
        self
    }

    pub fn keyspace(mut self, keyspace: &str) -> Request {
        self.parameters.keyspace = Some(keyspace.to_owned());
        self
    }

    pub fn now_in_seconds(mut self, seconds: i32) -> Request {
        self.parameters.now_in_seconds = Some(seconds);
        self
    }

    pub fn tracing(mut self) -> Request {
        self.tracing = true;
        self
    }

    pub fn custom_payload(mut self, key: &str, value: impl Into<Vec<u8>>) -> Request {
        self.custom_payload.push((key.to_owned(), value.into()));
        self
    }

    pub fn encode(&self, version: Version, stream: i16) -> Envelope {
        let mut body = Vec::new();
        let mut flags = if self.tracing { flag::TRACING } else { 0 };
        if !self.custom_payload.is_empty() {
            flags |= flag::CUSTOM_PAYLOAD;
            body.short(self.custom_payload.len() as u16);
            for (key, value) in &self.custom_payload {
                body.string(key).bytes(value);
            }
        }
        let opcode = self.write_message(&mut body, version);
        Envelope { header: Header { flags, ..Header::request(version, stream, opcode) }, body }
    }

    fn write_message(&self, body: &mut Vec<u8>, version: Version) -> u8 {
        match &self.message {
            Message::Options => opcode::OPTIONS,
            Message::Startup(options) => {
                body.short(options.len() as u16);
                for (key, value) in options {
                    body.string(key).string(value);
                }
                opcode::STARTUP
            }
            Message::AuthResponse(token) => {
                body.bytes(token);
                opcode::AUTH_RESPONSE
            }
            Message::Register(events) => {
                body.string_list(events);
                opcode::REGISTER
            }
            Message::Query(text) => {
                self.parameters.write(body.long_string(text), version);
                opcode::QUERY
            }
            Message::Prepare(text) => {
                body.long_string(text);
                match (version, &self.parameters.keyspace) {
                    (Version::V5, Some(keyspace)) => body.int(1).string(keyspace),
                    (Version::V5, None) => body.int(0),
                    _ => body,
                };
                opcode::PREPARE
            }
            Message::Execute { id, result_metadata_id } => {
                body.short_bytes(id);
                if version == Version::V5 {
                    body.short_bytes(result_metadata_id);
                }
                self.parameters.write(body, version);
                opcode::EXECUTE
            }
            Message::Batch(kind, entries) => {
                body.byte(*kind as u8).short(entries.len() as u16);
                for (entry, values) in entries {
                    match entry {
                        BatchEntry::Text(text) => body.byte(0).long_string(text),
                        BatchEntry::Id(id) => body.byte(1).short_bytes(id),
                    };
                    body.short(values.len() as u16);
                    values.iter().for_each(|value| value.write(body));
                }
                self.parameters.write(body, version);
                opcode::BATCH
            }
            Message::Raw { opcode, body: bytes } => {
                body.raw(bytes);
                *opcode
            }
        }
    }

    /// Fails on what a Cassandra node could not decode.
    pub fn decode(header: Header, body: &[u8]) -> Result<Request> {
        ensure!(!header.is_response(), "a request with the response bit");
        let version = header.version()?;
        let body = &mut Reader(body);
        let has_payload = header.flags & flag::CUSTOM_PAYLOAD != 0;
        let custom_payload = body.when(has_payload, Reader::bytes_map)?.unwrap_or_default();
        let mut request = Request::from(read_message(header.opcode, body, version)?);
        match header.opcode {
            opcode::QUERY | opcode::EXECUTE | opcode::BATCH => {
                request.parameters = Parameters::read(body, version)?;
            }
            opcode::PREPARE if version == Version::V5 => {
                let has_keyspace = body.int()? & 1 != 0;
                request.parameters.keyspace = body.when(has_keyspace, Reader::string)?;
            }
            _ => {}
        }
        Ok(Request { tracing: header.flags & flag::TRACING != 0, custom_payload, ..request })
    }
}

fn read_message(opcode: u8, body: &mut Reader, version: Version) -> Result<Message> {
    Ok(match opcode {
        opcode::OPTIONS => Message::Options,
        opcode::STARTUP => Message::Startup(body.list(|map| Ok((map.string()?, map.string()?)))?),
        opcode::AUTH_RESPONSE => Message::AuthResponse(body.bytes()?.unwrap_or_default().to_vec()),
        opcode::REGISTER => Message::Register(body.string_list()?),
        opcode::QUERY => Message::Query(body.long_string()?),
        opcode::PREPARE => Message::Prepare(body.long_string()?),
        opcode::EXECUTE => {
            let id = body.short_bytes()?.to_vec();
            let metadata_id = body.when(version == Version::V5, Reader::short_bytes)?;
            Message::Execute { id, result_metadata_id: metadata_id.unwrap_or_default().to_vec() }
        }
        opcode::BATCH => {
            let kind = match body.byte()? {
                0 => BatchKind::Logged,
                1 => BatchKind::Unlogged,
                2 => BatchKind::Counter,
                other => bail!("batch type {other}"),
            };
            let entries = body.list(|body| {
                let entry = match body.byte()? {
                    0 => BatchEntry::Text(body.long_string()?),
                    1 => BatchEntry::Id(body.short_bytes()?.to_vec()),
                    other => bail!("batch entry kind {other}"),
                };
                Ok((entry, body.list(|body| Value::read(body, version))?))
            })?;
            Message::Batch(kind, entries)
        }
        other => bail!("opcode {other:#04x} is not a request"),
    })
}

//! A request taken apart into fields, and put together again. Every flag is derived from a field.

use super::{Consistency, Error, Value};
use crate::message;
use crate::prepared::PreparedRef;
use crate::protocol::envelope::{Header, Opcode, Version, flags};
use crate::protocol::wire::{self, Reader, Writer};

const VALUES: u32 = 0x01;
const SKIP_METADATA: u32 = 0x02;
const PAGE_SIZE: u32 = 0x04;
const PAGING_STATE: u32 = 0x08;
const SERIAL_CONSISTENCY: u32 = 0x10;
const TIMESTAMP: u32 = 0x20;
const NAMED_VALUES: u32 = 0x40;
const KEYSPACE: u32 = 0x80;
const NOW_IN_SECONDS: u32 = 0x100;
const PREPARE_KEYSPACE: i32 = 0x01;
const UNSET: i32 = -2;

/// The fields of a request, open to change. See [`Request::edit`](super::Request::edit).
///
/// Of a PREPARE, only the text, `tracing` and `custom_payload` are sent.
#[derive(Debug, Clone)]
pub struct Draft {
    /// Exactly one, unless the request is a BATCH message.
    pub statements: Vec<DraftStatement>,
    /// The consistency level.
    pub consistency: Consistency,
    /// For the Paxos round of a conditional write.
    pub serial_consistency: Option<Consistency>,
    /// The write time, in microseconds since 1970. `USING TIMESTAMP` in the text overrides it.
    pub timestamp: Option<i64>,
    /// The most rows in one response.
    pub page_size: Option<i32>,
    /// Where the last page ended.
    pub paging_state: Option<Vec<u8>>,
    /// Whether Cassandra is to trace the request.
    pub tracing: bool,
    /// For a custom query handler on the node. It needs protocol v4 or later.
    pub custom_payload: Vec<(String, Value)>,
    pub(crate) batch_type: u8,
    result_metadata_id: Vec<u8>,
    pub(crate) skips_metadata: bool,
    keyspace: Option<String>,
    now_in_seconds: Option<i32>,
}

/// One statement of a [`Draft`].
#[derive(Debug, Clone)]
pub struct DraftStatement {
    /// The CQL text. A prepared statement stays prepared: the proxy prepares the new text by itself, so
    /// put what varies from one request to the next in `values`. A change holds for this request alone.
    pub text: String,
    /// The bound values.
    pub values: Vec<Value>,
    /// One for each value if they are bound by name, else none.
    pub names: Vec<String>,
    /// With the id that the client knows it by.
    pub(crate) prepared: Option<(Vec<u8>, PreparedRef)>,
}

impl DraftStatement {
    /// A statement to add to a batch.
    pub fn new(text: impl Into<String>, values: impl IntoIterator<Item = Value>) -> Self {
        Self { text: text.into(), values: values.into_iter().collect(), names: Vec::new(), prepared: None }
    }

    fn read_values(&mut self, reader: &mut Reader, version: Version, named: bool) -> wire::Result<()> {
        for _ in 0..reader.short()? {
            if named {
                self.names.push(reader.string()?.into());
            }
            self.values.push(read_value(reader, version)?);
        }
        Ok(())
    }

    fn write_source(&self, out: &mut Writer) {
        match &self.prepared {
            Some((id, _)) => out.short_bytes(id),
            None => out.long_string(&self.text),
        };
    }

    fn write_values(&self, out: &mut Writer, version: Version) -> Result<(), Error> {
        if !self.names.is_empty() && self.names.len() != self.values.len() {
            return Err("an edit left a statement with names for only some of its values".into());
        }
        out.short(count(self.values.len(), "values")?);
        for (index, value) in self.values.iter().enumerate() {
            if let Some(name) = self.names.get(index) {
                out.string(name);
            }
            match value {
                Value::Unset if version == Version::V3 => return Err("an unset value needs protocol v4".into()),
                Value::Unset => out.int(UNSET),
                value => out.bytes(value.as_bytes()),
            };
        }
        Ok(())
    }
}

fn read_value(reader: &mut Reader, version: Version) -> wire::Result<Value> {
    Ok(match reader.int()? {
        length @ 0.. => Value::Bytes(reader.take(length as usize)?.into()),
        UNSET if version > Version::V3 => Value::Unset,
        _ => Value::Null,
    })
}

fn count(length: usize, what: &str) -> Result<u16, Error> {
    length.try_into().map_err(|_| format!("an edit left {length} {what}, more than the protocol can carry").into())
}

impl Draft {
    pub(crate) fn new(statements: Vec<DraftStatement>) -> Self {
        Self {
            statements,
            consistency: Consistency::One,
            serial_consistency: None,
            timestamp: None,
            page_size: None,
            paging_state: None,
            tracing: false,
            custom_payload: Vec::new(),
            batch_type: 0,
            result_metadata_id: Vec::new(),
            skips_metadata: false,
            keyspace: None,
            now_in_seconds: None,
        }
    }

    pub(crate) fn of(request: &message::Request) -> wire::Result<Self> {
        let statements = request.statements().map(|statement| DraftStatement {
            prepared: statement.id().zip(statement.prepared()).map(|(id, prepared)| (id.into(), prepared.clone())),
            ..DraftStatement::new(statement.text(), [])
        });
        let (header, reader) = (request.header(), &mut Reader::new(request.body()));
        let mut draft = Self { tracing: header.flags & flags::TRACING != 0, ..Self::new(statements.collect()) };
        if header.flags & flags::CUSTOM_PAYLOAD != 0 {
            for _ in 0..reader.short()? {
                draft.custom_payload.push((reader.string()?.into(), read_value(reader, Version::V3)?));
            }
        }
        let is_batch = header.opcode == Opcode::BATCH;
        if is_batch {
            (draft.batch_type, _) = (reader.byte()?, reader.short()?);
        }
        for (statement, entry) in draft.statements.iter_mut().zip(&request.layout().entries) {
            reader.take(entry.source.end - reader.position())?;
            if is_batch {
                statement.read_values(reader, header.version, false)?;
            }
        }
        match (header.opcode, header.version) {
            (Opcode::PREPARE, Version::V5) if reader.int()? & PREPARE_KEYSPACE != 0 => {
                draft.keyspace = Some(reader.string()?.into());
            }
            (Opcode::PREPARE, _) => {}
            (opcode, version) => {
                if (opcode, version) == (Opcode::EXECUTE, Version::V5) {
                    draft.result_metadata_id = reader.short_bytes()?.into();
                }
                draft.read_options(reader, header)?;
            }
        }
        Ok(draft)
    }

    fn read_options(&mut self, reader: &mut Reader, header: Header) -> wire::Result<()> {
        self.consistency = Consistency::from_code(reader.short()?);
        let flags = if header.version == Version::V5 { reader.int()? as u32 } else { reader.byte()?.into() };
        let has = |flag| flags & flag != 0;
        if has(VALUES) {
            // A node reads and ignores those that follow a batch.
            let mut ignored = DraftStatement::new("", []);
            let owner = self.statements.first_mut().filter(|_| header.opcode != Opcode::BATCH);
            owner.unwrap_or(&mut ignored).read_values(reader, header.version, has(NAMED_VALUES))?;
        }
        self.skips_metadata = has(SKIP_METADATA);
        self.page_size = has(PAGE_SIZE).then(|| reader.int()).transpose()?;
        self.paging_state = has(PAGING_STATE).then(|| reader.bytes()).transpose()?.flatten().map(Vec::from);
        self.serial_consistency =
            has(SERIAL_CONSISTENCY).then(|| reader.short()).transpose()?.map(Consistency::from_code);
        self.timestamp = has(TIMESTAMP).then(|| reader.long()).transpose()?;
        self.keyspace = has(KEYSPACE).then(|| reader.string()).transpose()?.map(String::from);
        self.now_in_seconds = has(NOW_IN_SECONDS).then(|| reader.int()).transpose()?;
        Ok(())
    }

    /// The request that takes the place of `original`.
    pub(crate) fn into_request(self, header: Header, original: &message::Request) -> Result<message::Request, Error> {
        let (header, body) = self.encode(header)?;
        let prepared: Vec<_> = (self.statements.iter())
            .filter_map(|DraftStatement { text, prepared, .. }| Some(prepared.as_ref()?.1.with_text(text)))
            .collect();
        Ok(original.sibling(header, &body, &prepared)?)
    }

    fn encode(&self, header: Header) -> Result<(Header, Vec<u8>), Error> {
        let (mut out, version) = (Writer::default(), header.version);
        let mut header = Header { flags: if self.tracing { flags::TRACING } else { 0 }, ..header };
        if !self.custom_payload.is_empty() {
            header.flags |= flags::CUSTOM_PAYLOAD;
            out.short(count(self.custom_payload.len(), "custom payload entries")?);
            for (key, value) in &self.custom_payload {
                out.string(key).bytes(value.as_bytes());
            }
        }
        match (header.opcode, &self.statements[..]) {
            (Opcode::BATCH, statements) => {
                out.raw(&[self.batch_type]).short(count(statements.len(), "statements")?);
                for statement in statements {
                    if !statement.names.is_empty() {
                        return Err("a batch cannot bind values by name".into());
                    }
                    statement.write_source(out.raw(&[statement.prepared.is_some().into()]));
                    statement.write_values(&mut out, version)?;
                }
                self.write_options(&mut out, version, None)?;
            }
            (Opcode::PREPARE, [statement]) => {
                out.long_string(&statement.text);
                match &self.keyspace {
                    Some(keyspace) => drop(out.int(PREPARE_KEYSPACE).string(keyspace)),
                    None if version == Version::V5 => drop(out.int(0)),
                    None => {}
                }
            }
            (_, [statement]) => {
                header.opcode = if statement.prepared.is_some() { Opcode::EXECUTE } else { Opcode::QUERY };
                statement.write_source(&mut out);
                if (header.opcode, version) == (Opcode::EXECUTE, Version::V5) {
                    out.short_bytes(&self.result_metadata_id);
                }
                self.write_options(&mut out, version, Some(statement).filter(|it| !it.values.is_empty()))?;
            }
            (_, all) => return Err(format!("an edit left {} statements in what is not a batch", all.len()).into()),
        }
        Ok((header, out.finish()))
    }

    fn write_options(&self, out: &mut Writer, version: Version, bound: Option<&DraftStatement>) -> Result<(), Error> {
        let present = [
            (VALUES, bound.is_some()),
            (SKIP_METADATA, self.skips_metadata),
            (PAGE_SIZE, self.page_size.is_some()),
            (PAGING_STATE, self.paging_state.is_some()),
            (SERIAL_CONSISTENCY, self.serial_consistency.is_some()),
            (TIMESTAMP, self.timestamp.is_some()),
            (NAMED_VALUES, bound.is_some_and(|statement| !statement.names.is_empty())),
            (KEYSPACE, self.keyspace.is_some()),
            (NOW_IN_SECONDS, self.now_in_seconds.is_some()),
        ];
        let flags: u32 = present.iter().filter(|(_, is_present)| *is_present).map(|(flag, _)| flag).sum();
        out.short(self.consistency as u16).raw(&flags.to_be_bytes()[if version == Version::V5 { 0 } else { 3 }..]);
        bound.map(|statement| statement.write_values(out, version)).transpose()?;
        self.page_size.map(|rows| out.int(rows));
        self.paging_state.as_deref().map(|state| out.bytes(Some(state)));
        self.serial_consistency.map(|level| out.short(level as u16));
        self.timestamp.map(|microseconds| out.raw(&microseconds.to_be_bytes()));
        self.keyspace.as_deref().map(|keyspace| out.string(keyspace));
        self.now_in_seconds.map(|seconds| out.int(seconds));
        Ok(())
    }
}

/// The values of one statement of a request, which has been checked.
pub(super) fn values_of(request: &message::Request, index: usize) -> wire::Result<Vec<Value>> {
    if request.header().opcode != Opcode::BATCH {
        return Ok(Draft::of(request)?.statements.swap_remove(index).values);
    }
    let mut statement = DraftStatement::new("", []);
    let after_source = &request.body()[request.layout().entries[index].source.end..];
    statement.read_values(&mut Reader::new(after_source), request.version(), false)?;
    Ok(statement.values)
}

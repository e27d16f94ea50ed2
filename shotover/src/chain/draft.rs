//! A request taken apart into fields, and put together again.

use super::{Consistency, Error, Value};
use crate::message;
use crate::prepared::PreparedRef;
use shotover_cql::protocol::envelope::{Header, Opcode, Version, flags};
use shotover_cql::protocol::parameters::{self, BoundValue, NamedValue, Options, Parameters, write_values};
use shotover_cql::protocol::request::prepare_body;
use shotover_cql::protocol::wire::{self, Reader, Writer};

/// The fields of a request, open to change. See [`Request::edit`](super::Request::edit).
///
/// Of a PREPARE, only the text, `tracing` and `custom_payload` are sent.
#[derive(Debug, Clone)]
pub struct Draft {
    /// The request's statements: exactly one, unless it is a BATCH message.
    pub statements: Vec<DraftStatement>,
    /// The consistency level.
    pub consistency: Consistency,
    /// The consistency level for the Paxos round of a conditional write.
    pub serial_consistency: Option<Consistency>,
    /// The write time, in microseconds since 1970. `USING TIMESTAMP` in the text overrides it.
    pub timestamp: Option<i64>,
    /// The most rows in one response.
    pub page_size: Option<i32>,
    /// Where the last page ended.
    pub paging_state: Option<Vec<u8>>,
    /// Whether Cassandra is to trace the request.
    pub tracing: bool,
    /// Entries for a custom query handler on the node. They need protocol v4 or later.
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
    /// The name of each value if values are bound by name, and otherwise empty.
    pub names: Vec<String>,
    /// The id that the client knows the prepared statement by, and the statement. `None` for plain text.
    pub(crate) prepared: Option<(Vec<u8>, PreparedRef)>,
}

impl DraftStatement {
    /// A statement to add to a batch.
    pub fn new(text: impl Into<String>, values: impl IntoIterator<Item = Value>) -> Self {
        Self { text: text.into(), values: values.into_iter().collect(), names: Vec::new(), prepared: None }
    }

    fn of(statement: message::StatementRef, version: Version) -> wire::Result<Self> {
        let values = statement.values(version)?;
        Ok(Self {
            text: statement.text().into(),
            values: values.iter().map(|(_, value)| Value::of(*value)).collect(),
            names: values.iter().filter_map(|(name, _)| name.map(String::from)).collect(),
            prepared: statement.id().zip(statement.prepared()).map(|(id, prepared)| (id.into(), prepared.clone())),
        })
    }

    fn write_source(&self, out: &mut Writer) {
        match &self.prepared {
            Some((id, _)) => out.short_bytes(id),
            None => out.long_string(&self.text),
        };
    }

    fn bound_values(&self, version: Version) -> Result<Vec<NamedValue<'_>>, Error> {
        if !self.names.is_empty() && !self.values.is_empty() && self.names.len() != self.values.len() {
            return Err("an edit left a statement with names for only some of its values".into());
        }
        count(self.values.len(), "values")?;
        if version == Version::V3 && self.values.contains(&Value::Unset) {
            return Err("an unset value needs protocol v4".into());
        }
        let named = |(index, value)| (self.names.get(index).map(String::as_str), Value::bound(value));
        Ok(self.values.iter().enumerate().map(named).collect())
    }
}

impl Value {
    pub(super) fn of(value: BoundValue) -> Self {
        match value {
            BoundValue::Null => Self::Null,
            BoundValue::Unset => Self::Unset,
            BoundValue::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }

    fn bound(&self) -> BoundValue<'_> {
        match self {
            Self::Null => BoundValue::Null,
            Self::Unset => BoundValue::Unset,
            Self::Bytes(bytes) => BoundValue::Bytes(bytes),
        }
    }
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

    pub(crate) fn of(request: &message::CheckedRequest) -> wire::Result<Self> {
        let (header, body, layout) = (request.header(), request.body(), request.layout());
        let options = layout.options(body)?;
        let mut custom_payload = Vec::new();
        if header.flags & flags::CUSTOM_PAYLOAD != 0 {
            Reader::new(body).custom_payload(|key, value| {
                custom_payload.push((key.into(), value.map_or(Value::Null, |bytes| Value::Bytes(bytes.into()))));
            })?;
        }
        Ok(Self {
            statements: request
                .statements()
                .map(|it| DraftStatement::of(it, header.version))
                .collect::<Result<_, _>>()?,
            consistency: Consistency::from_code(layout.consistency.0),
            serial_consistency: options.serial_consistency.map(|level| Consistency::from_code(level.0)),
            timestamp: options.timestamp,
            page_size: options.page_size,
            paging_state: options.paging_state.map(Vec::from),
            tracing: header.flags & flags::TRACING != 0,
            custom_payload,
            batch_type: layout.batch_type,
            result_metadata_id: layout.result_metadata_id(header, body).unwrap_or_default().into(),
            skips_metadata: layout.omits_metadata(body),
            keyspace: options.keyspace.map(String::from),
            now_in_seconds: options.now_in_seconds,
        })
    }

    /// The request that takes the place of `original`.
    pub(crate) fn into_request(
        self,
        header: Header,
        original: &message::CheckedRequest,
    ) -> Result<message::CheckedRequest, Error> {
        let (header, body) = self.encode(header)?;
        let prepared: Vec<_> = (self.statements.iter())
            .filter_map(|DraftStatement { text, prepared, .. }| Some(prepared.as_ref()?.1.with_text(text)))
            .collect();
        Ok(original.derive(header, &body, &prepared)?)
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
                    write_values(&mut out, &statement.bound_values(version)?);
                }
                self.parameters(&[]).write(&mut out, version);
            }
            (Opcode::PREPARE, [statement]) => {
                out.raw(&prepare_body(version, &statement.text, self.keyspace.as_deref()));
            }
            (_, [statement]) => {
                header.opcode = if statement.prepared.is_some() { Opcode::EXECUTE } else { Opcode::QUERY };
                statement.write_source(&mut out);
                if (header.opcode, version) == (Opcode::EXECUTE, Version::V5) {
                    out.short_bytes(&self.result_metadata_id);
                }
                self.parameters(&statement.bound_values(version)?).write(&mut out, version);
            }
            (_, all) => return Err(format!("an edit left {} statements in what is not a batch", all.len()).into()),
        }
        Ok((header, out.finish()))
    }

    fn parameters<'a>(&'a self, values: &'a [NamedValue]) -> Parameters<'a> {
        let code = |level| parameters::ConsistencyCode(level as u16);
        let options = Options {
            page_size: self.page_size,
            paging_state: self.paging_state.as_deref(),
            serial_consistency: self.serial_consistency.map(code),
            timestamp: self.timestamp,
            keyspace: self.keyspace.as_deref(),
            now_in_seconds: self.now_in_seconds,
        };
        Parameters { consistency: code(self.consistency), values, skips_metadata: self.skips_metadata, options }
    }
}

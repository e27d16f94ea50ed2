//! Checks a QUERY, PREPARE, EXECUTE or BATCH body to its end, and notes where its fields lie.
//!
//! The check is what makes a connection safe to share. Given a v5 body that is shorter than it claims, a node reads on
//! into the next client's request; two bodies that it cannot decode close the connection; and Cassandra 4.1 allocates
//! whatever length a value declares.

use super::envelope::{Header, Opcode, Version, flags};
use super::parameters::{ConsistencyCode, NamedValue, Options, Parameters, flag, read_values};
use super::wire::{Malformed, Reader, Result, Writer};
use std::ops::Range;

/// The one flag of a v5 PREPARE.
const PREPARE_KEYSPACE: i32 = 0x01;

/// One statement of a request. A BATCH has any number of them, and every other request has one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The prepared id if `is_prepared`, else the CQL text.
    pub source: Range<usize>,
    pub is_prepared: bool,
    values_at: Option<usize>,
    named_values: bool,
}

impl Entry {
    #[inline(always)]
    fn read(reader: &mut Reader, is_prepared: bool) -> Result<Self> {
        let source = if is_prepared { reader.span(Reader::short_bytes)? } else { reader.span(Reader::long_text)? };
        Ok(Self { source, is_prepared, values_at: None, named_values: false })
    }

    /// The statement's bound values, in the order in which they were sent.
    pub fn values<'a>(&self, body: &'a [u8], version: Version) -> Result<Vec<NamedValue<'a>>> {
        let mut values = Vec::new();
        if let Some(start) = self.values_at {
            read_values(&mut Reader::new(&body[start..]), version, self.named_values, |value| values.push(value))?;
        }
        Ok(values)
    }

    pub fn value_count(&self, body: &[u8]) -> usize {
        self.values_at.and_then(|start| Reader::new(&body[start..]).short().ok()).map_or(0, usize::from)
    }

    /// The value bound to a marker. `None` if it is null, unset or missing.
    pub fn value<'a>(&self, body: &'a [u8], position: usize, name: &str) -> Option<&'a [u8]> {
        let mut reader = Reader::new(body.get(self.values_at?..)?);
        for index in 0..usize::from(reader.short().ok()?) {
            let wanted =
                if self.named_values { reader.short_bytes().ok()? == name.as_bytes() } else { index == position };
            let value = reader.bytes().ok()?;
            if wanted {
                return value;
            }
        }
        None
    }
}

/// Where the fields of a request's body lie. It borrows nothing, so it can be kept beside the body and reused.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Layout {
    pub entries: Vec<Entry>,
    pub consistency: ConsistencyCode,
    /// 0 for a logged BATCH, 1 for an unlogged one and 2 for counters. It means nothing for other opcodes.
    pub batch_type: u8,
    flags: u32,
    /// Where the flags' low byte is.
    flags_at: usize,
    options_at: usize,
}

impl Layout {
    pub fn read(&mut self, header: Header, body: &[u8]) -> Result<()> {
        self.entries.clear();
        (self.consistency, self.flags, self.options_at) = (ConsistencyCode::ONE, 0, 0);
        let (reader, version) = (&mut Reader::new(body), header.version);
        if header.flags & flags::CUSTOM_PAYLOAD != 0 {
            if version == Version::V3 {
                return Err(Malformed("a custom payload needs protocol v4 or later"));
            }
            reader.skip_custom_payload()?;
        }
        match header.opcode {
            Opcode::QUERY | Opcode::EXECUTE => {
                let mut entry = Entry::read(reader, header.opcode == Opcode::EXECUTE)?;
                if entry.is_prepared && version == Version::V5 {
                    let _result_metadata_id = reader.short_bytes()?;
                }
                entry.values_at = self.read_parameters(reader, version)?;
                entry.named_values = self.flags & flag::NAMED_VALUES != 0;
                self.entries.push(entry);
            }
            Opcode::PREPARE => {
                self.entries.push(Entry::read(reader, false)?);
                if version == Version::V5 && reader.int()? & PREPARE_KEYSPACE != 0 {
                    (self.flags, self.options_at) = (flag::KEYSPACE, reader.position());
                    reader.string()?;
                }
            }
            Opcode::BATCH => {
                self.read_batch_entries(reader, version)?;
                self.read_parameters(reader, version)?;
            }
            _ => return Err(Malformed("the opcode carries no statement")),
        }
        Ok(())
    }

    pub fn options<'a>(&self, body: &'a [u8]) -> Result<Options<'a>> {
        Options::read(&mut Reader::new(&body[self.options_at..]), self.flags)
    }

    /// What `body` says besides its default timestamp, which drivers give to reads too: the low byte of its flags, and
    /// the pieces around that byte and the timestamp.
    #[inline]
    pub fn without_timestamp<'a>(&self, body: &'a [u8]) -> (u8, [&'a [u8]; 3]) {
        let mut reader = Reader::new(&body[self.options_at..]);
        let earlier_fields = self.flags & (flag::PAGE_SIZE | flag::PAGING_STATE | flag::SERIAL_CONSISTENCY);
        Options::read(&mut reader, earlier_fields).expect("the body has been checked");
        let start = self.options_at + reader.position();
        let end = start + if self.flags & flag::TIMESTAMP != 0 { size_of::<i64>() } else { 0 };
        let flags = body[self.flags_at] & !(flag::TIMESTAMP as u8);
        (flags, [&body[..self.flags_at], &body[self.flags_at + 1..start], &body[end..]])
    }

    /// The keyspace that overrides the connection's for this request.
    #[inline]
    pub fn keyspace<'a>(&self, body: &'a [u8]) -> Option<&'a str> {
        #[cold]
        fn read<'a>(layout: &Layout, body: &'a [u8]) -> Option<&'a str> {
            layout.options(body).ok()?.keyspace
        }
        (self.flags & flag::KEYSPACE != 0).then(|| read(self, body))?
    }

    /// The id of the result metadata that the client holds. Only a v5 EXECUTE has one.
    pub fn result_metadata_id<'a>(&self, header: Header, body: &'a [u8]) -> Option<&'a [u8]> {
        let entry =
            self.entries.first().filter(|_| (header.opcode, header.version) == (Opcode::EXECUTE, Version::V5))?;
        Reader::new(&body[entry.source.end..]).short_bytes().ok()
    }

    /// Where the parameters of a v5 request begin.
    pub(super) fn consistency_at(&self) -> usize {
        self.flags_at + 1 - size_of::<u32>() - size_of::<u16>()
    }

    pub fn skips_metadata(&self) -> bool {
        self.flags & flag::SKIP_METADATA != 0
    }

    /// Makes the node describe the columns in its reply. `skips_metadata` still says what the client asked.
    pub fn ask_for_metadata(&self, body: &mut [u8]) {
        if self.skips_metadata() {
            body[self.flags_at] &= !(flag::SKIP_METADATA as u8);
        }
    }

    /// Whether the request, as it now stands in `body`, asks for rows without their columns.
    pub fn omits_metadata(&self, body: &[u8]) -> bool {
        self.skips_metadata() && body[self.flags_at] & flag::SKIP_METADATA as u8 != 0
    }

    pub fn has_paging_state(&self) -> bool {
        self.flags & flag::PAGING_STATE != 0
    }

    #[inline(always)]
    fn read_batch_entries(&mut self, reader: &mut Reader, version: Version) -> Result<()> {
        self.batch_type = reader.byte()?;
        if self.batch_type > 2 {
            return Err(Malformed("the batch type is unknown"));
        }
        for _ in 0..reader.short()? {
            let mut entry = match reader.byte()? {
                kind @ (0 | 1) => Entry::read(reader, kind == 1)?,
                _ => return Err(Malformed("a batch entry is neither text nor a prepared id")),
            };
            entry.values_at = Some(reader.position());
            read_values(reader, version, false, drop)?;
            self.entries.push(entry);
        }
        Ok(())
    }

    /// Returns where the values are, if there are any.
    #[inline(always)]
    fn read_parameters(&mut self, reader: &mut Reader, version: Version) -> Result<Option<usize>> {
        self.consistency = ConsistencyCode::read(reader)?;
        let flags = if version == Version::V5 { reader.int()? as u32 } else { reader.byte()?.into() };
        (self.flags, self.flags_at) = (flags, reader.position() - 1);
        let values_at = (flags & flag::VALUES != 0).then(|| reader.position());
        if values_at.is_some() {
            read_values(reader, version, flags & flag::NAMED_VALUES != 0, drop)?;
        }
        self.options_at = reader.position();
        Options::read(reader, flags)?;
        Ok(values_at)
    }
}

/// The body of an unpaged QUERY with no values.
pub fn query_body(version: Version, text: &str) -> Vec<u8> {
    query_body_with(version, text, Options::default())
}

pub fn query_body_with(version: Version, text: &str, options: Options) -> Vec<u8> {
    let mut out = Writer::default();
    Parameters { consistency: ConsistencyCode::ONE, values: &[], skips_metadata: false, options }
        .write(out.long_string(text), version);
    out.finish()
}

/// The body of a PREPARE. `keyspace` is left out before v5, which cannot carry it.
pub fn prepare_body(version: Version, text: &str, keyspace: Option<&str>) -> Vec<u8> {
    let mut out = Writer::default();
    out.long_string(text);
    match (version, keyspace) {
        (Version::V5, Some(keyspace)) => out.int(PREPARE_KEYSPACE).string(keyspace).finish(),
        (Version::V5, None) => out.int(0).finish(),
        _ => out.finish(),
    }
}

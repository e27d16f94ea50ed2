//! Checks a QUERY, PREPARE, EXECUTE or BATCH body to its end, and notes where its fields lie.
//!
//! This is what makes a connection safe to share. Given a v5 body that is shorter than it claims, a node
//! reads on into the next client's request; two that it cannot decode close the connection; and 4.1
//! allocates whatever length a value declares.

use super::envelope::{Header, Opcode, Version, flags};
use super::wire::{Malformed, Reader, Result, Writer};
use std::ops::Range;

const VALUES: u32 = 0x01;
const SKIP_METADATA: u32 = 0x02;
const PAGE_SIZE: u32 = 0x04;
const PAGING_STATE: u32 = 0x08;
const SERIAL_CONSISTENCY: u32 = 0x10;
const TIMESTAMP: u32 = 0x20;
const NAMED_VALUES: u32 = 0x40;
const KEYSPACE: u32 = 0x80;
const NOW_IN_SECONDS: u32 = 0x100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Consistency(pub u16);

impl Consistency {
    const ONE: Self = Self(0x01);
    const SERIAL: Self = Self(0x08);
    const LOCAL_SERIAL: Self = Self(0x09);
    const HIGHEST: Self = Self(0x0B);

    pub fn is_serial(self) -> bool {
        self == Self::SERIAL || self == Self::LOCAL_SERIAL
    }

    fn read(reader: &mut Reader) -> Result<Self> {
        let code = reader.short()?;
        if code <= Self::HIGHEST.0 { Ok(Self(code)) } else { Err(Malformed("the consistency level is unknown")) }
    }
}

/// One statement of a request. Only a BATCH has any number but one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    /// The prepared id if `is_prepared`, else the CQL text.
    pub source: Range<usize>,
    pub is_prepared: bool,
    values_at: Option<usize>,
    named_values: bool,
}

impl Entry {
    fn read(reader: &mut Reader, is_prepared: bool) -> Result<Self> {
        let source = if is_prepared { reader.span(Reader::short_bytes)? } else { reader.span(Reader::long_string)? };
        Ok(Self { source, is_prepared, values_at: None, named_values: false })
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

/// Offsets into a body, so that it can be kept beside one and reused.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub entries: Vec<Entry>,
    pub consistency: Consistency,
    /// Only of a BATCH: 0 for logged, 1 for unlogged and 2 for counters.
    pub batch_type: u8,
    /// Overrides the connection's keyspace for this request.
    pub keyspace: Option<Range<usize>>,
    flags: u32,
    /// Where the flags' low byte is.
    flags_at: usize,
}

impl Layout {
    pub fn read(&mut self, header: Header, body: &[u8]) -> Result<()> {
        self.entries.clear();
        (self.consistency, self.keyspace, self.flags) = (Consistency::ONE, None, 0);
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
                entry.values_at = self.read_options(reader, version)?;
                entry.named_values = self.flags & NAMED_VALUES != 0;
                self.entries.push(entry);
            }
            Opcode::PREPARE => {
                self.entries.push(Entry::read(reader, false)?);
                if version == Version::V5 && reader.int()? & 0x01 != 0 {
                    self.keyspace = Some(reader.span(Reader::string)?);
                }
            }
            Opcode::BATCH => {
                self.read_batch_entries(reader, version)?;
                self.read_options(reader, version)?;
            }
            _ => return Err(Malformed("the opcode carries no statement")),
        }
        Ok(())
    }

    pub fn skips_metadata(&self) -> bool {
        self.flags & SKIP_METADATA != 0
    }

    /// Makes the node describe the columns in its reply. `skips_metadata` still says what the client asked.
    pub fn ask_for_metadata(&self, body: &mut [u8]) {
        if self.skips_metadata() {
            body[self.flags_at] &= !(SKIP_METADATA as u8);
        }
    }

    /// Whether the request, as it now stands in `body`, asks for rows without their columns.
    pub fn omits_metadata(&self, body: &[u8]) -> bool {
        self.skips_metadata() && body[self.flags_at] & SKIP_METADATA as u8 != 0
    }

    pub fn has_paging_state(&self) -> bool {
        self.flags & PAGING_STATE != 0
    }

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
            entry.values_at = Some(skip_values(reader, version, false)?);
            self.entries.push(entry);
        }
        Ok(())
    }

    /// Returns where the values are, if there are any.
    #[inline]
    fn read_options(&mut self, reader: &mut Reader, version: Version) -> Result<Option<usize>> {
        self.consistency = Consistency::read(reader)?;
        let flags = if version == Version::V5 { reader.int()? as u32 } else { reader.byte()?.into() };
        (self.flags, self.flags_at) = (flags, reader.position() - 1);
        let has = |flag| flags & flag != 0;

        let values_at = has(VALUES).then(|| skip_values(reader, version, has(NAMED_VALUES))).transpose()?;
        if has(PAGE_SIZE) {
            reader.int()?;
        }
        if has(PAGING_STATE) && reader.bytes()?.is_some_and(<[u8]>::is_empty) {
            return Err(Malformed("the paging state is empty"));
        }
        if has(SERIAL_CONSISTENCY) {
            Consistency::read(reader)?;
        }
        if has(TIMESTAMP) && reader.long()? == i64::MIN {
            return Err(Malformed("the timestamp is out of range"));
        }
        // Only v5 defines this flag, but nodes act on it in every version.
        if has(KEYSPACE) {
            self.keyspace = Some(reader.span(Reader::string)?);
        }
        if has(NOW_IN_SECONDS) {
            reader.int()?;
        }
        Ok(values_at)
    }
}

/// Returns where the values began.
#[inline]
fn skip_values(reader: &mut Reader, version: Version, named: bool) -> Result<usize> {
    const UNSET: i32 = -2;
    let start = reader.position();
    for _ in 0..reader.short()? {
        if named {
            reader.string()?;
        }
        match reader.int()? {
            length @ 0.. => drop(reader.take(length as usize)?),
            ..UNSET if version > Version::V3 => return Err(Malformed("a value's length is below -2")),
            _ => {}
        }
    }
    Ok(start)
}

/// The body of an unpaged QUERY with no values.
pub(crate) fn query_body(version: Version, text: &str) -> Vec<u8> {
    let no_flags: &[u8] = if version == Version::V5 { &[0; 4] } else { &[0] };
    Writer::default().long_string(text).short(Consistency::ONE.0).raw(no_flags).finish()
}

pub(crate) fn prepare_body(version: Version, text: &str) -> Vec<u8> {
    let no_flags: &[u8] = if version == Version::V5 { &[0; 4] } else { &[] };
    Writer::default().long_string(text).raw(no_flags).finish()
}

//! The query parameters that end a QUERY, EXECUTE or BATCH, and the bound values among them.

use super::envelope::Version;
use super::wire::{Malformed, Reader, Result, Writer};

pub(super) mod flag {
    pub const VALUES: u32 = 0x01;
    pub const SKIP_METADATA: u32 = 0x02;
    pub const PAGE_SIZE: u32 = 0x04;
    pub const PAGING_STATE: u32 = 0x08;
    pub const SERIAL_CONSISTENCY: u32 = 0x10;
    pub const TIMESTAMP: u32 = 0x20;
    pub const NAMED_VALUES: u32 = 0x40;
    pub const KEYSPACE: u32 = 0x80;
    pub const NOW_IN_SECONDS: u32 = 0x100;
}

const UNSET_LENGTH: i32 = -2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ConsistencyCode(pub u16);

impl ConsistencyCode {
    pub const ONE: Self = Self(0x01);
    pub const QUORUM: Self = Self(0x04);
    pub const LOCAL_QUORUM: Self = Self(0x06);
    pub const EACH_QUORUM: Self = Self(0x07);
    const SERIAL: Self = Self(0x08);
    pub const LOCAL_SERIAL: Self = Self(0x09);
    pub const LOCAL_ONE: Self = Self(0x0A);
    const MAX: Self = Self(0x0B);

    pub fn is_serial(self) -> bool {
        self == Self::SERIAL || self == Self::LOCAL_SERIAL
    }

    #[inline]
    pub(super) fn read(reader: &mut Reader) -> Result<Self> {
        let code = reader.short()?;
        if code <= Self::MAX.0 { Ok(Self(code)) } else { Err(Malformed("the consistency level is unknown")) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BoundValue<'a> {
    Null,
    /// A marker left unbound, which needs protocol v4 or later.
    Unset,
    Bytes(&'a [u8]),
}

/// A value, with its name if values are bound by name.
pub type NamedValue<'a> = (Option<&'a str>, BoundValue<'a>);

#[inline(always)]
pub(super) fn read_values<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    are_named: bool,
    mut visit: impl FnMut(NamedValue<'a>),
) -> Result<()> {
    for _ in 0..reader.short()? {
        let name = if are_named { Some(reader.string()?) } else { None };
        let value = match reader.int()? {
            length @ 0.. => BoundValue::Bytes(reader.take(length as usize)?),
            ..UNSET_LENGTH if version > Version::V3 => return Err(Malformed("a value's length is below -2")),
            UNSET_LENGTH if version > Version::V3 => BoundValue::Unset,
            _ => BoundValue::Null,
        };
        visit((name, value));
    }
    Ok(())
}

/// Writes a count and then the values, of which there must be no more than 65,535.
pub fn write_values(out: &mut Writer, values: &[NamedValue]) {
    out.short(values.len() as u16);
    for (name, value) in values {
        name.map(|name| out.string(name));
        match value {
            BoundValue::Null => out.bytes(None),
            BoundValue::Unset => out.int(UNSET_LENGTH),
            BoundValue::Bytes(bytes) => out.bytes(Some(bytes)),
        };
    }
}

/// The optional fields that follow the values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Options<'a> {
    pub page_size: Option<i32>,
    pub paging_state: Option<&'a [u8]>,
    pub serial_consistency: Option<ConsistencyCode>,
    pub timestamp: Option<i64>,
    /// Overrides the connection's keyspace. Only v5 defines it, but nodes act on it in every version.
    pub keyspace: Option<&'a str>,
    pub now_in_seconds: Option<i32>,
}

impl<'a> Options<'a> {
    #[inline(always)]
    pub(super) fn read(reader: &mut Reader<'a>, flags: u32) -> Result<Self> {
        let (has, mut options) = (|flag| flags & flag != 0, Self::default());
        if has(flag::PAGE_SIZE) {
            options.page_size = Some(reader.int()?);
        }
        if has(flag::PAGING_STATE) {
            options.paging_state = reader.bytes()?;
            if options.paging_state.is_some_and(<[u8]>::is_empty) {
                return Err(Malformed("the paging state is empty"));
            }
        }
        if has(flag::SERIAL_CONSISTENCY) {
            options.serial_consistency = Some(ConsistencyCode::read(reader)?);
        }
        if has(flag::TIMESTAMP) {
            options.timestamp = Some(reader.long()?);
            if options.timestamp == Some(i64::MIN) {
                return Err(Malformed("the timestamp is out of range"));
            }
        }
        if has(flag::KEYSPACE) {
            options.keyspace = Some(reader.string()?);
        }
        if has(flag::NOW_IN_SECONDS) {
            options.now_in_seconds = Some(reader.int()?);
        }
        Ok(options)
    }
}

pub struct Parameters<'a> {
    pub consistency: ConsistencyCode,
    /// Either every value has a name, or none has.
    pub values: &'a [NamedValue<'a>],
    pub skips_metadata: bool,
    pub options: Options<'a>,
}

impl Parameters<'_> {
    /// Writes the parameters, with flags derived from which fields are present.
    pub fn write(&self, out: &mut Writer, version: Version) {
        let Options { page_size, paging_state, serial_consistency, timestamp, keyspace, now_in_seconds } = self.options;
        let present = [
            (flag::VALUES, !self.values.is_empty()),
            (flag::SKIP_METADATA, self.skips_metadata),
            (flag::PAGE_SIZE, page_size.is_some()),
            (flag::PAGING_STATE, paging_state.is_some()),
            (flag::SERIAL_CONSISTENCY, serial_consistency.is_some()),
            (flag::TIMESTAMP, timestamp.is_some()),
            (flag::NAMED_VALUES, matches!(self.values, [(Some(_), _), ..])),
            (flag::KEYSPACE, keyspace.is_some()),
            (flag::NOW_IN_SECONDS, now_in_seconds.is_some()),
        ];
        let flags: u32 = present.iter().filter(|(_, is_present)| *is_present).map(|(flag, _)| flag).sum();
        out.short(self.consistency.0).raw(&flags.to_be_bytes()[if version == Version::V5 { 0 } else { 3 }..]);
        if !self.values.is_empty() {
            write_values(out, self.values);
        }
        page_size.map(|rows| out.int(rows));
        paging_state.map(|state| out.bytes(Some(state)));
        serial_consistency.map(|level| out.short(level.0));
        timestamp.map(|microseconds| out.raw(&microseconds.to_be_bytes()));
        keyspace.map(|keyspace| out.string(keyspace));
        now_in_seconds.map(|seconds| out.int(seconds));
    }
}

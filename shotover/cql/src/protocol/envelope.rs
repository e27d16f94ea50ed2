//! The nine-byte header in front of every message.

use super::compression::Compression;
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum Version {
    V3 = 3,
    V4 = 4,
    V5 = 5,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::V3, Self::V4, Self::V5];

    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|version| *version as u8 == number)
    }
}

impl fmt::Display for Version {
    /// Writes the version as Cassandra does in SUPPORTED and in errors: `4/v4`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{0}/v{0}", *self as u8)
    }
}

/// A message's type. It is not an enum, because an envelope with an unknown opcode must still be answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Opcode(pub u8);

impl Opcode {
    pub const ERROR: Self = Self(0x00);
    pub const STARTUP: Self = Self(0x01);
    pub const READY: Self = Self(0x02);
    pub const AUTHENTICATE: Self = Self(0x03);
    pub const OPTIONS: Self = Self(0x05);
    pub const SUPPORTED: Self = Self(0x06);
    pub const QUERY: Self = Self(0x07);
    pub const RESULT: Self = Self(0x08);
    pub const PREPARE: Self = Self(0x09);
    pub const EXECUTE: Self = Self(0x0A);
    pub const REGISTER: Self = Self(0x0B);
    pub const EVENT: Self = Self(0x0C);
    pub const BATCH: Self = Self(0x0D);
    pub const AUTH_CHALLENGE: Self = Self(0x0E);
    pub const AUTH_RESPONSE: Self = Self(0x0F);
    pub const AUTH_SUCCESS: Self = Self(0x10);

    /// Whether this is a QUERY, PREPARE, EXECUTE or BATCH, the only requests that may use a shared connection.
    pub fn carries_statements(self) -> bool {
        matches!(self, Self::QUERY | Self::PREPARE | Self::EXECUTE | Self::BATCH)
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "opcode {:#04x}", self.0)
    }
}

pub mod flags {
    pub const COMPRESSED: u8 = 0x01;
    pub const TRACING: u8 = 0x02;
    pub const CUSTOM_PAYLOAD: u8 = 0x04;
    pub const WARNINGS: u8 = 0x08;
}

pub const EVENT_STREAM: i16 = -1;
const RESPONSE_BIT: u8 = 0x80;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub version: Version,
    pub is_response: bool,
    pub flags: u8,
    pub stream: i16,
    pub opcode: Opcode,
}

impl Header {
    pub const LENGTH: usize = 9;

    pub fn request(version: Version, stream: i16, opcode: Opcode) -> Self {
        Self { version, is_response: false, flags: 0, stream, opcode }
    }

    /// The header and the length of its body, or `None` if more bytes are needed.
    #[inline]
    pub fn read(bytes: &[u8]) -> Result<Option<(Self, usize)>, FramingError> {
        // v1 and v2 have a shorter header, so the version is judged before all nine bytes are here.
        let Some(&[first, flags, high, low]) = bytes.first_chunk() else { return Ok(None) };
        let number = first & !RESPONSE_BIT;
        let stream = i16::from_be_bytes([high, low]);
        let version = Version::from_number(number).ok_or(FramingError::Version { number, stream })?;
        let Some(&[_, _, _, _, opcode, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
        let length =
            usize::try_from(i32::from_be_bytes([a, b, c, d])).map_err(|_| FramingError::NegativeLength { stream })?;
        let is_response = first & RESPONSE_BIT != 0;
        Ok(Some((Self { version, is_response, flags, stream, opcode: Opcode(opcode) }, length)))
    }

    #[inline]
    pub fn to_bytes(self, body_length: usize) -> [u8; Self::LENGTH] {
        let first = self.version as u8 | if self.is_response { RESPONSE_BIT } else { 0 };
        let [high, low] = self.stream.to_be_bytes();
        let [a, b, c, d] = (body_length as u32).to_be_bytes();
        [first, self.flags, high, low, self.opcode.0, a, b, c, d]
    }
}

/// How envelopes travel on a connection. Every connection starts `Bare`, and STARTUP settles the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Framing {
    #[default]
    Bare,
    /// v3 and v4: each body may be compressed.
    Compressed(Compression),
    /// v5: envelopes travel in checksummed segments, which may be compressed.
    Segments { lz4: bool },
}

impl Framing {
    pub fn after_startup(version: Version, compression: Option<Compression>) -> Self {
        match (version, compression) {
            (Version::V5, _) => Self::Segments { lz4: compression.is_some() },
            (_, Some(compression)) => Self::Compressed(compression),
            (_, None) => Self::Bare,
        }
    }
}

/// A fault after which the start of the next envelope cannot be found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FramingError {
    #[error("protocol version {number} is not supported")]
    Version { number: u8, stream: i16 },
    #[error("an envelope has a negative length")]
    NegativeLength { stream: i16 },
    #[error("a segment is corrupt: {0}")]
    Segment(&'static str),
}

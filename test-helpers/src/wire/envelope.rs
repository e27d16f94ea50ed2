//! The 9-byte header that every message travels under.

use anyhow::{Result, bail};

pub const HEADER_LEN: usize = 9;
const RESPONSE_BIT: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Version {
    V3 = 3,
    V4 = 4,
    V5 = 5,
}

impl Version {
    pub const ALL: [Version; 3] = [Version::V3, Version::V4, Version::V5];
}

pub mod opcode {
    pub const ERROR: u8 = 0x00;
    pub const STARTUP: u8 = 0x01;
    pub const READY: u8 = 0x02;
    pub const AUTHENTICATE: u8 = 0x03;
    pub const OPTIONS: u8 = 0x05;
    pub const SUPPORTED: u8 = 0x06;
    pub const QUERY: u8 = 0x07;
    pub const RESULT: u8 = 0x08;
    pub const PREPARE: u8 = 0x09;
    pub const EXECUTE: u8 = 0x0A;
    pub const REGISTER: u8 = 0x0B;
    pub const EVENT: u8 = 0x0C;
    pub const BATCH: u8 = 0x0D;
    pub const AUTH_CHALLENGE: u8 = 0x0E;
    pub const AUTH_RESPONSE: u8 = 0x0F;
    pub const AUTH_SUCCESS: u8 = 0x10;
}

/// Header flags.
pub mod flag {
    pub const COMPRESSED: u8 = 0x01;
    pub const TRACING: u8 = 0x02;
    pub const CUSTOM_PAYLOAD: u8 = 0x04;
    pub const WARNINGS: u8 = 0x08;
    pub const USE_BETA: u8 = 0x10;
}

/// Raw bytes throughout, so that a test can put anything in any field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// With the response bit.
    pub version_byte: u8,
    pub flags: u8,
    pub stream: i16,
    pub opcode: u8,
}

impl Header {
    pub fn request(version: Version, stream: i16, opcode: u8) -> Header {
        Header { version_byte: version as u8, flags: 0, stream, opcode }
    }

    pub fn response(version: Version, stream: i16, opcode: u8) -> Header {
        Header { version_byte: version as u8 | RESPONSE_BIT, flags: 0, stream, opcode }
    }

    pub fn is_response(&self) -> bool {
        self.version_byte & RESPONSE_BIT != 0
    }

    pub fn version(&self) -> Result<Version> {
        match self.version_byte & !RESPONSE_BIT {
            3 => Ok(Version::V3),
            4 => Ok(Version::V4),
            5 => Ok(Version::V5),
            other => bail!("unknown protocol version {other}"),
        }
    }

    /// The header as sent, declaring a body of `length` bytes.
    pub fn to_bytes(self, length: i32) -> [u8; HEADER_LEN] {
        let [s0, s1] = self.stream.to_be_bytes();
        let [l0, l1, l2, l3] = length.to_be_bytes();
        [self.version_byte, self.flags, s0, s1, self.opcode, l0, l1, l2, l3]
    }

    /// The header at the front of `bytes` and the length that it declares, once it is all there.
    pub fn peek(bytes: &[u8]) -> Option<(Header, i32)> {
        let &[version_byte, flags, s0, s1, opcode, l0, l1, l2, l3] = bytes.first_chunk()?;
        let header = Header { version_byte, flags, stream: i16::from_be_bytes([s0, s1]), opcode };
        Some((header, i32::from_be_bytes([l0, l1, l2, l3])))
    }
}

/// A header and its uncompressed body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope<Body = Vec<u8>> {
    pub header: Header,
    pub body: Body,
}

impl<Body: AsRef<[u8]>> Envelope<Body> {
    /// Header and body, with no compression or segment around them.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = self.body.as_ref();
        [&self.header.to_bytes(body.len() as i32), body].concat()
    }

    pub fn into_owned(self) -> Envelope {
        Envelope { header: self.header, body: self.body.as_ref().to_vec() }
    }
}

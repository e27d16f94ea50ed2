//! v5 segments: a little-endian header with a CRC24, a payload, and the payload's CRC32.

use super::buffers::Buffer;
use super::compression::{self, MIN_COMPRESSED_BYTES};
use super::envelope::FramingError;

pub(super) const MAX_PAYLOAD: usize = (1 << LENGTH_BITS) - 1;
const LENGTH_BITS: usize = 17;
const CRC24_LENGTH: usize = 3;
const CRC32_LENGTH: usize = 4;

/// The length of a segment's header, including its CRC.
pub(super) fn header_length(lz4: bool) -> usize {
    CRC24_LENGTH + if lz4 { 5 } else { 3 }
}

pub(super) struct SegmentHeader {
    lz4: bool,
    payload_length: usize,
    /// Zero when the payload is not compressed. (The specification names the wrong field for this.)
    decompressed_length: usize,
    /// Whether the payload is whole envelopes, and not a slice of one large one.
    pub self_contained: bool,
}

impl SegmentHeader {
    /// Reads and checks a header. `None` if more bytes are needed.
    pub fn read(bytes: &[u8], lz4: bool) -> Result<Option<Self>, FramingError> {
        let Some(header) = bytes.get(..header_length(lz4)) else { return Ok(None) };
        let (fields, crc) = header.split_at(header.len() - CRC24_LENGTH);
        if crc24(fields) != crc {
            return Err(FramingError::Segment("its header does not match its CRC"));
        }
        let bits = fields.iter().rev().fold(0_u64, |bits, &byte| bits << 8 | u64::from(byte));
        let field = |index: usize| (bits >> (index * LENGTH_BITS)) as usize & MAX_PAYLOAD;
        let (decompressed_length, flags) = if lz4 { (field(1), field(2)) } else { (0, field(1)) };
        Ok(Some(Self { lz4, payload_length: field(0), decompressed_length, self_contained: flags & 1 != 0 }))
    }

    pub fn segment_length(&self) -> usize {
        header_length(self.lz4) + self.payload_length + CRC32_LENGTH
    }

    /// The checked and decompressed payload. `segment` is `segment_length` bytes long.
    pub fn payload<'a>(&self, segment: &'a [u8], scratch: &'a mut Buffer) -> Result<&'a [u8], FramingError> {
        let (payload, crc) = segment[header_length(self.lz4)..].split_at(self.payload_length);
        if crc32(payload) != crc {
            return Err(FramingError::Segment("its payload does not match its CRC"));
        }
        if self.decompressed_length == 0 {
            return Ok(payload);
        }
        compression::decompress_lz4(payload, self.decompressed_length, scratch.writable())
            .map_err(|_| FramingError::Segment("its payload cannot be decompressed"))?;
        Ok(scratch)
    }

    fn write(&self, header: &mut [u8]) {
        let flag_at = LENGTH_BITS * if self.lz4 { 2 } else { 1 };
        let bits = self.payload_length as u64
            | (self.decompressed_length as u64) << LENGTH_BITS
            | u64::from(self.self_contained) << flag_at;
        let (fields, crc) = header.split_at_mut(header.len() - CRC24_LENGTH);
        fields.copy_from_slice(&bits.to_le_bytes()[..fields.len()]);
        crc.copy_from_slice(&crc24(fields));
    }
}

/// Finishes the segment that fills `out` from `start`: room for a header, then the payload.
pub(super) fn seal(out: &mut Vec<u8>, start: usize, lz4: bool, self_contained: bool) {
    let payload_at = start + header_length(lz4);
    let length = out.len() - payload_at;
    let mut decompressed_length = 0;
    if lz4 && length >= MIN_COMPRESSED_BYTES {
        let mut block = Buffer::default();
        if compression::compress_lz4(&out[payload_at..], block.writable()) {
            out.truncate(payload_at);
            out.extend_from_slice(&block);
            decompressed_length = length;
        }
        block.release();
    }
    let header = SegmentHeader { lz4, payload_length: out.len() - payload_at, decompressed_length, self_contained };
    header.write(&mut out[start..payload_at]);
    let crc = crc32(&out[payload_at..]);
    out.extend_from_slice(&crc);
}

fn crc24(bytes: &[u8]) -> [u8; CRC24_LENGTH] {
    let mut crc: u32 = 0x87_5060;
    for &byte in bytes {
        crc ^= u32::from(byte) << 16;
        for _ in 0..8 {
            crc = crc << 1 ^ if crc & 0x80_0000 != 0 { 0x197_4F0B } else { 0 };
        }
    }
    let [low, middle, high, _] = crc.to_le_bytes();
    [low, middle, high]
}

fn crc32(payload: &[u8]) -> [u8; CRC32_LENGTH] {
    /// The CRC-32 of `FA 2D 55 CA`, which Cassandra feeds in before every payload.
    const PRIMED: u32 = 0x4477_7ED3;
    let mut hasher = crc32fast::Hasher::new_with_initial(PRIMED);
    hasher.update(payload);
    hasher.finalize().to_le_bytes()
}

//! The checksummed wrapper that v5 puts around envelopes.

use anyhow::{Result, ensure};

pub const MAX_PAYLOAD: usize = (1 << 17) - 1;

/// Appends one segment. `lz4` says whether the connection agreed on compression.
pub fn write(out: &mut Vec<u8>, payload: &[u8], self_contained: bool, lz4: bool) {
    assert!(payload.len() <= MAX_PAYLOAD, "a segment cannot hold {} bytes", payload.len());
    if !lz4 {
        return write_parts(out, payload, None, self_contained);
    }
    let compressed = lz4_flex::block::compress(payload);
    if compressed.len() < payload.len() {
        write_parts(out, &compressed, Some(payload.len()), self_contained);
    } else {
        write_parts(out, payload, Some(0), self_contained);
    }
}

/// Appends a segment with valid checksums around any payload and any claim about its inflated
/// length. `None` selects the header of uncompressed connections.
pub fn write_parts(out: &mut Vec<u8>, sent: &[u8], inflated: Option<usize>, self_contained: bool) {
    let (length, last_bit) = (sent.len() as u64, u64::from(self_contained));
    let (bits, size) = match inflated {
        None => (length | last_bit << 17, 3),
        Some(inflated) => (length | (inflated as u64) << 17 | last_bit << 34, 5),
    };
    let header = &bits.to_le_bytes()[..size];
    out.extend_from_slice(header);
    out.extend_from_slice(&crc24(header).to_le_bytes()[..3]);
    out.extend_from_slice(sent);
    out.extend_from_slice(&crc32(sent).to_le_bytes());
}

pub struct Unwrapped {
    /// Bytes of input that the segment took.
    pub consumed: usize,
    pub self_contained: bool,
}

/// Appends the payload of the segment at the front of `input` to `out`, once it is all there.
pub fn read(input: &[u8], lz4: bool, out: &mut Vec<u8>) -> Result<Option<Unwrapped>> {
    let size = if lz4 { 5 } else { 3 };
    let Some((front, rest)) = input.split_at_checked(size + 3) else { return Ok(None) };
    let (header, header_crc) = front.split_at(size);
    ensure!(u64::from(crc24(header)) == little_endian(header_crc), "bad segment header CRC");

    let bits = little_endian(header);
    let length = bits as usize & MAX_PAYLOAD;
    let Some(rest) = rest.get(..length + 4) else { return Ok(None) };
    let (sent, payload_crc) = rest.split_at(length);
    ensure!(u64::from(crc32(sent)) == little_endian(payload_crc), "bad segment payload CRC");

    let inflated = if lz4 { (bits >> 17) as usize & MAX_PAYLOAD } else { 0 };
    if inflated == 0 {
        out.extend_from_slice(sent);
    } else {
        let start = out.len();
        out.resize(start + inflated, 0);
        let actual = lz4_flex::block::decompress_into(sent, &mut out[start..])?;
        ensure!(actual == inflated, "a segment declared {inflated} bytes and held {actual}");
    }
    let self_contained = (bits >> if lz4 { 34 } else { 17 }) & 1 == 1;
    Ok(Some(Unwrapped { consumed: front.len() + rest.len(), self_contained }))
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn crc24(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x87_5060, |crc, &byte| {
        (0..8).fold(
            crc ^ u32::from(byte) << 16,
            |crc, _| {
                if crc & 0x80_0000 == 0 { crc << 1 } else { crc << 1 ^ 0x197_4F0B }
            },
        )
    })
}

fn crc32(payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&[0xFA, 0x2D, 0x55, 0xCA]);
    hasher.update(payload);
    hasher.finalize()
}

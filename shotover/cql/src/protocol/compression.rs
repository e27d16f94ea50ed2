//! LZ4 and Snappy blocks. The size that a block claims is checked before anything is allocated for it.

use super::wire::{Malformed, Reader};

/// Compressing fewer bytes than this costs more than it saves. Every driver accepts some messages uncompressed.
pub(super) const MIN_COMPRESSED_BYTES: usize = 512;

/// Neither LZ4 nor Snappy can expand by more than this factor, so a block that claims to is corrupt.
const MAX_RATIO: usize = 256;

const CORRUPT: Malformed = Malformed("the body cannot be decompressed");

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Compression {
    Lz4,
    Snappy,
}

impl Compression {
    /// The size that a v3 or v4 body says it has once decompressed.
    pub(super) fn claimed_length(self, body: &[u8]) -> Result<usize, Malformed> {
        match self {
            Self::Lz4 => Reader::new(body).count(),
            Self::Snappy => snap::raw::decompress_len(body).map_err(|_| CORRUPT),
        }
    }

    /// Replaces the contents of `out` with a v3 or v4 body of `length` bytes.
    pub(super) fn decompress(self, body: &[u8], length: usize, out: &mut Vec<u8>) -> Result<(), Malformed> {
        if length / MAX_RATIO > body.len() {
            return Err(CORRUPT);
        }
        match self {
            Self::Lz4 => decompress_lz4(body.get(4..).ok_or(CORRUPT)?, length, out),
            Self::Snappy => {
                out.resize(length, 0);
                snap::raw::Decoder::new().decompress(body, out).map(drop).map_err(|_| CORRUPT)
            }
        }
    }

    /// Appends `body` in its v3 or v4 form, and says whether that made it smaller.
    pub(super) fn compress(self, body: &[u8], out: &mut Vec<u8>) -> bool {
        match self {
            Self::Lz4 => {
                out.extend_from_slice(&(body.len() as u32).to_be_bytes());
                compress_lz4(body, out)
            }
            Self::Snappy => append(out, snap::raw::max_compress_len(body.len()), |room| {
                snap::raw::Encoder::new().compress(body, room).ok().filter(|&length| length < body.len())
            }),
        }
    }
}

pub(super) fn decompress_lz4(block: &[u8], length: usize, out: &mut Vec<u8>) -> Result<(), Malformed> {
    out.resize(length, 0);
    match lz4_flex::block::decompress_into(block, out) {
        Ok(written) if written == length => Ok(()),
        _ => Err(CORRUPT),
    }
}

/// Appends a raw block, and says whether it is smaller than `bytes`.
pub(super) fn compress_lz4(bytes: &[u8], out: &mut Vec<u8>) -> bool {
    append(out, lz4_flex::block::get_maximum_output_size(bytes.len()), |room| {
        lz4_flex::block::compress_into(bytes, room).ok().filter(|&length| length < bytes.len())
    })
}

fn append(out: &mut Vec<u8>, most: usize, fill: impl FnOnce(&mut [u8]) -> Option<usize>) -> bool {
    let start = out.len();
    out.resize(start + most, 0);
    let written = fill(&mut out[start..]);
    out.truncate(start + written.unwrap_or(0));
    written.is_some()
}

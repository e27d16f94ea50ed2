//! Envelopes to and from a byte stream, for either end of a connection. No I/O.

use super::{Envelope, HEADER_LEN, Header, Put, Reader, Version, flag, segment};
use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Lz4,
    Snappy,
}

impl Compression {
    /// The value of the STARTUP option.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Compression::None => None,
            Compression::Lz4 => Some("lz4"),
            Compression::Snappy => Some("snappy"),
        }
    }

    pub fn from_name(name: &str) -> Option<Compression> {
        [Compression::Lz4, Compression::Snappy].into_iter().find(|kind| kind.name() == Some(name))
    }

    /// A v3 or v4 body as it is sent.
    pub fn compress(self, body: &[u8]) -> Vec<u8> {
        match self {
            Compression::None => body.to_vec(),
            Compression::Lz4 => {
                let mut sent = Vec::new();
                sent.int(body.len() as i32).raw(&lz4_flex::block::compress(body));
                sent
            }
            Compression::Snappy => snap::raw::Encoder::new().compress_vec(body).expect("bodies are under 4 GiB"),
        }
    }

    fn decompress(self, sent: &[u8]) -> Result<Vec<u8>> {
        match self {
            Compression::None => bail!("a compressed body, but no compression was agreed"),
            Compression::Lz4 => {
                let mut sent = Reader(sent);
                let declared = usize::try_from(sent.int()?)?;
                let body = lz4_flex::block::decompress(sent.0, declared)?;
                ensure!(body.len() == declared, "declared {declared} bytes, held {}", body.len());
                Ok(body)
            }
            Compression::Snappy => Ok(snap::raw::Decoder::new().decompress_vec(sent)?),
        }
    }
}

/// Collects envelopes for one write. In v5 they share segments as far as they fit.
#[derive(Default)]
pub struct Encoder {
    segments: bool,
    compression: Compression,
    open_segment: Vec<u8>,
    output: Vec<u8>,
}

impl Encoder {
    /// Switches to the framing that follows the answer to STARTUP.
    pub fn start(&mut self, version: Version, compression: Compression) {
        self.segments = version == Version::V5;
        self.compression = compression;
    }

    pub fn push(&mut self, mut header: Header, body: &[u8]) {
        if self.segments || self.compression == Compression::None || body.is_empty() {
            return self.push_declaring(header, body.len() as i32, body);
        }
        header.flags |= flag::COMPRESSED;
        let sent = self.compression.compress(body);
        self.push_declaring(header, sent.len() as i32, &sent);
    }

    /// Adds an envelope exactly as given, whether or not `length` is true.
    pub fn push_declaring(&mut self, header: Header, length: i32, body: &[u8]) {
        let header = header.to_bytes(length);
        if !self.segments {
            self.output.raw(&header).raw(body);
            return;
        }
        if self.open_segment.len() + HEADER_LEN + body.len() > segment::MAX_PAYLOAD {
            self.end_segment();
        }
        self.open_segment.raw(&header).raw(body);
    }

    fn end_segment(&mut self) {
        let self_contained = self.open_segment.len() <= segment::MAX_PAYLOAD;
        for part in self.open_segment.chunks(segment::MAX_PAYLOAD) {
            let lz4 = self.compression == Compression::Lz4;
            segment::write(&mut self.output, part, self_contained, lz4);
        }
        self.open_segment.clear();
    }

    /// Everything pushed so far. The caller removes what it has written.
    pub fn output(&mut self) -> &mut Vec<u8> {
        self.end_segment();
        &mut self.output
    }
}

/// Finds envelopes in what was read, and insists on the rules for segments.
#[derive(Default)]
pub struct Decoder {
    segments: bool,
    compression: Compression,
    input: Unread,
    unwrapped: Unread,
    in_large_envelope: bool,
    inflated: Vec<u8>,
}

impl Decoder {
    /// Switches to the framing that follows the answer to STARTUP.
    pub fn start(&mut self, version: Version, compression: Compression) {
        self.segments = version == Version::V5;
        self.compression = compression;
    }

    /// Where to append what is read. Its spare room grows when a read fills it.
    pub fn input(&mut self) -> &mut Vec<u8> {
        let (used, capacity) = (self.input.buffer.len(), self.input.buffer.capacity());
        let buffer = self.input.compacted();
        buffer.reserve(if used == capacity { (2 * capacity).clamp(1024, 1 << 20) } else { 512 });
        buffer
    }

    /// The next envelope, or `None` until more is read. Its flags are as they were sent.
    pub fn next_envelope(&mut self) -> Result<Option<Envelope<&[u8]>>> {
        if self.segments {
            while self.unwrapped.whole_envelope()?.is_none() {
                if !self.unwrap_segment()? {
                    return Ok(None);
                }
            }
            return self.unwrapped.take_envelope();
        }
        let Some(mut envelope) = self.input.take_envelope()? else { return Ok(None) };
        if envelope.header.flags & flag::COMPRESSED != 0 {
            self.inflated = self.compression.decompress(envelope.body)?;
            envelope.body = &self.inflated;
        }
        Ok(Some(envelope))
    }

    fn unwrap_segment(&mut self) -> Result<bool> {
        let payload = self.unwrapped.compacted();
        let continues = !payload.is_empty();
        ensure!(!continues || self.in_large_envelope, "a self-contained segment cut an envelope");
        let lz4 = self.compression == Compression::Lz4;
        let Some(read) = segment::read(self.input.bytes(), lz4, payload)? else { return Ok(false) };
        self.input.consumed += read.consumed;
        ensure!(!(continues && read.self_contained), "a segment interrupted a large envelope");
        self.in_large_envelope = !read.self_contained;
        if self.in_large_envelope {
            let (_, length) = Header::peek(payload).context("a segment cut a header")?;
            let end = HEADER_LEN + usize::try_from(length)?;
            ensure!(payload.len() <= end, "a large envelope shared its segment");
        }
        Ok(true)
    }
}

#[derive(Default)]
struct Unread {
    buffer: Vec<u8>,
    consumed: usize,
}

impl Unread {
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    fn compacted(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        &mut self.buffer
    }

    fn whole_envelope(&self) -> Result<Option<(Header, usize)>> {
        let Some((header, length)) = Header::peek(self.bytes()) else { return Ok(None) };
        let length = usize::try_from(length).context("a negative envelope length")?;
        Ok((self.bytes().len() >= HEADER_LEN + length).then_some((header, length)))
    }

    fn take_envelope(&mut self) -> Result<Option<Envelope<&[u8]>>> {
        let Some((header, length)) = self.whole_envelope()? else { return Ok(None) };
        self.consumed += HEADER_LEN + length;
        Ok(Some(Envelope { header, body: &self.buffer[self.consumed - length..self.consumed] }))
    }
}

#[cfg(all(test, feature = "real"))]
mod tests {
    use super::*;
    use crate::wire::opcode;
    use cassandra_protocol::frame::frame_encoder::{FrameEncoder, UncompressedFrameEncoder};

    #[test]
    fn envelopes_survive_every_framing_in_any_pieces() -> Result<()> {
        let sizes = [0, 5, 70_000, 70_000, 131_062, 131_063, 400_000, 1];
        let bodies = sizes.map(|size| (0..size).map(|n: u32| (n / 7) as u8).collect::<Vec<_>>());
        for version in Version::ALL {
            for compression in [Compression::None, Compression::Lz4, Compression::Snappy] {
                let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
                encoder.start(version, compression);
                decoder.start(version, compression);
                for body in &bodies {
                    encoder.push(Header::request(version, 1, opcode::QUERY), body);
                }
                let mut decoded = Vec::new();
                for piece in encoder.output().chunks(997) {
                    decoder.input().raw(piece);
                    while let Some(envelope) = decoder.next_envelope()? {
                        decoded.push(envelope.body.to_vec());
                    }
                }
                assert!(decoded == bodies, "{version:?} with {compression:?}");
            }
        }
        Ok(())
    }

    #[test]
    fn segments_match_an_independent_encoder() {
        let header = Header::request(Version::V5, 1, opcode::QUERY);
        let mut theirs = UncompressedFrameEncoder::default();
        theirs.add_envelope(Envelope { header, body: b"body" }.to_bytes());

        let mut ours = Encoder::default();
        ours.start(Version::V5, Compression::None);
        ours.push(header, b"body");
        assert_eq!(ours.output(), theirs.finalize_self_contained());
    }
}

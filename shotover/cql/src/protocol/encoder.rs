//! Turns envelopes into the bytes that wait to be written to one socket.

use super::buffers::Buffer;
use super::compression::{Compression, MIN_COMPRESSED_BYTES};
use super::envelope::{Framing, Header, flags};
use super::segment::{self, MAX_PAYLOAD};
use std::collections::VecDeque;

/// Unsent bytes are kept in chunks of about this size, so that they are never moved and are freed as they drain.
const CHUNK: usize = 256 << 10;

/// One socket's unsent bytes. There is no bound here: the owner must watch `unsent` and stop pushing.
#[derive(Debug, Default)]
pub struct Encoder {
    framing: Framing,
    full_chunks: VecDeque<Buffer>,
    full_bytes: usize,
    tail: Buffer,
    /// Where in `tail` the unfinished segment begins.
    open_segment: Option<usize>,
    /// How much of the oldest chunk has been written.
    offset: usize,
    written: u64,
}

impl Encoder {
    /// The new framing applies only to envelopes pushed from now on.
    pub fn set_framing(&mut self, framing: Framing) {
        self.end_segment();
        self.framing = framing;
    }

    #[inline]
    pub fn push(&mut self, header: Header, body: &[u8]) {
        self.make_room();
        match self.framing {
            Framing::Segments { lz4 } => self.push_in_segments(header, body, lz4),
            Framing::Compressed(compression) if body.len() >= MIN_COMPRESSED_BYTES => {
                self.push_compressed(header, body, compression);
            }
            Framing::Bare | Framing::Compressed(_) => self.append(&header.to_bytes(body.len()), body),
        }
    }

    /// Queues bytes to be sent as they are, whatever the framing.
    pub fn push_raw(&mut self, bytes: &[u8]) {
        self.end_segment();
        if !bytes.is_empty() {
            self.append(&[], bytes);
        }
    }

    /// Makes sure that the next envelope does not share a segment with the last.
    #[inline]
    pub fn end_segment(&mut self) {
        if let (Some(start), Framing::Segments { lz4 }) = (self.open_segment.take(), self.framing) {
            segment::seal(self.tail.writable(), start, lz4, true);
        }
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.full_bytes + self.tail.len() - self.offset
    }

    /// Bytes written since the start.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn copy_unsent(&mut self) -> Vec<u8> {
        self.end_segment();
        self.full_chunks.iter().chain([&self.tail]).flat_map(|chunk| chunk.iter().copied()).skip(self.offset).collect()
    }

    /// The next bytes to write; empty when there are none.
    pub fn next_bytes(&mut self) -> &[u8] {
        if self.full_chunks.is_empty() {
            self.end_segment();
        }
        &self.full_chunks.front().unwrap_or(&self.tail)[self.offset..]
    }

    /// Records that `count` of the bytes from `next_bytes` were written.
    pub fn advance(&mut self, count: usize) {
        self.offset += count;
        self.written += count as u64;
        if self.offset < self.full_chunks.front().unwrap_or(&self.tail).len() {
            return;
        }
        self.offset = 0;
        match self.full_chunks.pop_front() {
            Some(mut chunk) => {
                self.full_bytes -= chunk.len();
                chunk.release();
            }
            None => self.tail.release(),
        }
    }

    #[inline]
    fn append(&mut self, header: &[u8], body: &[u8]) {
        let out = self.tail.writable();
        out.reserve(header.len() + body.len());
        out.extend_from_slice(header);
        out.extend_from_slice(body);
    }

    #[inline]
    fn make_room(&mut self) {
        if self.tail.len() >= CHUNK {
            self.end_segment();
            self.full_bytes += self.tail.len();
            self.full_chunks.push_back(std::mem::take(&mut self.tail));
        }
    }

    fn push_compressed(&mut self, header: Header, body: &[u8], compression: Compression) {
        let mut block = Buffer::default();
        if compression.compress(body, block.writable()) {
            self.append(&Header { flags: header.flags | flags::COMPRESSED, ..header }.to_bytes(block.len()), &block);
        } else {
            self.append(&header.to_bytes(body.len()), body);
        }
        block.release();
    }

    fn push_in_segments(&mut self, header: Header, body: &[u8], lz4: bool) {
        let header = header.to_bytes(body.len());
        let length = header.len() + body.len();
        let used = self.open_segment.map_or(0, |start| self.tail.len() - start - segment::header_length(lz4));
        if used + length > MAX_PAYLOAD {
            self.end_segment();
        }
        if length <= MAX_PAYLOAD {
            if self.open_segment.is_none() {
                self.open_segment = Some(self.begin_segment(lz4));
            }
            return self.append(&header, body);
        }
        let (first, rest) = body.split_at(MAX_PAYLOAD - header.len());
        self.push_slice(&header, first, lz4);
        rest.chunks(MAX_PAYLOAD).for_each(|slice| self.push_slice(&[], slice, lz4));
    }

    fn push_slice(&mut self, header: &[u8], slice: &[u8], lz4: bool) {
        self.make_room();
        let start = self.begin_segment(lz4);
        self.append(header, slice);
        segment::seal(self.tail.writable(), start, lz4, false);
    }

    fn begin_segment(&mut self, lz4: bool) -> usize {
        let start = self.tail.len();
        self.tail.writable().resize(start + segment::header_length(lz4), 0);
        start
    }
}

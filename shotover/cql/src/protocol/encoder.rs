//! Turns envelopes into the bytes that wait to be written to one socket.

use super::buffers::Buffer;
use super::compression::{Compression, MIN_COMPRESSED_BYTES};
use super::envelope::{Framing, Header, flags};
use super::segment::{self, MAX_PAYLOAD};
use std::collections::VecDeque;

/// Unsent bytes are kept in chunks of about this size, so that they are never moved and are freed as they drain.
const CHUNK: usize = 256 << 10;
/// v3 and v4 compress a body in one piece, which for a larger one would hold up the thread and double its memory.
const MAX_COMPRESSED_BYTES: usize = 4 << 20;

#[derive(Debug)]
enum Chunk {
    Ready(Buffer),
    /// A large body, whose bytes from `start` on are put into segments as the socket takes them.
    Unframed {
        body: Vec<u8>,
        start: usize,
        lz4: bool,
    },
}

impl Chunk {
    fn capacity(&self) -> usize {
        match self {
            Self::Ready(bytes) => bytes.capacity(),
            Self::Unframed { body, .. } => body.capacity(),
        }
    }
}

/// One socket's unsent bytes. There is no bound here: the owner must watch `unsent` and stop pushing.
#[derive(Debug, Default)]
pub struct Encoder {
    framing: Framing,
    full_chunks: VecDeque<Chunk>,
    full_bytes: usize,
    full_capacity: usize,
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

    #[inline(always)]
    pub fn push(&mut self, header: Header, body: &[u8]) {
        self.make_room();
        match self.framing {
            Framing::Segments { lz4 } => self.push_in_segments(header, body, lz4),
            Framing::Compressed(compression) if (MIN_COMPRESSED_BYTES..=MAX_COMPRESSED_BYTES).contains(&body.len()) => {
                self.push_compressed(header, body, compression);
            }
            Framing::Bare | Framing::Compressed(_) => self.append(&header.to_bytes(body.len()), body),
        }
    }

    /// Like `push`, but a large body is kept and not copied.
    pub fn push_owned(&mut self, header: Header, body: Vec<u8>) {
        let longest_copied = if let Framing::Compressed(_) = self.framing { MAX_COMPRESSED_BYTES } else { CHUNK };
        if body.len() <= longest_copied {
            return self.push(header, &body);
        }
        let header = header.to_bytes(body.len());
        self.end_segment();
        let (length, rest) = if let Framing::Segments { lz4 } = self.framing {
            let start = MAX_PAYLOAD - header.len();
            self.push_slice(&header, &body[..start], lz4);
            (body.len() - start, Chunk::Unframed { body, start, lz4 })
        } else {
            self.append(&header, &[]);
            (body.len(), Chunk::Ready(body.into()))
        };
        self.end_chunk();
        self.push_chunk(length, rest);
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

    /// The memory that the unsent bytes keep alive.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.full_capacity + self.tail.capacity()
    }

    /// Frees spare capacity. A stalled reader's few bytes may be holding a large reused buffer.
    pub fn shrink(&mut self) {
        self.tail.shrink();
    }

    /// Bytes written since the start.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn copy_unsent(&mut self) -> Vec<u8> {
        self.end_segment();
        let mut bytes = Vec::with_capacity(self.offset + self.unsent());
        for chunk in &self.full_chunks {
            match chunk {
                Chunk::Ready(ready) => bytes.extend_from_slice(ready),
                Chunk::Unframed { body, start, lz4 } => {
                    body[*start..].chunks(MAX_PAYLOAD).for_each(|slice| write_slice(&mut bytes, &[], slice, *lz4));
                }
            }
        }
        bytes.extend_from_slice(&self.tail);
        bytes.drain(..self.offset);
        bytes
    }

    /// The next bytes to write; empty when there are none.
    pub fn next_bytes(&mut self) -> &[u8] {
        match self.full_chunks.front() {
            None => self.end_segment(),
            Some(Chunk::Unframed { .. }) => self.frame_next_slice(),
            Some(Chunk::Ready(_)) => {}
        }
        &self.oldest()[self.offset..]
    }

    /// Records that `count` of the bytes from `next_bytes` were written.
    pub fn advance(&mut self, count: usize) {
        self.offset += count;
        self.written += count as u64;
        if self.offset < self.oldest().len() {
            return;
        }
        self.offset = 0;
        match self.full_chunks.pop_front() {
            Some(Chunk::Ready(mut chunk)) => {
                self.full_bytes -= chunk.len();
                self.full_capacity -= chunk.capacity();
                chunk.release();
            }
            _ => self.tail.release(),
        }
    }

    #[inline]
    fn oldest(&self) -> &[u8] {
        if let Some(Chunk::Ready(chunk)) = self.full_chunks.front() { chunk } else { &self.tail }
    }

    #[cold]
    fn frame_next_slice(&mut self) {
        let Some(Chunk::Unframed { body, start, lz4 }) = self.full_chunks.front_mut() else { return };
        let (slice, mut segment) = (&body[*start..body.len().min(*start + MAX_PAYLOAD)], Buffer::default());
        write_slice(segment.writable(), &[], slice, *lz4);
        self.full_bytes = self.full_bytes + segment.len() - slice.len();
        self.full_capacity += segment.capacity();
        *start += slice.len();
        if *start == body.len() {
            self.full_capacity -= body.capacity();
            self.full_chunks.pop_front();
        }
        self.full_chunks.push_front(Chunk::Ready(segment));
    }

    #[inline(always)]
    fn append(&mut self, header: &[u8], body: &[u8]) {
        let out = self.tail.writable();
        out.reserve(header.len() + body.len());
        out.extend_from_slice(header);
        out.extend_from_slice(body);
    }

    #[inline]
    fn make_room(&mut self) {
        if self.tail.len() >= CHUNK {
            self.end_chunk();
        }
    }

    #[cold]
    fn end_chunk(&mut self) {
        self.end_segment();
        self.tail.shrink();
        let chunk = self.tail.take();
        self.push_chunk(chunk.len(), Chunk::Ready(chunk));
    }

    fn push_chunk(&mut self, length: usize, chunk: Chunk) {
        self.full_bytes += length;
        self.full_capacity += chunk.capacity();
        self.full_chunks.push_back(chunk);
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

    #[inline]
    fn push_in_segments(&mut self, header: Header, body: &[u8], lz4: bool) {
        let header = header.to_bytes(body.len());
        let length = header.len() + body.len();
        let used = self.open_segment.map_or(0, |start| self.tail.len() - start - segment::header_length(lz4));
        if used + length > MAX_PAYLOAD {
            self.end_segment();
        }
        if length <= MAX_PAYLOAD {
            if self.open_segment.is_none() {
                self.open_segment = Some(begin_segment(self.tail.writable(), lz4));
            }
            return self.append(&header, body);
        }
        self.push_slices(&header, body, lz4);
    }

    #[cold]
    fn push_slices(&mut self, header: &[u8], body: &[u8], lz4: bool) {
        let (first, rest) = body.split_at(MAX_PAYLOAD - header.len());
        self.push_slice(header, first, lz4);
        rest.chunks(MAX_PAYLOAD).for_each(|slice| self.push_slice(&[], slice, lz4));
    }

    fn push_slice(&mut self, header: &[u8], slice: &[u8], lz4: bool) {
        self.make_room();
        write_slice(self.tail.writable(), header, slice, lz4);
    }
}

/// Appends a segment that carries one part of a large envelope.
fn write_slice(out: &mut Vec<u8>, header: &[u8], slice: &[u8], lz4: bool) {
    let start = begin_segment(out, lz4);
    out.extend_from_slice(header);
    out.extend_from_slice(slice);
    segment::seal(out, start, lz4, false);
}

#[inline]
fn begin_segment(out: &mut Vec<u8>, lz4: bool) -> usize {
    let start = out.len();
    out.resize(start + segment::header_length(lz4), 0);
    start
}

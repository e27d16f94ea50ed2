//! Finds the envelopes in the bytes of one socket.
//!
//! Whole envelopes are lent straight out of the caller's buffer. Only one that a read cut in two is
//! copied, and memory for it grows as its bytes arrive. Only the owner can have the length that it declares believed.

use super::buffers::Buffer;
use super::compression::Compression;
use super::envelope::{Framing, FramingError, Header, flags};
use super::segment::{self, SegmentHeader};
use super::wire::Malformed;

/// A decompressed body, or why it was skipped. Either way the next envelope can be read.
pub type Body<'a> = Result<&'a [u8], Unreadable>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("a body of {0} bytes is too large")]
    TooLarge(usize),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// Stop after this envelope. The remaining bytes are kept for the next `feed`, whose input may be empty.
    Pause,
}

#[derive(Debug)]
pub struct Decoder {
    framing: Framing,
    segments: Remainder,
    envelopes: Envelopes,
}

/// The bytes that a decoder has not yet handled. After an upgrade, a decoder with the same framing resumes from them.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct UnhandledInput {
    #[serde(with = "crate::as_base64")]
    segments: Vec<u8>,
    #[serde(with = "crate::as_base64")]
    envelopes: Vec<u8>,
    to_skip: usize,
}

impl UnhandledInput {
    pub fn size(&self) -> usize {
        self.segments.len() + self.envelopes.len()
    }
}

impl Decoder {
    pub fn new(max_body: usize) -> Self {
        let envelopes = Envelopes { remainder: Remainder::default(), max_body, to_skip: 0, collected: None };
        Self { framing: Framing::Bare, segments: Remainder::default(), envelopes }
    }

    /// The framing may change only once, while the decoder is paused after the last bare envelope.
    #[inline]
    pub fn set_framing(&mut self, framing: Framing) {
        if let (Framing::Bare, Framing::Segments { .. }) = (self.framing, framing) {
            std::mem::swap(&mut self.segments, &mut self.envelopes.remainder);
        }
        self.framing = framing;
    }

    pub fn set_max_body(&mut self, max_body: usize) {
        self.envelopes.max_body = max_body;
    }

    /// Bytes received and not yet handed out.
    pub fn held(&self) -> usize {
        self.segments.0.len() + self.envelopes.remainder.0.len()
    }

    /// The memory that the held bytes keep alive.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.segments.0.capacity() + self.envelopes.remainder.0.capacity()
    }

    /// Whether the bytes so far end in the middle of a segment or an envelope.
    pub fn is_midway(&self) -> bool {
        self.envelopes.is_midway() || !self.segments.0.is_empty()
    }

    /// Keeps `input` for the next `feed`.
    pub fn keep(&mut self, input: &[u8]) {
        match self.framing {
            Framing::Segments { .. } => self.segments.keep(input),
            Framing::Bare | Framing::Compressed(_) => self.envelopes.remainder.keep(input),
        }
    }

    pub fn unhandled(&self) -> UnhandledInput {
        let Envelopes { remainder, to_skip, .. } = &self.envelopes;
        UnhandledInput { segments: self.segments.0.to_vec(), envelopes: remainder.0.to_vec(), to_skip: *to_skip }
    }

    pub fn restore(&mut self, unhandled: &UnhandledInput) {
        self.segments.keep(&unhandled.segments);
        self.envelopes.remainder.keep(&unhandled.envelopes);
        self.envelopes.to_skip = unhandled.to_skip;
    }

    /// Frees spare capacity. A stalled sender's few bytes may be holding a large reused buffer.
    pub fn shrink(&mut self) {
        self.segments.0.shrink();
        self.envelopes.remainder.0.shrink();
    }

    /// The header and the body's length of the envelope that is partly here, unless it is abandoned or collected.
    #[inline]
    pub fn partial(&self) -> Option<(Header, usize)> {
        let Envelopes { remainder, to_skip, .. } = &self.envelopes;
        let (header, length) =
            (*to_skip == 0 && !remainder.0.is_empty()).then(|| Header::read(&remainder.0))?.ok()??;
        (Header::LENGTH + length > remainder.0.len()).then_some((header, length))
    }

    /// Gives up on the `partial` envelope: the rest of it will be skipped.
    pub fn abandon(&mut self) {
        let Some((_, length)) = self.partial() else { return };
        self.envelopes.to_skip = Header::LENGTH + length - self.envelopes.remainder.0.len();
        self.envelopes.remainder.0.release();
    }

    /// Gives the `partial` envelope, which must not be compressed, a buffer of its own. Once it is whole, `feed`
    /// pauses without showing it, and `take_collected` gives it away.
    pub fn collect(&mut self) {
        let Some((header, length)) = self.partial() else { return };
        let mut body = Vec::with_capacity(length);
        body.extend_from_slice(&self.envelopes.remainder.0[Header::LENGTH..]);
        self.envelopes.collected = Some((header, body));
        self.abandon();
    }

    pub fn take_collected(&mut self) -> Option<(Header, Vec<u8>)> {
        self.envelopes.collected.take_if(|_| self.envelopes.to_skip == 0)
    }

    pub fn feed(
        &mut self,
        input: &[u8],
        mut handle: impl FnMut(Header, Body<'_>) -> Flow,
    ) -> Result<Flow, FramingError> {
        match self.framing {
            Framing::Bare => self.envelopes.feed(input, None, &mut handle),
            Framing::Compressed(compression) => self.envelopes.feed(input, Some(compression), &mut handle),
            Framing::Segments { lz4 } => self.feed_segments(input, lz4, &mut handle),
        }
    }

    fn feed_segments(
        &mut self,
        input: &[u8],
        lz4: bool,
        handle: &mut impl FnMut(Header, Body<'_>) -> Flow,
    ) -> Result<Flow, FramingError> {
        const SPLIT: FramingError = FramingError::Segment("it is self-contained, but an envelope crosses its edge");
        let envelopes = &mut self.envelopes;
        if envelopes.feed(&[], None, handle)? == Flow::Pause {
            self.segments.keep(input);
            return Ok(Flow::Pause);
        }
        self.segments.feed(input, |bytes| {
            let Some(header) = SegmentHeader::read(bytes, lz4)? else {
                return Ok(Step::Needs(segment::header_length(lz4)));
            };
            let length = header.segment_length();
            let Some(segment) = bytes.get(..length) else { return Ok(Step::Needs(length)) };
            if header.self_contained && envelopes.is_midway() {
                return Err(SPLIT);
            }
            let mut scratch = Buffer::default();
            let flow = envelopes.feed(header.payload(segment, &mut scratch)?, None, handle)?;
            scratch.release();
            if header.self_contained && flow == Flow::Continue && envelopes.is_midway() {
                return Err(SPLIT);
            }
            Ok(Step::Took(length, flow))
        })
    }
}

#[derive(Debug)]
struct Envelopes {
    remainder: Remainder,
    max_body: usize,
    /// How many bytes of a refused or collected body are still to come.
    to_skip: usize,
    collected: Option<(Header, Vec<u8>)>,
}

impl Envelopes {
    fn is_midway(&self) -> bool {
        self.to_skip > 0 || !self.remainder.0.is_empty()
    }

    fn feed(
        &mut self,
        input: &[u8],
        compression: Option<Compression>,
        handle: &mut impl FnMut(Header, Body<'_>) -> Flow,
    ) -> Result<Flow, FramingError> {
        let Self { remainder, max_body, to_skip, collected } = self;
        remainder.feed(input, |bytes| {
            if *to_skip > 0 {
                let skipped = bytes.len().min(*to_skip);
                *to_skip -= skipped;
                let Some((_, body)) = collected else { return Ok(Step::Took(skipped, Flow::Continue)) };
                body.extend_from_slice(&bytes[..skipped]);
                return Ok(Step::Took(skipped, if *to_skip == 0 { Flow::Pause } else { Flow::Continue }));
            }
            let Some((header, length)) = Header::read(bytes)? else { return Ok(Step::Needs(Header::LENGTH)) };
            if length > *max_body {
                *to_skip = length;
                return Ok(Step::Took(Header::LENGTH, handle(header, Err(Unreadable::TooLarge(length)))));
            }
            let end = Header::LENGTH + length;
            let Some(body) = bytes.get(Header::LENGTH..end) else { return Ok(Step::Needs(end)) };
            let mut scratch = Buffer::default();
            let body = match compression {
                Some(compression) if header.flags & flags::COMPRESSED != 0 => {
                    decompress(compression, body, *max_body, &mut scratch)
                }
                // Cassandra also ignores the flag on a connection that does not compress bodies.
                _ => Ok(body),
            };
            let flow = handle(Header { flags: header.flags & !flags::COMPRESSED, ..header }, body);
            scratch.release();
            Ok(Step::Took(end, flow))
        })
    }
}

fn decompress<'a>(compression: Compression, body: &[u8], max_body: usize, scratch: &'a mut Buffer) -> Body<'a> {
    // Some drivers set the flag on a heartbeat, which has no body to compress.
    if body.is_empty() {
        return Ok(&[]);
    }
    let length = compression.claimed_length(body)?;
    if length > max_body {
        return Err(Unreadable::TooLarge(length));
    }
    compression.decompress(body, length, scratch.writable())?;
    Ok(scratch)
}

/// What a parser made of the bytes that it was shown.
enum Step {
    Took(usize, Flow),
    /// The parser needs this many bytes in all to make progress.
    Needs(usize),
}

/// Bytes left over from earlier reads.
#[derive(Debug, Default)]
struct Remainder(Buffer);

impl Remainder {
    fn keep(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.0.writable().extend_from_slice(bytes);
        }
    }

    /// Shows `parse` the remainder followed by `input`, copying no more of `input` than it must.
    #[inline]
    fn feed(
        &mut self,
        mut input: &[u8],
        mut parse: impl FnMut(&[u8]) -> Result<Step, FramingError>,
    ) -> Result<Flow, FramingError> {
        let mut parsed = 0;
        let flow = loop {
            let held = &self.0[parsed..];
            let from_input = held.is_empty();
            let bytes = if from_input { input } else { held };
            if bytes.is_empty() {
                break Flow::Continue;
            }
            match parse(bytes)? {
                Step::Took(count, flow) => {
                    if from_input {
                        input = &input[count..];
                    } else {
                        parsed += count;
                    }
                    if flow == Flow::Pause {
                        break flow;
                    }
                }
                Step::Needs(_) if from_input || input.is_empty() => break Flow::Continue,
                Step::Needs(total) => {
                    let (missing, rest) = input.split_at(input.len().min(total - held.len()));
                    self.keep(missing);
                    input = rest;
                }
            }
        };
        if parsed == self.0.len() {
            self.0.release();
        } else {
            self.0.writable().drain(..parsed);
        }
        self.keep(input);
        Ok(flow)
    }
}

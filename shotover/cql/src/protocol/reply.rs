//! A response, apart from the stream that it travels on.

use super::envelope::{Header, Opcode, Version, flags};
use super::wire::{Reader, Result};
use std::borrow::Cow;

/// A response. It borrows a node's bytes on their way through, or owns those that the proxy made or kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply<'a> {
    pub flags: u8,
    pub opcode: Opcode,
    pub body: Cow<'a, [u8]>,
    /// The proxy made this error, and knows that no node ran the request.
    pub is_unrun: bool,
}

impl<'a> Reply<'a> {
    pub fn new(opcode: Opcode, body: Vec<u8>) -> Self {
        Self { flags: 0, opcode, body: body.into(), is_unrun: false }
    }

    pub fn received(header: Header, body: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { flags: header.flags, opcode: header.opcode, body: body.into(), is_unrun: false }
    }

    pub fn to_owned(&self) -> Reply<'static> {
        self.clone().into_owned()
    }

    pub fn into_owned(self) -> Reply<'static> {
        Reply { flags: self.flags, opcode: self.opcode, body: self.body.into_owned().into(), is_unrun: self.is_unrun }
    }

    pub fn unrun(self) -> Self {
        Self { is_unrun: true, ..self }
    }

    pub fn header(&self, version: Version, stream: i16) -> Header {
        Header { version, is_response: true, flags: self.flags, stream, opcode: self.opcode }
    }

    /// A reader that starts after the trace id, warnings and custom payload. They come in that order, which is not the
    /// order of their flags.
    #[inline]
    pub fn message(&self) -> Result<Reader<'_>> {
        let mut reader = Reader::new(&self.body);
        if self.flags & flags::TRACING != 0 {
            reader.take(16)?;
        }
        if self.flags & flags::WARNINGS != 0 {
            for _ in 0..reader.short()? {
                reader.short_bytes()?;
            }
        }
        if self.flags & flags::CUSTOM_PAYLOAD != 0 {
            reader.skip_custom_payload()?;
        }
        Ok(reader)
    }
}

//! The native protocol: envelopes, v5 segments, compression and borrowing views of bodies.
//!
//! Nothing here opens a socket or reads a clock, and no input makes it panic. An *envelope* is a
//! nine-byte header and a body. A *segment* is the checksummed wrapper that v5 puts around envelopes.

pub(crate) mod compression;
pub(crate) mod decoder;
pub(crate) mod encoder;
pub(crate) mod envelope;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod handshake;
pub(crate) mod parameters;
pub(crate) mod presence;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod result;
pub(crate) mod table;
pub(crate) mod wire;

mod buffers;
mod segment;
#[cfg(test)]
mod tests;

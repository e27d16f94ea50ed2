//! The native protocol: envelopes, v5 segments, compression and borrowing views of bodies.
//!
//! Nothing here opens a socket or reads a clock, and no input makes it panic. An *envelope* is a
//! nine-byte header and a body. A *segment* is the checksummed wrapper that v5 puts around envelopes.

pub mod compression;
pub mod decoder;
pub mod encoder;
pub mod envelope;
pub mod error;
pub mod event;
pub mod handshake;
pub mod parameters;
pub mod presence;
pub mod reply;
pub mod request;
pub mod result;
pub mod table;
pub mod translate;
pub mod wire;

mod buffers;
mod segment;
#[cfg(test)]
mod tests;

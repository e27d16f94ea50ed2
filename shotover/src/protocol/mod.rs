//! The native protocol: envelopes, v5 segments, compression and borrowing views of bodies.
//!
//! Nothing here opens a socket or reads a clock, and no input makes it panic.

pub(crate) mod table;

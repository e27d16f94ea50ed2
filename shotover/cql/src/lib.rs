//! Cassandra's native protocol, and CQL text. This crate is a part of `shotover`, and has no stable API of its own.
//!
//! Nothing here opens a socket, reads a clock or needs a runtime, and no input makes it panic.

pub mod as_base64;
pub mod protocol;
#[cfg(any(test, feature = "test-support"))]
pub mod test_support;
pub mod text;

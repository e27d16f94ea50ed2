//! What one client may ask of the proxy.

use serde::Deserialize;
use std::num::{NonZeroU64, NonZeroUsize};

/// The largest request body that a client may send before it has logged in.
pub(super) const MAX_HANDSHAKE_BYTES: usize = 128 << 10;

/// The `limits` of a source. When a client exceeds one, the error or the log line names its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Limits {
    /// The largest envelope, with its header, both before and after decompression. The default is Cassandra's.
    pub max_request_bytes: NonZeroUsize,
    /// The most unanswered requests that one client connection may have.
    pub max_requests_in_flight: NonZeroUsize,
    /// A client that has more than this unread gets errors for further replies, and is closed if it stops reading.
    pub max_unsent_reply_bytes: NonZeroUsize,
    /// Seconds from connecting to being ready, not counting the wait for a node to check the login.
    pub handshake_timeout: NonZeroU64,
    /// How deep brackets may nest in CQL text, those of types included. A node's parser recurses on them.
    pub max_cql_nesting: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_request_bytes: const { NonZeroUsize::new(16 << 20).unwrap() },
            max_requests_in_flight: const { NonZeroUsize::new(32_768).unwrap() },
            max_unsent_reply_bytes: const { NonZeroUsize::new(128 << 20).unwrap() },
            handshake_timeout: const { NonZeroU64::new(30).unwrap() },
            max_cql_nesting: const { NonZeroUsize::new(128).unwrap() },
        }
    }
}

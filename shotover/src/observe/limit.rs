//! Counts what each configured limit has turned away.

use super::Counter;
use std::sync::LazyLock;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Limit {
    Connections,
    HandshakeTimeout,
    RequestBytes,
    RequestsInFlight,
    UnsentReplyBytes,
    CqlNesting,
    BufferedBytes,
    PreparedBytes,
    Pools,
    Streams,
}

/// The label of each `Limit`, in the order of its variants. All but the last are keys of the configuration.
const NAMES: [&str; 10] = [
    "connection_limit",
    "handshake_timeout",
    "max_request_bytes",
    "max_requests_in_flight",
    "max_unsent_reply_bytes",
    "max_cql_nesting",
    "max_buffered_bytes",
    "max_prepared_bytes",
    "max_pools",
    "node_streams",
];

static REFUSALS: LazyLock<[Counter; NAMES.len()]> = LazyLock::new(|| {
    let help = "Times that a limit turned a request or a client away.";
    NAMES.map(|name| Counter::new("shotover_limit_refusals_total", help, &[("limit", name)]))
});

impl Limit {
    /// Creates every series at zero, so that a limit's first refusal shows as an increase.
    pub fn register() {
        LazyLock::force(&REFUSALS);
    }

    #[cold]
    pub fn note_refusal(self) {
        REFUSALS[self as usize].increment();
    }
}

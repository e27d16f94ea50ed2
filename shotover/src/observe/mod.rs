//! What the data path notes down for operators. `admin` reads it and serves it.
//!
//! Counts and latencies are exact: each thread writes cells of its own, and a reader sums them. Naming
//! a request's statement or partition costs far more than counting it, so those are sampled (`sampler`).

pub(crate) mod clients;
pub(crate) mod description;
pub(crate) mod errors;
mod histogram;
pub(crate) mod in_flight;
mod limit;
mod meters;
mod notes;
pub(crate) mod partitions;
pub(crate) mod registry;
mod sampler;
mod samples;
mod shared_now;
mod sink;
mod slow_log;
mod source;
pub(crate) mod statements;
mod status_table;
mod tally;

pub(crate) use clients::DriverInfo;
pub(crate) use histogram::{Histogram, Latency};
pub(crate) use limit::Limit;
pub(crate) use meters::Meters;
pub use registry::{Counter, Gauge};
pub(crate) use samples::Samples;
pub(crate) use shared_now::SharedNow;
pub(crate) use sink::{NodeMeter, SinkMeter, SinkNodeMeter, TransformMeter};
pub(crate) use source::{ClientMeter, SourceMeter};
pub(crate) use status_table::Heading;
pub use status_table::StatusTable;

use serde::Deserialize;
use std::num::NonZeroU64;
use std::path::PathBuf;

/// `observability` in `config.yaml`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Options {
    /// Requests that take at least this long are logged.
    pub slow_request_ms: Option<NonZeroU64>,
    /// Whether the status page shows the key of a hot partition, and not only its token.
    pub show_partition_keys: bool,
    /// Holds the token that the HTTP ports ask for.
    pub token_file: Option<PathBuf>,
}

/// Cuts text that came from outside to at most `bytes`, at a character boundary.
fn shortened(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

//! The built-in transforms, one file or folder each, and how a chain is put together from its configuration.

pub(crate) mod cassandra_sink;

mod builder;
mod coalesce;
mod consistency_override;
mod credentials;
mod debug;
mod peers_rewrite;
mod query_counter;
mod query_rules;
mod query_type_filter;
mod registry;
mod request_throttling;
mod tee;

pub(crate) use builder::{Builder, Bypass};
pub use registry::register;
pub(crate) use tee::{finish_mirroring, flip_switches, flipped_switches};

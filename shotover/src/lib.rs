//! A layer-7 proxy for Apache Cassandra.
//!
//! A binary calls [`run`]. `docs/architecture.md` follows one request through the modules.

// The layers, from the top. Each imports only from those below it.
mod runner;

mod admin;

mod config;

mod source;

mod transforms;

mod chain;

mod cluster;

mod observe;

mod message;

mod prepared;

mod routing;
mod system_tables;

mod cql;
mod net;

mod protocol;
mod throttle;

pub use runner::{run, run_as_version};

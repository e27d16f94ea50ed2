//! The built-in transforms, one file or folder each, and how a chain is put together from its configuration.

pub(crate) mod cassandra_sink;

mod builder;
mod registry;

pub(crate) use builder::Builder;
pub use registry::register;

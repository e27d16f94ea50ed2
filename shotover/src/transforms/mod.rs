//! The built-in transforms, one file or folder each.

pub(crate) mod cassandra_sink;

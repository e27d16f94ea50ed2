//! A layer-7 proxy for Apache Cassandra.

mod protocol;

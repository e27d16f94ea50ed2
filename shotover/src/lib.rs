//! A layer-7 proxy for Apache Cassandra.

mod cql;
mod protocol;
mod routing;
mod system_tables;

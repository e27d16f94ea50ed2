//! `system.local` and the peers tables, as drivers see them: the proxies are the cluster.
//!
//! A [`Facade`] holds the three tables and answers SELECTs on them. What it cannot evaluate goes
//! to a node only if no rewritten value can come back, and is refused otherwise.

mod evaluate;
mod facade;
pub mod gocql;
mod json;
mod query;
#[cfg(test)]
mod tests;
mod tokens;
mod wire;

pub use facade::{Answer, Facade, SystemTable};
pub use query::polls_schema_version;

use std::net::SocketAddr;
use uuid::Uuid;

/// A proxy, as drivers are to see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proxy {
    pub address: SocketAddr,
    pub data_center: String,
    pub rack: String,
    pub host_id: Uuid,
}

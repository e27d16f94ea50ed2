//! What a node remembers of each request.

use crate::wire::{Message, Request, Version};

#[derive(Clone, Debug)]
pub struct Received {
    pub node: usize,
    /// The node's.
    pub address: std::net::SocketAddr,
    /// Counts the node's connections from 1.
    pub connection: usize,
    pub version: Version,
    pub stream: i16,
    pub role: Option<String>,
    pub request: Request,
    /// The reads and writes of `items` that it asks for: several in a BATCH.
    pub operations: Vec<Operation>,
    /// False when it was refused, unprepared or invalid.
    pub ran: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    /// `None` for a prepared statement that the node does not know.
    pub keyspace: Option<String>,
    pub key: Vec<u8>,
    pub is_write: bool,
}

impl Received {
    pub fn touches_items(&self) -> bool {
        !self.operations.is_empty()
    }

    pub fn has_key(&self, key: impl AsRef<[u8]>) -> bool {
        self.operations.iter().any(|operation| operation.key == key.as_ref())
    }

    pub fn is_prepare(&self) -> bool {
        matches!(self.request.message, Message::Prepare(_))
    }

    pub fn is_login(&self) -> bool {
        matches!(self.request.message, Message::AuthResponse(_))
    }

    pub fn is_query_containing(&self, part: &str) -> bool {
        matches!(&self.request.message, Message::Query(text) if text.contains(part))
    }
}

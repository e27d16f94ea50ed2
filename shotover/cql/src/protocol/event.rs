//! EVENT messages, and the REGISTER that asks for them.

use super::envelope::{Opcode, Version};
use super::reply::Reply;
use super::wire::{Malformed, Reader, Result, Writer};
use std::net::{IpAddr, SocketAddr};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    Topology,
    Status,
    Schema,
}

impl EventKind {
    const ALL: [Self; 3] = [Self::Topology, Self::Status, Self::Schema];

    fn name(self) -> &'static str {
        match self {
            Self::Topology => "TOPOLOGY_CHANGE",
            Self::Status => "STATUS_CHANGE",
            Self::Schema => "SCHEMA_CHANGE",
        }
    }

    fn named(name: &str) -> Result<Self> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name));
        kind.ok_or(Malformed("the event type is unknown"))
    }
}

/// The kinds of event that a client asked for. The protocol has no way to take one back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Registrations([bool; 3]);

impl Registrations {
    /// Adds the kinds of event that the body of a REGISTER names.
    pub fn with(mut self, register: &[u8]) -> Result<Self> {
        for name in Reader::new(register).string_list()? {
            self.0[EventKind::named(name)? as usize] = true;
        }
        Ok(self)
    }

    pub fn contains(self, kind: EventKind) -> bool {
        self.0[kind as usize]
    }
}

/// The body of a REGISTER for every kind.
pub fn register_body() -> Vec<u8> {
    Writer::default().string_list(&EventKind::ALL.map(EventKind::name)).finish()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    /// The message as v4 and v5 encode it.
    body: Vec<u8>,
}

impl Event {
    pub fn read(reply: &Reply) -> Result<Self> {
        let mut reader = reply.message()?;
        let body = reader.rest().to_vec();
        Ok(Self { kind: EventKind::named(reader.string()?)?, body })
    }

    /// A SCHEMA_CHANGE event for `table`, or for the keyspace itself if `table` is `None`.
    pub fn schema_change(change: &str, keyspace: &str, table: Option<&str>) -> Self {
        let mut body = Writer::default();
        body.string(EventKind::Schema.name()).string(change);
        match table {
            Some(table) => body.string("TABLE").string(keyspace).string(table),
            None => body.string("KEYSPACE").string(keyspace),
        };
        Self { kind: EventKind::Schema, body: body.finish() }
    }

    /// An event about one node. `kind` must be `Topology` or `Status`.
    pub fn node_change(kind: EventKind, change: &str, node: SocketAddr) -> Self {
        let ip = match node.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let mut body = Writer::default();
        body.string(kind.name()).string(change).raw(&[ip.len() as u8]).raw(&ip).int(node.port().into());
        Self { kind, body: body.finish() }
    }

    /// The change, such as `UP`, and the node's address. `None` for a schema event.
    pub fn changed_node(&self) -> Option<(&str, SocketAddr)> {
        let mut reader = (self.kind != EventKind::Schema).then(|| Reader::new(&self.body))?;
        let (_kind, change, length) = (reader.string().ok()?, reader.string().ok()?, reader.byte().ok()?);
        let octets = reader.take(length.into()).ok()?;
        let ip =
            <[u8; 4]>::try_from(octets).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from));
        Some((change, SocketAddr::new(ip.ok()?, reader.int().ok()?.try_into().ok()?)))
    }

    pub fn is_drop(&self) -> bool {
        self.schema_fields().is_some_and(|[change, ..]| change == Some("DROPPED"))
    }

    /// The keyspace that a schema event is about, and the table if what changed is a table.
    pub fn changed_table(&self) -> Option<(&str, Option<&str>)> {
        let [_change, target, keyspace, name] = self.schema_fields()?;
        Some((keyspace?, name.filter(|_| target == Some("TABLE"))))
    }

    fn schema_fields(&self) -> Option<[Option<&str>; 4]> {
        let mut reader = Reader::new(&self.body);
        let [_kind, fields @ ..] = [(); 5].map(|()| reader.string().ok());
        (self.kind == EventKind::Schema).then_some(fields)
    }

    pub fn to_reply(&self, version: Version) -> Reply<'_> {
        match self.keyspace_of_changed_function() {
            // v3 has no events for functions or aggregates, so a node reports a change of the keyspace.
            Some(keyspace) if version == Version::V3 => {
                Reply::new(Opcode::EVENT, Self::schema_change("UPDATED", keyspace, None).body)
            }
            _ => Reply { flags: 0, opcode: Opcode::EVENT, body: self.body.as_slice().into(), is_unrun: false },
        }
    }

    fn keyspace_of_changed_function(&self) -> Option<&str> {
        let [_change, target, keyspace, _name] = self.schema_fields()?;
        keyspace.filter(|_| matches!(target, Some("FUNCTION" | "AGGREGATE")))
    }
}

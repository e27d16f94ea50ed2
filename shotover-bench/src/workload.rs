//! What is sent, and what must come back.

use test_helpers::scripted::{KEYSPACE, READ, WRITE, item_row};
use test_helpers::wire::{BatchKind, Compression, Envelope, Header, Prepared, Request, Version};
use test_helpers::wire::{consistency, opcode};

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub connections: usize,
    /// Requests on each connection. At a fixed rate, the most that there may be.
    pub in_flight: usize,
    pub version: Version,
    pub compression: Compression,
    /// On both sides of the proxy.
    pub tls: bool,
    /// Whether requests are due at a fixed rate. Otherwise each reply is followed by a new request.
    pub is_paced: bool,
    operation: Operation,
    value_bytes: usize,
}

#[derive(Clone, Copy)]
enum Operation {
    Read,
    /// With the key as a literal, so that routing it takes the lexer.
    UnpreparedRead,
    Write,
    /// This many prepared writes.
    Batch(usize),
}

pub const BASE: Workload = Workload {
    name: "8x32",
    connections: 8,
    in_flight: 32,
    version: Version::V4,
    compression: Compression::None,
    tls: false,
    is_paced: false,
    operation: Operation::Read,
    value_bytes: 100,
};

pub const PACED: Workload = Workload { name: "fixed-rate", in_flight: 512, is_paced: true, ..BASE };

pub const WORKLOADS: [Workload; 13] = [
    BASE,
    Workload { name: "1x256", connections: 1, in_flight: 256, ..BASE },
    Workload { name: "500x1", connections: 500, in_flight: 1, ..BASE },
    Workload { name: "1x1", connections: 1, in_flight: 1, ..BASE },
    Workload { name: "8x4-64KiB", in_flight: 4, value_bytes: 64 << 10, ..BASE },
    Workload { name: "v5", version: Version::V5, ..BASE },
    Workload { name: "lz4", compression: Compression::Lz4, ..BASE },
    Workload { name: "v5-lz4", version: Version::V5, compression: Compression::Lz4, ..BASE },
    Workload { name: "tls", tls: true, ..BASE },
    Workload { name: "unprepared", operation: Operation::UnpreparedRead, ..BASE },
    Workload { name: "write", operation: Operation::Write, ..BASE },
    Workload { name: "batch", operation: Operation::Batch(5), ..BASE },
    PACED,
];

/// A request's key. It is hexadecimal text, so that it serves as a bound value and as a literal.
pub type Tag = [u8; 16];
const TAG_PREFIX: &[u8] = b"beef";
const BLANK_TAG: &str = "beef000000000000";

pub fn tag(number: u64) -> Tag {
    std::array::from_fn(|index| {
        let digit = || b"0123456789abcdef"[(number >> (4 * (15 - index))) as usize & 0xF];
        TAG_PREFIX.get(index).copied().unwrap_or_else(digit)
    })
}

/// A message encoded once, of which only the tag varies.
#[derive(Clone)]
pub struct Template {
    envelope: Envelope,
    /// The reply to a write has no tag.
    tag_offset: Option<usize>,
}

impl Template {
    fn new(envelope: Envelope) -> Template {
        let mut windows = envelope.body.windows(BLANK_TAG.len());
        Template { tag_offset: windows.position(|it| it == BLANK_TAG.as_bytes()), envelope }
    }

    pub fn fill(&mut self, stream: i16, tag: &Tag) -> (Header, &[u8]) {
        if let Some(offset) = self.tag_offset {
            self.envelope.body[offset..][..tag.len()].copy_from_slice(tag);
        }
        (Header { stream, ..self.envelope.header }, &self.envelope.body)
    }

    /// The tag of a message that was made from this template.
    pub fn tag_in<'a>(&self, message: &Envelope<&'a [u8]>) -> Option<&'a Tag> {
        let tag: &Tag = message.body.get(self.tag_offset?..)?.first_chunk()?;
        tag.starts_with(TAG_PREFIX).then_some(tag)
    }
}

impl Workload {
    /// What each connection prepares.
    pub fn statement(&self) -> &'static str {
        match self.operation {
            Operation::Read | Operation::UnpreparedRead => READ,
            Operation::Write | Operation::Batch(_) => WRITE,
        }
    }

    /// With the options that drivers set by default.
    pub fn request(&self, prepared: &Prepared) -> Template {
        let request = match self.operation {
            Operation::Read => prepared.execute().value(BLANK_TAG).skip_metadata().page_size(5000),
            Operation::UnpreparedRead => Request::query(READ.replace('?', &format!("0x{BLANK_TAG}"))).page_size(5000),
            Operation::Write => prepared.execute().value(BLANK_TAG).value(self.value()),
            Operation::Batch(size) => (0..size).fold(Request::batch(BatchKind::Unlogged), |it, _| {
                it.statement(prepared).value(BLANK_TAG).value(self.value())
            }),
        };
        let request = request.consistency(consistency::LOCAL_ONE).timestamp(1 << 50);
        Template::new(request.encode(self.version, 0))
    }

    pub fn reply(&self) -> Template {
        let mut row = item_row(KEYSPACE, BLANK_TAG.as_bytes(), &self.value());
        let body = match self.operation {
            Operation::Read => {
                row.metadata.columns.clear();
                row.encode()
            }
            Operation::UnpreparedRead => row.encode(),
            Operation::Write | Operation::Batch(_) => 1i32.to_be_bytes().to_vec(),
        };
        Template::new(Envelope { header: Header::response(self.version, 0, opcode::RESULT), body })
    }

    /// Words, so that it compresses about as well as text does.
    fn value(&self) -> Vec<u8> {
        let words = ["kettle ", "copper ", "shelf ", "in stock ", "blue ", "1.5 litres ", "sold "];
        let mut random = fastrand::Rng::with_seed(0);
        let words = std::iter::from_fn(|| random.choice(words));
        words.flat_map(str::bytes).take(self.value_bytes).collect()
    }
}

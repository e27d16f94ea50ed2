//! The bodies of the fuzz targets. Each panics if its parser does, or breaks a property.

use std::sync::LazyLock;

use super::fixtures::{self, Always};
use shotover_cql::protocol::compression::Compression;
use shotover_cql::protocol::decoder::{Decoder, Flow, Unreadable};
use shotover_cql::protocol::encoder::Encoder;
use shotover_cql::protocol::envelope::{Framing, Header, Opcode, Version};
use shotover_cql::protocol::event::{Event, Registrations};
use shotover_cql::protocol::handshake::{Greeting, Startup};
use shotover_cql::protocol::presence::ProbeAnswer;
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::request::Layout;
use shotover_cql::protocol::translate;
use shotover_cql::text::{KeyColumn, KeyPlan, KeyType, Outline, PlainWrite, StatementKind};
use shotover_ring::system_tables::{Answer, Facade, SystemTable, polls_schema_version};

const MAX_BODY: usize = 2048;

type Received = Vec<(Header, Result<Vec<u8>, Unreadable>)>;

/// Fuzzes a v3 or v4 byte stream, with or without compression.
pub fn envelopes(data: &[u8]) {
    let [framing, read_size, wire @ ..] = data else { return };
    let compression = [None, Some(Compression::Lz4), Some(Compression::Snappy)][usize::from(framing % 3)];
    check_stream(Framing::after_startup(Version::V4, compression), wire, *read_size);
}

/// Fuzzes a v5 byte stream. A fuzzer cannot guess checksums, so most of the input is wrapped in correct ones.
pub fn segments(data: &[u8]) {
    let [lz4, read_size, rest @ ..] = data else { return };
    let (lz4, mut rest, mut wire) = (lz4 & 1 == 1, rest, Vec::new());
    while let [flags, length, decompressed, tail @ ..] = rest
        && let Some((payload, tail)) = tail.split_at_checked(usize::from(*length))
    {
        let (length, flags) = (u64::from(*length), u64::from(*flags));
        let fields = if lz4 { length | u64::from(*decompressed) << 17 | flags << 34 } else { length | flags << 17 };
        let fields = &fields.to_le_bytes()[..if lz4 { 5 } else { 3 }];
        let crc32 = crc32fast::hash(&[&[0xfa, 0x2d, 0x55, 0xca], payload].concat());
        wire.extend([fields, &crc24(fields).to_le_bytes()[..3], payload, &crc32.to_le_bytes()].concat());
        rest = tail;
    }
    wire.extend(rest);
    check_stream(Framing::Segments { lz4 }, &wire, *read_size);
}

fn crc24(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| if crc & 1 << 23 == 0 { crc << 1 } else { crc << 1 ^ 0x197_4f0b };
    bytes.iter().fold(0x87_5060, |crc, byte| (0..8).fold(crc ^ u32::from(*byte) << 16, shift))
}

/// Neither the size of reads nor pausing changes what is read, and what is read can be written.
fn check_stream(framing: Framing, wire: &[u8], read_size: u8) {
    let (mut whole, is_sound) = decode(framing, wire, usize::MAX, Flow::Continue);
    assert_eq!(decode(framing, wire, usize::from(read_size) + 1, Flow::Continue), (whole.clone(), is_sound));
    // A pause can delay the notice that a segment ends inside an envelope.
    assert!(decode(framing, wire, usize::from(read_size) + 1, Flow::Pause).0.starts_with(&whole));

    whole.retain(|(_, body)| body.is_ok());
    let mut encoder = Encoder::default();
    encoder.set_framing(framing);
    for (header, body) in &whole {
        encoder.push(*header, body.as_deref().unwrap_or_default());
    }
    let mut written = Vec::new();
    while encoder.unsent() > 0 {
        let before = written.len();
        written.extend(encoder.next_bytes());
        encoder.advance(written.len() - before);
    }
    assert_eq!(decode(framing, &written, usize::MAX, Flow::Continue), (whole, true));
}

/// The envelopes before any framing error, and whether there was none.
fn decode(framing: Framing, mut wire: &[u8], read_size: usize, flow: Flow) -> (Received, bool) {
    let (mut decoder, mut received) = (Decoder::new(MAX_BODY), Received::new());
    decoder.set_framing(framing);
    loop {
        let read;
        (read, wire) = wire.split_at(read_size.min(wire.len()));
        let outcome = decoder.feed(read, |header, body| {
            assert!(body.map_or(0, <[u8]>::len) <= MAX_BODY);
            received.push((header, body.map(Vec::from)));
            flow
        });
        if outcome.is_err() || (wire.is_empty() && outcome == Ok(Flow::Continue)) {
            return (received, outcome.is_ok());
        }
    }
}

/// Fuzzes the body of any request.
pub fn request_bodies(data: &[u8]) {
    let [version, flags, opcode, body @ ..] = data else { return };
    let version = Version::ALL[usize::from(version % 3)];
    let _ = (Startup::read(version, body), Registrations::default().with(body));
    let _ = ProbeAnswer::read(&Reply::new(Opcode::SUPPORTED, body.into()));

    let header = Header { flags: *flags, ..Header::request(version, 0, Opcode(opcode % 16)) };
    let mut layout = Layout::default();
    if layout.read(header, body).is_err() {
        return;
    }
    for entry in &layout.entries {
        assert!(entry.is_prepared || str::from_utf8(&body[entry.source.clone()]).is_ok());
        let _ = (entry.value(body, 0, "a"), entry.value(body, 2, ""));
    }
    if let Some(Ok(translated)) = (version == Version::V5).then(|| translate::request_to_v4(header, body)) {
        assert_eq!(Layout::default().read(Header { version: Version::V4, ..header }, &translated), Ok(()));
    }
    // An accepted body is read the same whatever follows it, as it must be inside a shared segment.
    let (mut followed, mut again) = ([body, &[0xff; 8]].concat(), Layout::default());
    assert_eq!(again.read(header, &followed).map(|()| &again), Ok(&layout));
    layout.ask_for_metadata(&mut followed);
    assert!(again.read(header, &followed).is_ok() && again.entries == layout.entries && !again.skips_metadata());
}

/// Fuzzes a node's reply, read in every way that the proxy reads one.
pub fn results(data: &[u8]) {
    let [version, flags, opcode, body @ ..] = data else { return };
    let version = Version::ALL[usize::from(version % 3)];
    let reply = Reply { flags: *flags, opcode: Opcode(opcode % 17), body: body.into(), is_unrun: false };
    let _ = (reply.describe(), reply.as_set_keyspace(), reply.as_prepared(version), reply.rows_shape());
    let _ = Greeting::from_supported(&reply, Version::V4, None).map(|greeting| greeting.supported());
    let _ = translate::reply_to_v5(reply.clone());
    let _ = Event::read(&reply).map(|event| event.to_reply(version).describe());
    if let Ok(table) = reply.to_table() {
        let written = Reply::rows(&table, false);
        assert_eq!(written.rows_shape(), reply.rows_shape());
        assert_eq!(written.to_table(), Ok(table));
    }
}

/// Fuzzes a statement: its outline, its key under every type, and its answer as a system table query.
pub fn cql_text(data: &[u8]) {
    const TYPES: &str =
        "text tinyint smallint int bigint varint float double decimal uuid blob boolean timestamp date time inet";
    static FACADE: LazyLock<Facade> = LazyLock::new(|| fixtures::facade(&fixtures::node_rows(3, 2)));
    let Ok(text) = str::from_utf8(data) else { return };
    let (outline, values) = (Outline::of(text), &Always(&[0, 0, 0, 1]));
    let _ = (outline.keyspace(text), outline.table(text), polls_schema_version(text));
    let _ = outline.first_token(text, values);
    if let Some(writes) = PlainWrite::read_all(text) {
        use StatementKind::{Batch, Delete, Insert, Update};
        assert!(matches!(outline.kind(), Insert | Update | Delete | Batch));
        writes.iter().for_each(|write| _ = write.has_timestamp(values));
    }

    let (mut direct, mut planned) = (Vec::new(), Vec::new());
    for key_type in TYPES.split(' ').map(KeyType::parse) {
        let columns = ["k", "c"].map(|name| KeyColumn { name: name.into(), key_type });
        for columns in [&columns[..1], &columns] {
            let found = outline.partition_key(text, columns, values, &mut direct);
            let plan = KeyPlan::from_outline(&outline, text, columns);
            assert_eq!(plan.and_then(|plan| plan.partition_key(values, &mut planned)), found.then_some(&direct[..]));
        }
    }

    for table in [SystemTable::Local, SystemTable::Peers, SystemTable::PeersV2] {
        match FACADE.select(table, text, values) {
            Answer::Rows(table) => {
                assert!(table.rows.iter().flatten().flatten().all(|cell| *cell != fixtures::NODE_ADDRESS));
                assert!(table.rows.iter().all(|row| row.len() == table.columns.len()));
            }
            Answer::AskNode => assert_eq!(table, SystemTable::Local),
            Answer::Refused(reason) => assert!(!reason.is_empty()),
        }
    }
}

/// Keeps the fuzz targets' properties true as the parsers change, between real runs of the fuzzer.
#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use shotover_cql::test_support::{seeded, token_soup};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_targets_hold(bytes in prop::collection::vec(prop_oneof![3 => Just(0), 1 => 0..16_u8], 0..64), text in token_soup()) {
            for target in [super::envelopes, super::segments, super::request_bodies, super::results] {
                target(&bytes);
            }
            super::request_bodies(&[&[1, 0, 7][..], &bytes].concat());
            super::cql_text(text.as_bytes());
        }
    }
}

//! The steps of the hot path, each alone and on fixed input, for timing and for counting instructions.

use std::hint::black_box;

use super::fixtures::{self, Always, DATA_CENTER, PARTITIONER};
use shotover_cql::protocol::compression::Compression::{Lz4, Snappy};
use shotover_cql::protocol::decoder::{Decoder, Flow};
use shotover_cql::protocol::encoder::Encoder;
use shotover_cql::protocol::envelope::{Framing, Header, Opcode, Version};
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::request::Layout;
use shotover_cql::protocol::wire::Writer;
use shotover_cql::text::{KeyColumn, KeyType, Outline};
use shotover_ring::routing::Ring;
use shotover_ring::system_tables::{Answer, SystemTable};

/// Does the same work each time that it is called, and panics if the result is wrong.
pub type Step = Box<dyn FnMut()>;

/// How many envelopes the codec steps take at once.
const PIPELINED: i16 = 32;

/// Every step, by name.
pub fn all() -> Vec<(String, Step)> {
    let mut steps = Vec::new();
    // A small body is never compressed.
    let (small, large) = (&rows(100), &rows(2000));
    for (name, version, compression, body) in [
        ("v3", Version::V3, None, small),
        ("v4", Version::V4, None, small),
        ("v5", Version::V5, None, small),
        ("v4_lz4", Version::V4, Some(Lz4), large),
        ("v4_snappy", Version::V4, Some(Snappy), large),
        ("v5_lz4", Version::V5, Some(Lz4), large),
    ] {
        let (header, framing) =
            (Header::request(version, 0, Opcode::QUERY), Framing::after_startup(version, compression));
        steps.push((format!("decode/{name}"), decode(header, framing, body)));
        steps.push((format!("encode/{name}"), encode(header, framing, body.clone())));
    }
    let select = "SELECT name, price FROM shop.items WHERE id = 123456 AND variant = 'blue' LIMIT 10";
    let insert = "INSERT INTO shop.items (variant, name, price, id) VALUES (?, ?, ?, ?) USING TTL 86400";
    let long = format!("UPDATE shop.items SET notes = '{}' WHERE id = 1", "word ".repeat(2000));
    let others = [
        ("validate/execute", validate(Opcode::EXECUTE, execute_body())),
        ("validate/batch", validate(Opcode::BATCH, batch_body())),
        ("lex/select", find_key(select.into())),
        ("lex/insert", find_key(insert.into())),
        ("lex/long_string", find_key(long)),
        ("route/token", token()),
        ("route/replicas", replicas()),
        ("system_tables/peers", peers()),
    ];
    steps.extend(others.map(|(name, step)| (name.into(), step)));
    steps
}

/// A body of `length` bytes, made of words so that it compresses about as well as text does.
fn rows(length: usize) -> Vec<u8> {
    let (words, mut random) =
        (["kettle ", "copper ", "in stock ", "blue ", "1.5 litres "], fastrand::Rng::with_seed(0));
    std::iter::from_fn(|| random.choice(words)).flat_map(str::bytes).take(length).collect()
}

fn write_pipeline(encoder: &mut Encoder, header: Header, body: &[u8], mut socket: impl FnMut(&[u8])) {
    (0..PIPELINED).for_each(|stream| encoder.push(Header { stream, ..header }, body));
    while encoder.unsent() > 0 {
        let bytes = encoder.next_bytes();
        socket(bytes);
        let written = bytes.len();
        encoder.advance(written);
    }
}

fn encode(header: Header, framing: Framing, body: Vec<u8>) -> Step {
    let mut encoder = Encoder::default();
    encoder.set_framing(framing);
    Box::new(move || {
        write_pipeline(&mut encoder, header, black_box(&body), |bytes| assert!(!black_box(bytes).is_empty()))
    })
}

fn decode(header: Header, framing: Framing, body: &[u8]) -> Step {
    let (mut encoder, mut decoder, mut wire) = (Encoder::default(), Decoder::new(1 << 20), Vec::new());
    encoder.set_framing(framing);
    decoder.set_framing(framing);
    write_pipeline(&mut encoder, header, body, |bytes| wire.extend(bytes));
    Box::new(move || {
        let mut read = 0;
        let outcome = decoder.feed(black_box(&wire), |header, body| {
            read += i16::from(black_box((header, body)).1.is_ok());
            Flow::Continue
        });
        assert!(outcome.is_ok() && read == PIPELINED);
    })
}

const LOCAL_QUORUM: u16 = 6;

fn write_values(body: &mut Writer) -> &mut Writer {
    body.short(3).bytes(Some(&[1; 16])).bytes(Some(&[2; 8])).bytes(Some(&[3; 100]))
}

fn execute_body() -> Vec<u8> {
    let (values_page_size_and_timestamp, mut body) = (0x25, Writer::default());
    body.short_bytes(&[7; 16]).short(LOCAL_QUORUM).raw(&[values_page_size_and_timestamp]);
    write_values(&mut body).int(5000).raw(&[1; 8]).finish()
}

fn batch_body() -> Vec<u8> {
    let (unlogged, prepared, entries, mut body) = (1, 1, 10, Writer::default());
    body.raw(&[unlogged]).short(entries);
    for _ in 0..entries {
        write_values(body.raw(&[prepared]).short_bytes(&[7; 16]));
    }
    body.short(LOCAL_QUORUM).raw(&[0]).finish()
}

fn validate(opcode: Opcode, body: Vec<u8>) -> Step {
    let (header, mut layout) = (Header::request(Version::V4, 0, opcode), Layout::default());
    Box::new(move || assert!(black_box(&mut layout).read(black_box(header), black_box(&body)).is_ok()))
}

fn find_key(text: String) -> Step {
    let columns = [KeyColumn { name: "id".into(), key_type: KeyType::BigInt }];
    let (mut outline, mut key) = (Outline::default(), Vec::new());
    Box::new(move || {
        outline.read(black_box(&text));
        black_box((outline.keyspace(&text), outline.table(&text)));
        assert!(outline.partition_key(&text, &columns, &Always(&[0; 8]), black_box(&mut key)));
    })
}

fn ring() -> Ring {
    Ring::build(PARTITIONER, &fixtures::node_rows(12, 256), DATA_CENTER, &fixtures::keyspaces(1))
}

fn token() -> Step {
    let ring = ring();
    Box::new(move || assert!(black_box(ring.token(black_box(b"customer-0123456789"))).is_some()))
}

fn replicas() -> Step {
    let ring = ring();
    let tokens: Vec<_> = (0..=u8::MAX).filter_map(|key| ring.token(&[key])).collect();
    let mut turn = 0_u8;
    Box::new(move || {
        turn = turn.wrapping_add(1);
        assert_eq!(ring.replicas(black_box("ks0"), tokens[usize::from(turn)]).len(), 3);
    })
}

fn peers() -> Step {
    let facade = fixtures::facade(&fixtures::node_rows(12, 16));
    Box::new(move || {
        match facade.select(SystemTable::PeersV2, black_box("SELECT * FROM system.peers_v2"), &Always(&[])) {
            Answer::Rows(table) => drop(black_box(Reply::rows(&table, false))),
            other => panic!("{other:?}"),
        }
    })
}

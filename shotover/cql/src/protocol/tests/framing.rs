use cassandra_protocol::compression::Compression as TheirCompression;
use cassandra_protocol::frame::frame_decoder::{
    FrameDecoder, LegacyFrameDecoder, Lz4FrameDecoder, UncompressedFrameDecoder,
};
use cassandra_protocol::frame::frame_encoder::{FrameEncoder, Lz4FrameEncoder, UncompressedFrameEncoder};
use cassandra_protocol::frame::{self, Direction, Envelope, Flags};
use proptest::prelude::*;
use proptest::sample::select;

use super::theirs;
use crate::protocol::compression::Compression;
use crate::protocol::decoder::{Decoder, Flow, Unreadable};
use crate::protocol::encoder::Encoder;
use crate::protocol::envelope::{Framing, FramingError, Header, Opcode, Version};
use crate::protocol::segment::MAX_PAYLOAD;
use crate::test_support::seeded;

const FRAMINGS: [Framing; 5] = [
    Framing::Bare,
    Framing::Compressed(Compression::Lz4),
    Framing::Compressed(Compression::Snappy),
    Framing::Segments { lz4: false },
    Framing::Segments { lz4: true },
];

/// The largest body that fits one segment.
const EDGE: usize = MAX_PAYLOAD - Header::LENGTH;

type Received = Vec<(Header, Result<Vec<u8>, Unreadable>)>;

fn header(framing: Framing, stream: usize) -> Header {
    let version = if matches!(framing, Framing::Segments { .. }) { Version::V5 } else { Version::V4 };
    Header::request(version, stream as i16, Opcode::QUERY)
}

fn body(length: usize, compressible: bool) -> Vec<u8> {
    let mut body = vec![b'x'; length];
    if !compressible {
        fastrand::Rng::with_seed(length as u64).fill(&mut body);
    }
    body
}

fn bodies_at_every_edge() -> Vec<Vec<u8>> {
    let lengths = [0, 1, 511, 512, EDGE - 1, 3, EDGE, EDGE + 1, EDGE + MAX_PAYLOAD, 7, 300_000];
    lengths.into_iter().flat_map(|length| [body(length, true), body(length, false)]).collect()
}

fn all_of(framing: Framing, bodies: &[Vec<u8>]) -> Received {
    bodies.iter().enumerate().map(|(stream, body)| (header(framing, stream), Ok(body.clone()))).collect()
}

/// Between envelopes, a socket takes as many bytes as the next of `writes` says.
fn encode(framing: Framing, bodies: &[Vec<u8>], writes: &[usize]) -> Vec<u8> {
    let (mut encoder, mut wire) = (Encoder::default(), Vec::new());
    encoder.set_framing(framing);
    let mut write = |encoder: &mut Encoder, most: usize| {
        let bytes = encoder.next_bytes();
        let count = bytes.len().min(most);
        wire.extend_from_slice(&bytes[..count]);
        encoder.advance(count);
    };
    for (stream, body) in bodies.iter().enumerate() {
        encoder.push(header(framing, stream), body);
        if let Some(&most @ 1..) = writes.get(stream) {
            write(&mut encoder, most);
        }
    }
    while encoder.unsent() > 0 {
        write(&mut encoder, usize::MAX);
    }
    assert_eq!(encoder.written(), wire.len() as u64);
    wire
}

fn decode(
    framing: Framing,
    max_body: usize,
    mut wire: &[u8],
    reads: &[usize],
    flow: Flow,
) -> Result<Received, FramingError> {
    let (mut decoder, mut received) = (Decoder::new(max_body), Received::new());
    decoder.set_framing(framing);
    for most in reads.iter().cycle() {
        let read = wire.split_off(..wire.len().min(*most)).unwrap();
        let outcome = decoder.feed(read, |header, body| {
            received.push((header, body.map(Vec::from)));
            flow
        })?;
        if wire.is_empty() && outcome == Flow::Continue {
            break;
        }
    }
    Ok(received)
}

fn decode_whole(framing: Framing, max_body: usize, wire: &[u8]) -> Result<Received, FramingError> {
    decode(framing, max_body, wire, &[usize::MAX], Flow::Continue)
}

fn their_compression(framing: Framing) -> TheirCompression {
    match framing {
        Framing::Compressed(Compression::Lz4) => TheirCompression::Lz4,
        Framing::Compressed(Compression::Snappy) => TheirCompression::Snappy,
        _ => TheirCompression::None,
    }
}

fn their_envelopes(framing: Framing, bodies: &[Vec<u8>]) -> Vec<Envelope> {
    let version = theirs(header(framing, 0).version);
    let envelope = |(body, stream): (&Vec<u8>, i16)| {
        Envelope::new(
            version,
            Direction::Request,
            Flags::empty(),
            frame::Opcode::Query,
            stream,
            body.clone(),
            None,
            vec![],
        )
    };
    bodies.iter().zip(0..).map(envelope).collect()
}

#[test]
fn they_read_what_we_write() {
    let bodies = bodies_at_every_edge();
    for framing in FRAMINGS {
        let mut decoder: Box<dyn FrameDecoder> = match framing {
            Framing::Segments { lz4: true } => Box::new(Lz4FrameDecoder::default()),
            Framing::Segments { lz4: false } => Box::new(UncompressedFrameDecoder::default()),
            _ => Box::new(LegacyFrameDecoder::default()),
        };
        let mut read = decoder.consume(&mut encode(framing, &bodies, &[]), their_compression(framing)).unwrap();
        read.iter_mut().for_each(|envelope| envelope.flags.remove(Flags::COMPRESSION));
        assert_eq!(read, their_envelopes(framing, &bodies), "{framing:?}");
    }
}

#[test]
fn we_read_what_they_write() {
    // `cassandra-protocol` writes a corrupt segment when LZ4 makes a full one larger.
    let bodies = [body(0, true), body(40, false), body(600, false), body(EDGE, true), body(300_000, true)];
    for framing in FRAMINGS {
        let mut wire = Vec::new();
        for envelope in their_envelopes(framing, &bodies) {
            let bytes = envelope.encode_with(their_compression(framing)).unwrap();
            match framing {
                Framing::Segments { lz4: true } => in_segments(Lz4FrameEncoder::default(), &bytes, &mut wire),
                Framing::Segments { lz4: false } => in_segments(UncompressedFrameEncoder::default(), &bytes, &mut wire),
                _ => wire.extend(bytes),
            }
        }
        assert!(decode_whole(framing, usize::MAX, &wire) == Ok(all_of(framing, &bodies)), "{framing:?}");
    }
}

fn in_segments(mut encoder: impl FrameEncoder, envelope: &[u8], wire: &mut Vec<u8>) {
    for slice in envelope.chunks(MAX_PAYLOAD) {
        encoder.reset();
        if slice.len() == envelope.len() {
            encoder.add_envelope(slice.to_vec());
            wire.extend(encoder.finalize_self_contained());
        } else {
            wire.extend(encoder.finalize_non_self_contained(slice).1);
        }
    }
}

#[test]
fn a_large_body_is_refused_from_its_header_and_the_next_is_read() {
    let bodies = [body(200_000, true), body(1001, false), body(1000, false)];
    for framing in FRAMINGS {
        let received = decode(framing, 1000, &encode(framing, &bodies, &[]), &[700], Flow::Continue).unwrap();
        assert!(
            matches!(&received[..], [(_, Err(Unreadable::TooLarge(_))), (_, Err(_)), (_, Ok(last))] if *last == bodies[2])
        );
    }
    let header = header(Framing::Bare, 0);
    let expected = vec![(header, Err(Unreadable::TooLarge(1 << 30)))];
    assert_eq!(decode_whole(Framing::Bare, 1000, &header.to_bytes(1 << 30)), Ok(expected));
}

#[test]
fn a_body_that_would_decompress_past_the_limit_is_refused() {
    for framing in [Framing::Compressed(Compression::Lz4), Framing::Compressed(Compression::Snappy)] {
        let received = decode_whole(framing, 1000, &encode(framing, &[body(5000, true)], &[]));
        assert_eq!(received, Ok(vec![(header(framing, 0), Err(Unreadable::TooLarge(5000)))]));
    }
}

#[test]
fn every_flipped_bit_of_a_segment_is_noticed() {
    for framing in [Framing::Segments { lz4: false }, Framing::Segments { lz4: true }] {
        let wire = encode(framing, &[body(20, false)], &[]);
        for bit in 0..wire.len() * 8 {
            let mut corrupt = wire.clone();
            corrupt[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(decode_whole(framing, 1000, &corrupt), Err(FramingError::Segment(_))), "bit {bit}");
        }
    }
}

#[test]
fn a_self_contained_segment_must_hold_whole_envelopes() {
    let framing = Framing::Segments { lz4: false };
    let mut wire = Vec::new();
    in_segments(UncompressedFrameEncoder::default(), &header(framing, 0).to_bytes(1), &mut wire);
    assert!(matches!(decode_whole(framing, 1000, &wire), Err(FramingError::Segment(_))));
}

#[test]
fn a_bad_header_is_judged_as_soon_as_it_can_be() {
    assert_eq!(Header::read(&[0x42, 0, 0, 7]), Err(FramingError::Version { number: 0x42, stream: 7 }));
    assert_eq!(Header::read(&[4, 0, 0, 7, 7, 0xff, 0, 0, 0]), Err(FramingError::NegativeLength { stream: 7 }));
    assert_eq!(Header::read(&[4, 0, 0, 7, 7, 0, 0, 0]), Ok(None));
}

#[test]
fn segments_may_arrive_in_the_same_read_as_startup() {
    let (framing, bodies) = (Framing::Segments { lz4: true }, [body(30, false)]);
    let wire =
        [&Header::request(Version::V5, 0, Opcode::STARTUP).to_bytes(0)[..], &encode(framing, &bodies, &[])].concat();
    for cut in Header::LENGTH..=wire.len() {
        let (mut decoder, mut received) = (Decoder::new(1000), Received::new());
        assert_eq!(decoder.feed(&wire[..cut], |_, _| Flow::Pause), Ok(Flow::Pause));
        decoder.set_framing(framing);
        let outcome = decoder.feed(&wire[cut..], |header, body| {
            received.push((header, body.map(Vec::from)));
            Flow::Continue
        });
        assert_eq!((outcome, received, decoder.held()), (Ok(Flow::Continue), all_of(framing, &bodies), 0));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..seeded() })]

    #[test]
    fn no_split_of_writes_or_reads_and_no_pause_changes_the_envelopes(
        framing in select(&FRAMINGS[..]),
        sizes in prop::collection::vec((prop_oneof![8 => 0..700_usize, 1 => EDGE - 20..EDGE + 20], any::<bool>()), 0..8),
        writes in prop::collection::vec(prop_oneof![0..2_usize, 0..2000_usize], 0..8),
        reads in prop::collection::vec(prop_oneof![1..12_usize, 1..2000_usize, Just(usize::MAX)], 1..6),
        flow in select(&[Flow::Continue, Flow::Pause][..]),
    ) {
        let bodies: Vec<_> = sizes.iter().map(|(length, compressible)| body(*length, *compressible)).collect();
        let received = decode(framing, usize::MAX, &encode(framing, &bodies, &writes), &reads, flow);
        prop_assert!(received == Ok(all_of(framing, &bodies)));
    }
}

#[test]
fn a_body_that_is_moved_in_and_collected_arrives_whole() {
    let (large, small) = (body(700_000, false), body(9, true));
    for framing in [Framing::Bare, Framing::Segments { lz4: false }, Framing::Segments { lz4: true }] {
        let (mut encoder, mut decoder, mut received) = (Encoder::default(), Decoder::new(1 << 20), Vec::new());
        encoder.set_framing(framing);
        decoder.set_framing(framing);
        let bodies = [small.clone(), large.clone(), large.clone(), small.clone()];
        bodies.iter().enumerate().for_each(|(stream, body)| encoder.push_owned(header(framing, stream), body.clone()));
        let (copy, mut wire, mut collected) = (encoder.copy_unsent(), Vec::new(), 0);
        while encoder.unsent() > 0 {
            let mut input = encoder.next_bytes();
            input = &input[..input.len().min(50_000)];
            let count = input.len();
            wire.extend_from_slice(input);
            while decoder.feed(std::mem::take(&mut input), |header, body| {
                received.push((header, body.map(Vec::from)));
                Flow::Continue
            }) == Ok(Flow::Pause)
            {
                received.extend(decoder.take_collected().map(|(header, body)| (header, Ok(body))));
                collected += 1;
            }
            if decoder.partial().is_some_and(|(_, length)| length == large.len()) {
                decoder.collect();
            }
            encoder.advance(count);
        }
        assert!(received == all_of(framing, &bodies) && wire == copy, "{framing:?}");
        assert_eq!((collected, encoder.capacity()), (2, 0));
    }
}

//! Mistakes in the handshake, the header and the wrapping around bodies.

use crate::rig::{Rig, fresh_key, is_error, is_row_of, one_node, read, served};
use anyhow::{Context, Result};
use test_helpers::scripted::Gate;
use test_helpers::wire::{Client, Compression, Header, Request, Version, code, flag, opcode, segment};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The words are Cassandra's: drivers look for them before they try a lower version.
#[tokio::test]
async fn other_versions_are_refused_in_the_words_that_drivers_look_for() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let _discovered = rig.client().await?;
    for version_byte in [0x42, 0x41, 6, 7] {
        for request in [Request::options(), Request::startup(&[])] {
            let mut client = rig.connector().open().await?;
            let mut envelope = request.encode(Version::V4, 3);
            envelope.header.version_byte = version_byte;
            client.send_bytes(&envelope.to_bytes()).await?;

            let replies = client.until_closed().await?;
            let words = format!(
                "Invalid or unsupported protocol version ({version_byte}); supported versions are (3/v3, 4/v4, 5/v5)"
            );
            is_error(&replies[0], code::PROTOCOL_ERROR, &words)?;
            assert_eq!(replies[0].envelope.header, Header::response(Version::V5, 3, opcode::ERROR));
        }
    }
    Ok(())
}

#[tokio::test]
async fn v1_and_v2_are_refused_under_their_own_shorter_header() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in [1, 2] {
        let mut socket = TcpStream::connect(rig.proxy.address()).await?;
        socket.write_all(&[version, 0, 3, opcode::OPTIONS, 0, 0, 0, 0]).await?;
        let mut reply = Vec::new();
        tokio::time::timeout(test_helpers::wait::TIMEOUT, socket.read_to_end(&mut reply)).await??;

        assert_eq!(reply[..4], [0x80 | version, 0, 3, opcode::ERROR]);
        assert_eq!(reply[4..8], (reply.len() as u32 - 8).to_be_bytes());
        assert!(String::from_utf8_lossy(&reply).contains("Invalid or unsupported protocol version"));
    }
    Ok(())
}

#[tokio::test]
async fn a_handshake_out_of_order_is_refused_and_can_be_done_properly() -> Result<()> {
    let rig = Rig::start(one_node().role("ann", "secret")).await;
    for version in Version::ALL {
        let mut client = rig.connector().version(version).open().await?;
        let too_early = [read("early"), "SELECT * FROM system.local".into(), Request::register(&["SCHEMA_CHANGE"])];
        let bad_startups = [Request::startup(&[("COMPRESSION", "zip")]), Request::raw(opcode::STARTUP, [0, 0])];
        for request in too_early.iter().chain(&bad_startups) {
            is_error(&client.call(request.clone()).await?, code::PROTOCOL_ERROR, "")?;
        }
        client.startup(Compression::None).await?.authenticator()?;
        for request in too_early {
            is_error(&client.call(request).await?, code::PROTOCOL_ERROR, "")?;
        }
        is_error(&client.call(Request::login("ann", "wrong")).await?, code::BAD_CREDENTIALS, "")?;
        client.call(Request::login("ann", "secret")).await?.ok()?;
        served(&mut client).await?;
    }
    assert!(rig.cluster.nodes_that_received("early").is_empty());
    Ok(())
}

#[tokio::test]
async fn snappy_is_refused_on_v5() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let mut client = rig.connector().version(Version::V5).open().await?;
    is_error(&client.startup(Compression::Snappy).await?, code::PROTOCOL_ERROR, "Snappy")
}

#[tokio::test]
async fn a_body_that_does_not_decompress_is_refused_and_its_connection_lives() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let good = read("key").encode(Version::V4, 9);
    for compression in [Compression::Lz4, Compression::Snappy] {
        let mut client = rig.connector().compression(compression).connect().await?;
        let whole = compression.compress(&good.body);
        for length in 1..whole.len() {
            let header = Header { flags: flag::COMPRESSED, ..good.header };
            client.encoder().push_declaring(header, length as i32, &whole[..length]);
            client.flush().await?;
            is_error(&client.receive().await?, code::PROTOCOL_ERROR, "")?;
        }
        // A compressed connection may carry an uncompressed request.
        client.send_bytes(&good.to_bytes()).await?;
        is_row_of(&client.receive().await?, "key")?;
    }
    Ok(())
}

/// Sends `bytes` while a neighbour's request is in flight on the connection that they share.
/// Returns the offender, who has been sent a protocol error.
async fn offend(rig: &Rig, version: Version, compression: Compression, bytes: &[u8]) -> Result<Client> {
    let mut offender = rig.connector().version(version).compression(compression).connect().await?;
    let (mut neighbour, gate, key) = (rig.client_of(version).await?, Gate::default(), fresh_key());
    rig.cluster.inject(gate.hold().on_key(&key));
    neighbour.send(read(&key)).await?;
    rig.wait_until_received(&key, 1).await;

    offender.send_bytes(bytes).await?;
    is_error(&offender.receive().await?, code::PROTOCOL_ERROR, "")?;
    gate.open();
    is_row_of(&neighbour.receive().await?, &key)?;
    assert_eq!(rig.cluster.nodes_that_received(&key), [0]);
    assert!(rig.cluster.nodes_that_received("offence").is_empty());
    Ok(offender)
}

fn segment_of(payload: &[u8], self_contained: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    segment::write(&mut bytes, payload, self_contained, false);
    bytes
}

#[tokio::test]
async fn a_bad_header_harms_only_its_sender() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in Version::ALL {
        let good = read("offence").encode(version, 9);
        let (length, another) = (good.body.len() as i32, if version == Version::V4 { 3 } else { 4 });
        for (name, header, length) in [
            ("the response bit", Header::response(version, 9, opcode::QUERY), length),
            ("an unknown version", Header { version_byte: 0x42, ..good.header }, length),
            ("a change of version", Header { version_byte: another, ..good.header }, length),
            ("a negative stream", Header { stream: -2, ..good.header }, length),
            ("a negative length", good.header, -1),
        ] {
            let bytes = [&header.to_bytes(length)[..], &good.body].concat();
            let bytes = if version == Version::V5 { segment_of(&bytes, true) } else { bytes };
            offend(&rig, version, Compression::None, &bytes).await.with_context(|| format!("{name} on {version:?}"))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_segment_closes_only_its_own_connection() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let good = read("offence").encode(Version::V5, 9).to_bytes();
    let flipped = |at: usize| {
        let mut bytes = segment_of(&good, true);
        bytes[at] ^= 1;
        bytes
    };
    let inflating_to = |claimed| {
        let mut bytes = Vec::new();
        segment::write_parts(&mut bytes, &Compression::Lz4.compress(&good)[4..], Some(claimed), true);
        bytes
    };
    let interrupted = [segment_of(&good[..20], false), segment_of(&good, true)].concat();
    for (name, compression, bytes) in [
        ("a corrupt header", Compression::None, flipped(0)),
        ("a corrupt payload", Compression::None, flipped(30)),
        ("no segment at all", Compression::None, good.clone()),
        ("part of an envelope as self-contained", Compression::None, segment_of(&good[..20], true)),
        ("an interrupted envelope", Compression::None, interrupted),
        ("more than it claims", Compression::Lz4, inflating_to(good.len() - 1)),
        ("less than it claims", Compression::Lz4, inflating_to(good.len() + 1)),
    ] {
        let mut offender = offend(&rig, Version::V5, compression, &bytes).await.context(name)?;
        assert_eq!(offender.until_closed().await.context(name)?, []);
    }
    Ok(())
}

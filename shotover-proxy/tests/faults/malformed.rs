//! Requests that would harm a shared connection if they were forwarded. Each is refused, reaches no
//! node, and leaves its own connection open.

use crate::rig::{Rig, is_row_of, one_node, read, served};
use anyhow::{Context, Result, ensure};
use test_helpers::scripted::{READ, WRITE};
use test_helpers::wire::{BatchKind, Client, Envelope, Header, Prepared, Put, Request, Version};
use test_helpers::wire::{code, consistency, flag, opcode};

/// Replaces the only occurrence of `from`.
fn patched(mut envelope: Envelope, from: &[u8], to: &[u8]) -> Envelope {
    let places = (0..envelope.body.len()).filter(|&at| envelope.body[at..].starts_with(from));
    let &[at] = &places.collect::<Vec<_>>()[..] else { panic!("{from:?} must occur once in {envelope:?}") };
    envelope.body.splice(at..at + from.len(), to.iter().copied());
    envelope
}

/// Requests with every optional field that the version has.
fn well_formed(version: Version, prepared: &Prepared) -> Vec<Request> {
    let with_options = |request: Request| {
        let mut request = request.serial_consistency(consistency::SERIAL).timestamp(1);
        if version >= Version::V4 {
            request = request.custom_payload("name", "payload");
        }
        if version == Version::V5 { request.keyspace("shop").now_in_seconds(1) } else { request }
    };
    let batch = Request::batch(BatchKind::Logged).statement(WRITE).values(["k", "v"]);
    let requests = [
        Request::query(READ).named("key", "k").page_size(10).paging_state(vec![1, 2, 3]),
        Request::prepare(READ),
        prepared.execute().values(["k", "v"]),
        batch.statement(prepared).values(["k", "v"]),
    ];
    requests.into_iter().map(with_options).collect()
}

fn mistakes(version: Version, prepared: &Prepared) -> Vec<(&'static str, Envelope)> {
    let encode = |request: Request| request.encode(version, 0);
    let query = || Request::query(READ).value("KEY");
    let execute = || prepared.execute().value("KEY").value("v");
    let batch = || Request::batch(BatchKind::Counter).statement(prepared).value("KEY").value("v");
    let value_length = |request, length: i32| patched(encode(request), b"\0\0\0\x03KEY", &length.to_be_bytes());
    let with_header = |edit: fn(&mut Header)| {
        let mut envelope = encode(query());
        edit(&mut envelope.header);
        envelope
    };

    let mut mistakes = vec![
        ("a value of 1 GiB in QUERY", value_length(query(), 1 << 30)),
        ("a value of 1 GiB in EXECUTE", value_length(execute(), 1 << 30)),
        ("a value of 1 GiB in BATCH", value_length(batch(), 1 << 30)),
        ("text of 2 GiB", encode(Request::raw(opcode::QUERY, i32::MAX.to_be_bytes()))),
        ("text of negative length", encode(Request::raw(opcode::PREPARE, [0xFF; 8]))),
        ("an unknown consistency", encode(query().consistency(0x77))),
        ("an unknown consistency in BATCH", encode(batch().consistency(0x77))),
        ("an unknown serial consistency", encode(execute().serial_consistency(0x77))),
        ("an empty paging state", encode(query().page_size(1).paging_state(vec![]))),
        ("the least timestamp", encode(execute().timestamp(i64::MIN))),
        ("bad UTF-8 in QUERY", patched(encode(query()), b"items", b"it\xFFms")),
        ("bad UTF-8 in PREPARE", patched(encode(Request::prepare(READ)), b"items", b"it\xFFms")),
        ("bad UTF-8 in BATCH", patched(encode(batch().statement(WRITE)), b"items", b"it\xFFms")),
        ("bad UTF-8 in a name", patched(encode(Request::query(READ).named("NAME", "k")), b"NAME", b"NA\xC0E")),
        ("bad UTF-8 in a keyspace", patched(encode(query().keyspace("NAME")), b"NAME", b"NA\xC0E")),
        ("bad UTF-8 in a payload", patched(encode(query().custom_payload("NAME", "v")), b"NAME", b"NA\xC0E")),
        ("an unknown batch type", patched(encode(batch()), b"\x02\0\x01\x01", b"\x09\0\x01\x01")),
        ("an unknown batch entry", patched(encode(batch()), b"\x02\0\x01\x01", b"\x02\0\x01\x09")),
        ("an unknown event type", encode(Request::register(&["WEATHER_CHANGE"]))),
        ("a payload flag with no payload", with_header(|header| header.flags |= flag::CUSTOM_PAYLOAD)),
        ("an unknown opcode", with_header(|header| header.opcode = 0x77)),
        ("the opcode of a response", with_header(|header| header.opcode = opcode::RESULT)),
        ("a second STARTUP", encode(Request::startup(&[]))),
        ("a login after the handshake", encode(Request::login("ann", "secret"))),
    ];
    match version {
        Version::V3 => mistakes.push(("a payload in v3", encode(query().custom_payload("name", "v")))),
        _ => mistakes.push(("a value length below -2", value_length(query(), -3))),
    }
    mistakes
}

/// Sends the mistake twice, then a good request, all in one write and in v5 one segment.
async fn is_refused(client: &mut Client, mistake: &Envelope) -> Result<()> {
    for stream in [30_001, 30_002] {
        client.queue_envelope(&Envelope { header: Header { stream, ..mistake.header }, body: mistake.body.clone() });
    }
    let behind = client.send(read("behind")).await?;
    let mut replies = [client.receive().await?, client.receive().await?, client.receive().await?];
    replies.sort_by_key(|reply| reply.stream());
    ensure!(replies.each_ref().map(|reply| reply.stream()) == [behind, 30_001, 30_002], "{replies:?}");
    ensure!(replies[1..].iter().all(|reply| reply.error_code() == Some(code::PROTOCOL_ERROR)), "{replies:?}");
    is_row_of(&replies[0], "behind")
}

/// Checks that the node got only the good requests, all on one connection.
fn only_good_requests_arrived(rig: &Rig, version: Version, expected: usize) {
    let arrived = rig.cluster.received(|it| it.version == version && (it.touches_items() || it.is_prepare()));
    assert!(arrived.iter().all(|it| it.has_key("behind") && it.connection == arrived[0].connection), "{arrived:?}");
    assert_eq!(arrived.len(), expected);
}

#[tokio::test]
async fn every_known_mistake_is_refused() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in Version::ALL {
        let mut client = rig.client_of(version).await?;
        let mistakes = mistakes(version, &client.prepare(WRITE).await?);
        rig.cluster.take_received();
        for (name, mistake) in &mistakes {
            is_refused(&mut client, mistake).await.with_context(|| format!("{name} on {version:?}"))?;
        }
        only_good_requests_arrived(&rig, version, mistakes.len());
    }
    Ok(())
}

#[tokio::test]
async fn a_body_cut_short_at_any_byte_is_refused() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in Version::ALL {
        let mut client = rig.client_of(version).await?;
        for request in well_formed(version, &client.prepare(WRITE).await?) {
            client.call(request.clone()).await?.ok().with_context(|| format!("{request:?}"))?;
            rig.cluster.take_received();
            let whole = request.encode(version, 0);
            for length in 0..whole.body.len() {
                let cut = Envelope { header: whole.header, body: whole.body[..length].to_vec() };
                is_refused(&mut client, &cut).await.with_context(|| format!("{length} bytes of {request:?}"))?;
            }
            only_good_requests_arrived(&rig, version, whole.body.len());
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_a_node_ignores_is_let_through() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in Version::ALL {
        let mut client = rig.client_of(version).await?;
        let good = read("KEY").encode(version, 0);
        let mut trailing_bytes = good.clone();
        trailing_bytes.body.raw(b"trailing");
        let mut oddities = vec![
            trailing_bytes,
            Envelope { header: Header { flags: 0x60, ..good.header }, ..good.clone() },
            read("KEY").page_size(-1).encode(version, 0),
        ];
        match version {
            Version::V3 => {
                oddities.push(patched(read("KEY").value("").encode(version, 0), b"KEY\0\0\0\0", b"KEY\xFF\xFF\xFF\xF0"))
            }
            Version::V4 => {}
            Version::V5 => oddities.push(patched(good, b"?\0\x01\0\0", b"?\0\x01\x40\0")),
        }
        for oddity in oddities {
            client.queue_envelope(&oddity);
            client.flush().await?;
            is_row_of(&client.receive().await?, "KEY").with_context(|| format!("{oddity:?}"))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn no_corruption_of_a_request_gets_past_the_proxy_undecodable() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let mut random = fastrand::Rng::with_seed(1);
    for version in Version::ALL {
        let mut client = rig.client_of(version).await?;
        for request in well_formed(version, &client.prepare(WRITE).await?) {
            for _ in 0..300 {
                let mut envelope = request.encode(version, 5);
                let at = random.usize(..envelope.body.len());
                envelope.body[at] = random.choice([0, 1, 0x7F, 0xFF, random.clone().u8(..)]).unwrap();
                client.queue_envelope(&envelope);
                client.flush().await?;
                assert_eq!(client.receive().await?.stream(), 5);
            }
        }
        served(&mut client).await?;
    }
    Ok(())
}

//! A malformed request gets an error, reaches no node and hurts no other client.

use crate::support::*;
use anyhow::Result;
use test_helpers::wire::{BatchKind, Client, Envelope, Header, Prepared, Request, Version, code, opcode};

/// In every malformed request, so that the relays would show it.
const TELLTALE: &str = "malformed";

const INSERT: &str = "INSERT INTO rf5.kv (k, v) VALUES (?, ?)";

/// Requests whose envelope is sound and whose body is not.
fn bad_bodies(version: Version, insert: &Prepared) -> Vec<(String, Envelope)> {
    let query = Request::query(INSERT).value(1).value(TELLTALE);
    let execute = insert.execute().value(1).value(TELLTALE);
    let batch = Request::batch(BatchKind::Unlogged).statement(insert).value(1).value(TELLTALE);
    let mut cases = Vec::new();
    let mut add = |name: &str, request: &Request, damage: &dyn Fn(&mut Vec<u8>)| {
        let mut envelope = request.encode(version, 100);
        damage(&mut envelope.body);
        cases.push((format!("{version:?} opcode {:#x}: {name}", envelope.header.opcode), envelope));
    };
    let set_value_length = |length: i32| {
        move |body: &mut Vec<u8>| {
            let at = body.windows(TELLTALE.len()).position(|window| window == TELLTALE.as_bytes()).unwrap();
            body[at - 4..at].copy_from_slice(&length.to_be_bytes());
        }
    };
    for request in [&query, &execute, &batch] {
        let with_options = request.clone().timestamp(1);
        for length in 0..with_options.encode(version, 0).body.len() {
            add(&format!("cut to {length} bytes"), &with_options, &|body| body.truncate(length));
        }
        add("a value longer than the body", request, &set_value_length(1 << 30));
        add("an unknown consistency", &request.clone().consistency(0x77), &|_| {});
        add("an unknown serial consistency", &request.clone().serial_consistency(0x77), &|_| {});
        add("the lowest timestamp", &request.clone().timestamp(i64::MIN), &|_| {});
        if version > Version::V3 {
            add("a value of length -3", request, &set_value_length(-3));
        }
    }
    add("text that is not UTF-8", &query, &|body| body[4] = 0xFF);
    add("text that is not UTF-8", &Request::prepare(TELLTALE.repeat(2)), &|body| body[4] = 0xFF);
    add("an unknown batch type", &batch, &|body| body[0] = 9);
    add("an unknown kind of entry", &batch, &|body| body[3] = 9);
    add("an unknown event", &Request::register(&[TELLTALE]), &|_| {});
    cases
}

#[tokio::test]
async fn a_bad_body_is_refused_and_leaves_its_connection_open() -> Result<()> {
    let cluster = exclusive().await;
    let proxy = proxy_in(&cluster, "rack3").start().await;
    let load = Load::start(&[proxy.address()]).await?;
    for version in Version::ALL {
        let mut client = Client::to(proxy.address()).version(version).connect().await?;
        let insert = client.prepare(INSERT).await?;
        let tap = cluster.tap();
        for (case, envelope) in bad_bodies(version, &insert) {
            // In one write, where a node would read on into the next request.
            client.queue_envelope(&envelope);
            client.queue_envelope(&Request::query("SELECT v FROM rf1.kv WHERE k = 5").encode(version, 101));
            client.flush().await?;
            let mut replies = [client.receive().await?, client.receive().await?];
            replies.sort_by_key(|reply| reply.stream());
            assert_eq!((replies[0].stream(), replies[0].error_code()), (100, Some(code::PROTOCOL_ERROR)), "{case}");
            assert_eq!(replies[1].rows()?.column::<String>("v")?, ["5"], "{case}");
        }
        for received in tap.take() {
            assert!(received.request().is_ok() && !received.contains(TELLTALE.as_bytes()), "a node got {received:?}");
        }
    }
    load.finish(&cluster).await?.assert_nothing_failed();
    Ok(())
}

#[tokio::test]
async fn a_bad_header_is_refused_and_hurts_no_other_client() -> Result<()> {
    let cluster = exclusive().await;
    let proxy = proxy_in(&cluster, "rack3").start().await;
    let load = Load::start(&[proxy.address()]).await?;
    let tap = cluster.tap();
    for version in Version::ALL {
        let Envelope { header, body } = Request::query(INSERT).value(1).value(TELLTALE).encode(version, 1);
        let length = body.len() as i32;
        let changed = |change: fn(&mut Header)| {
            let mut header = header;
            change(&mut header);
            header
        };
        let cases = [
            ("an unknown opcode", changed(|it| it.opcode = 0x7F), length),
            ("a response's opcode", changed(|it| it.opcode = opcode::RESULT), length),
            ("a second login", changed(|it| it.opcode = opcode::AUTH_RESPONSE), length),
            ("the response bit", changed(|it| it.version_byte |= 0x80), length),
            ("an unknown version", changed(|it| it.version_byte = 0x42), length),
            ("a negative stream", changed(|it| it.stream = -2), length),
            ("a negative length", header, -1),
            ("an enormous length", header, i32::MAX),
        ];
        for (case, header, length) in cases {
            let mut client = Client::to(proxy.address()).version(version).connect().await?;
            client.encoder().push_declaring(header, length, &body);
            client.flush().await?;
            let reply = client.receive_or_closed().await?;
            assert!(reply.as_ref().is_some_and(|reply| reply.error_code().is_some()), "{version:?} {case}: {reply:?}");
        }
    }
    assert_eq!(tap.nodes_that_received(TELLTALE), [0; 0]);
    load.finish(&cluster).await?.assert_nothing_failed();
    Ok(())
}

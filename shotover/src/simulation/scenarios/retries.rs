//! Which requests are sent again, and what becomes of replies that nobody waits for.

use crate::simulation::{Rig, simulate};
use anyhow::Context;
use serde_json::json;
use test_helpers::rig::{is_error, is_row_of, one_node, read, served, three_racks, write};
use test_helpers::scripted::{Fault, Gate, KEYSPACE, READ, WRITE, item_row};
use test_helpers::wire::{BatchKind, Envelope, Header, Request, ServerError, Version, code, opcode};

#[test]
fn a_read_on_a_lost_connection_goes_to_another_replica() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        for version in Version::ALL {
            let mut client = rig.client_of(version).await?;
            let prepared = client.prepare(READ).await?;
            for (form, request) in [("text", Request::query(READ)), ("prepared", prepared.execute())] {
                let key = format!("{form} on {version:?}");
                rig.wait_until_routed_to(0, &mut client).await;
                rig.cluster.inject(Fault::HangUp.on_key(&key).times(1));

                is_row_of(&client.call(request.value(key.as_str())).await?, &key)?;
                assert!(matches!(rig.cluster.nodes_that_ran(&key)[..], [0, 1 | 2]), "{key}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_write_on_a_lost_connection_is_never_sent_again() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        for version in Version::ALL {
            let mut client = rig.client_of(version).await?;
            let prepared = client.prepare(WRITE).await?;
            let conditional = format!("{WRITE} IF NOT EXISTS");
            let batch = |kind| Request::batch(kind).statement(&prepared);
            // v5 adds a count of contentions.
            let cas = if version == Version::V5 { "CAS\0\0" } else { "CAS" };
            for (form, request, write_type) in [
                ("text", Request::query(WRITE), "SIMPLE"),
                ("prepared", prepared.execute(), "SIMPLE"),
                ("conditional", Request::query(&conditional), cas),
                ("conditional batch", Request::batch(BatchKind::Logged).statement(&*conditional), cas),
                ("counter", Request::query("UPDATE shop.items SET n = n + 1 WHERE key = ?"), "COUNTER"),
                ("counter batch", batch(BatchKind::Counter), "COUNTER"),
                // Never BATCH_LOG, after which drivers resend.
                ("logged batch", batch(BatchKind::Logged), "BATCH"),
                ("unlogged batch", batch(BatchKind::Unlogged), "UNLOGGED_BATCH"),
            ] {
                let key = format!("{form} on {version:?}");
                rig.cluster.inject(Fault::HangUp.on_key(&key));

                let error = client.call(request.value(key.as_str()).value("value")).await?.error()?;
                assert_eq!(error.code, code::WRITE_TIMEOUT, "{key}: {error}");
                assert_eq!(String::from_utf8_lossy(&error.details[12..]), write_type, "{key}");
                served(&mut client).await?;
                assert_eq!(rig.cluster.nodes_that_ran(&key).len(), 1, "{key}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_read_that_breaks_every_connection_is_given_up() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut client = rig.client().await?;
        rig.cluster.inject(Fault::HangUp.on_key("poison"));

        client.call(read("poison")).await?.error()?;
        assert!(rig.cluster.nodes_that_received("poison").len() <= 3);
        served(&mut client).await.map(drop)
    });
}

#[test]
fn a_write_that_was_never_written_moves_on() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let _discovered = rig.client().await?;
        // The proxy has no v5 connection yet, and finds out only now that it cannot open one.
        rig.cluster.inject(Fault::HangUp.when(|it| it.version == Version::V5).on_node(0));

        let mut client = rig.connector().version(Version::V5).connect().await?;
        client.call(write("unsent")).await?.void()?;
        assert!(matches!(rig.cluster.nodes_that_received("unsent")[..], [1 | 2]));
        Ok(())
    });
}

#[test]
fn a_write_that_was_refused_unexecuted_moves_on() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        for (code, message) in [
            (code::IS_BOOTSTRAPPING, "Cannot read from a bootstrapping node"),
            (code::OVERLOADED, "Request breached limit on bytes in flight"),
            (code::OVERLOADED, "Query timed out before it could start"),
        ] {
            rig.cluster.inject(Fault::refuse(code, message).on_key(message).times(1));
            client.call(write(message)).await?.void().context(message)?;
            assert!(matches!(rig.cluster.nodes_that_received(message)[..], [0, 1 | 2]), "{message}");
        }
        Ok(())
    });
}

#[test]
fn any_other_error_reaches_the_client_unchanged() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        let timeout_details = b"\0\x01\0\0\0\0\0\0\0\x01\0\x06SIMPLE".to_vec();
        for error in [
            ServerError::new(code::OVERLOADED, "Too many in flight hints"),
            ServerError::new(code::SERVER_ERROR, "java.lang.NullPointerException"),
            ServerError { details: timeout_details, ..ServerError::new(code::WRITE_TIMEOUT, "Operation timed out") },
        ] {
            rig.cluster.inject(Fault::Fail(error.clone()).on_key(&error.message));
            assert_eq!(client.call(write(&error.message)).await?.error()?, error);
            assert_eq!(rig.cluster.nodes_that_received(&error.message), [0]);
        }
        Ok(())
    });
}

#[test]
fn a_request_past_its_deadline_is_not_retried_and_its_late_reply_reaches_nobody() {
    simulate(async || {
        let rig = Rig::start_with(three_racks(), |proxy| proxy.unhurried().sink_key("read_timeout", json!(2))).await;
        let (mut client, mut neighbour) = (rig.client().await?, rig.client().await?);
        let (late, later) = (Gate::default(), Gate::default());
        rig.cluster.inject(late.hold().on_key("late"));
        rig.cluster.inject(later.hold().on_key("later"));

        let replies = client.pipeline([read("late"), write("late")]).await?;
        is_error(&replies[0], code::READ_TIMEOUT, "read_timeout")?;
        is_error(&replies[1], code::WRITE_TIMEOUT, "read_timeout")?;

        // If the proxy had freed those stream ids, these would be holding them now.
        for _ in 0..8 {
            neighbour.send(read("later")).await?;
        }
        rig.wait_until_received("later", 8).await;
        late.open();
        served(&mut client).await?;
        later.open();
        for _ in 0..8 {
            is_row_of(&neighbour.receive().await?, "later")?;
        }
        served(&mut client).await?;
        assert_eq!(rig.cluster.nodes_that_received("late"), [0, 0]);
        Ok(())
    });
}

/// Cassandra 4.1 sheds a request with an error on stream 0, and never answers its real stream.
#[test]
fn an_error_on_stream_zero_is_nobodys_reply() {
    simulate(async || {
        let rig =
            Rig::start_with(one_node(), |proxy| proxy.sink_key("read_timeout", json!(3))).await.expecting_trouble();
        for version in [Version::V4, Version::V5] {
            let (mut client, mut neighbour) = (rig.client_of(version).await?, rig.client_of(version).await?);
            let (gate, held) = (Gate::default(), format!("held on {version:?}"));
            rig.cluster.inject(gate.hold().on_key(&held));
            rig.cluster.inject(Fault::ShedOnStreamZero.on_key("shed"));

            neighbour.send(read(&held)).await?;
            rig.wait_until_received(&held, 1).await;
            let shed = client.send(write("shed")).await?;
            served(&mut client).await?;
            gate.open();
            is_row_of(&neighbour.receive().await?, &held)?;

            let reply = client.receive().await?;
            assert_eq!((reply.stream(), reply.error_code()), (shed, Some(code::WRITE_TIMEOUT)));
        }
        assert_eq!(rig.cluster.count(|it| it.touches_items() && it.stream == 0), 0);
        Ok(())
    });
}

#[test]
fn a_second_reply_to_one_request_reaches_no_other_client_and_ends_the_connection() {
    simulate(async || {
        let rig = Rig::start(one_node()).await.expecting_trouble();
        let (mut client, mut neighbour) = (rig.client().await?, rig.client().await?);
        is_row_of(&client.call(read("first")).await?, "first")?;

        // The repeat comes once the next request is in flight, and before that one's own reply.
        let first = rig.cluster.received(|it| it.has_key("first")).remove(0);
        let repeat = Envelope {
            header: Header::response(Version::V4, first.stream, opcode::RESULT),
            body: item_row(KEYSPACE, b"first", b"").encode(),
        };
        rig.cluster.inject(Fault::Garbage(repeat.to_bytes()).on_key("next").times(1));
        neighbour.send(read("next")).await?;
        rig.wait_for_log_about(0, "a reply to nothing").await;
        let reply = neighbour.receive().await?;
        is_row_of(&reply, "next").or_else(|_| is_error(&reply, code::UNAVAILABLE, "a reply to nothing"))?;
        served(&mut neighbour).await.map(drop)
    });
}

#[test]
fn a_reply_that_nothing_asked_for_reaches_nobody() {
    simulate(async || {
        let rig =
            Rig::start_with(three_racks(), |proxy| proxy.sink_key("read_timeout", json!(2))).await.expecting_trouble();
        let mut client = rig.client().await?;
        for (key, fault) in [
            ("twice", Fault::AnswerTwice),
            ("unused stream", Fault::AnswerOnStream(30_000)),
            ("negative stream", Fault::AnswerOnStream(-7)),
        ] {
            rig.cluster.inject(fault.on_key(key).times(1));
            let reply = client.call(read(key)).await?;
            is_row_of(&reply, key).or_else(|_| is_error(&reply, code::READ_TIMEOUT, "")).context(key)?;
            served(&mut client).await.context(key)?;
        }
        Ok(())
    });
}

//! Requests that have not been written when their client goes, or their deadline passes.

use crate::simulation::{Rig, simulate};
use serde_json::json;
use test_helpers::rig::{MIB, is_error, one_node, served, three_racks, write};
use test_helpers::scripted::{Fault, Gate, KEYSPACE, Received, WRITE};
use test_helpers::wait;
use test_helpers::wire::{Connector, Request, code};

use crate::simulation::history;

/// The proxy opens a connection in the keyspace at such a client's first request.
fn in_keyspace(rig: &Rig) -> Connector {
    rig.connector().keyspace(KEYSPACE)
}

/// That connection stays in its handshake until the gate opens.
fn slow_handshake(rig: &Rig) -> Gate {
    rig.cluster.take_received();
    let gate = Gate::default();
    rig.cluster.inject(gate.hold().when(is_handshake));
    gate
}

fn is_handshake(received: &Received) -> bool {
    received.is_query_containing("USE")
}

#[test]
fn a_write_behind_a_handshake_is_dropped_when_its_client_resets() {
    for transforms in [None, Some(json!("DebugPrinter"))] {
        simulate(async || {
            let rig = Rig::start_with(one_node(), |proxy| {
                transforms.into_iter().fold(proxy, |proxy, it| proxy.transform(it))
            })
            .await;
            let (mut patient, mut gone) =
                (in_keyspace(&rig).connect().await?, in_keyspace(&rig).resetting().connect().await?);
            let gate = slow_handshake(&rig);
            gone.send(write("abandoned")).await?;
            wait::until("the handshake", async || rig.cluster.count(is_handshake) > 0).await;
            patient.send(write("awaited")).await?;

            drop(gone);
            wait::until("the proxy to notice", async || history::has("Lost client")).await;
            gate.open();
            patient.receive().await?.void()?;
            assert!(rig.cluster.nodes_that_received("abandoned").is_empty());
            Ok(())
        });
    }
}

/// After a reload that changes the sink, a statement is prepared again before its first execution.
#[test]
fn a_write_whose_statement_cannot_be_prepared_gets_no_read_timeout() {
    for (fault, expected) in [(Fault::NeverAnswer, code::WRITE_TIMEOUT), (Fault::HangUp, code::UNAVAILABLE)] {
        simulate(async || {
            let rig = Rig::start(three_racks()).await.expecting_trouble();
            let mut client = rig.client().await?;
            let statement = client.prepare(WRITE).await?;
            rig.proxy
                .reload(|proxy| proxy.sink_key("read_timeout", json!(3)).sink_key("connect_timeout_ms", json!(900)))
                .await?;
            rig.cluster.inject(fault.when(Received::is_prepare));

            is_error(&client.call(statement.execute().value("key").value("value")).await?, expected, "")?;
            assert!(rig.cluster.nodes_that_received("key").is_empty());
            Ok(())
        });
    }
}

#[test]
fn a_write_behind_a_handshake_is_dropped_at_its_deadline() {
    simulate(async || {
        let rig = Rig::start_with(one_node(), |proxy| proxy.sink_key("read_timeout", json!(3))).await;
        let (mut client, gate) = (in_keyspace(&rig).connect().await?, slow_handshake(&rig));
        is_error(&client.call(write("late")).await?, code::WRITE_TIMEOUT, "read_timeout")?;
        gate.open();
        served(&mut client).await?;
        assert!(rig.cluster.nodes_that_received("late").is_empty());
        Ok(())
    });
}

#[test]
fn writes_behind_a_full_socket_are_dropped_at_their_deadline() {
    simulate(async || {
        const WRITES: usize = 48;
        let rig =
            Rig::start_with(one_node(), |proxy| proxy.sink_key("read_timeout", json!(2))).await.expecting_trouble();
        let mut client = rig.client().await?;
        let large = |key| Request::query(WRITE).value(key).value(vec![0; MIB]);
        wait::until_ok("a connection for large writes", async || client.call(large("first")).await?.void()).await;

        rig.cluster.node(0).freeze();
        for reply in client.pipeline((0..WRITES).map(|_| large("late"))).await? {
            is_error(&reply, code::WRITE_TIMEOUT, "read_timeout")?;
        }
        rig.cluster.node(0).thaw();
        wait::until_ok("the backlog to clear", async || client.call(large("after")).await?.void()).await;
        let sent = rig.cluster.nodes_that_received("late").len();
        assert!(sent < WRITES / 2, "{sent} were sent, which is more than the socket holds");
        Ok(())
    });
}

//! When a node is taken out, and how it comes back.

use crate::simulation::{Rig, simulate};
use anyhow::Context;
use std::time::Duration;
use test_helpers::rig::{is_error, is_row_of, one_node, read, served, three_racks, write};
use test_helpers::scripted::{Fault, READ, Received, Rule};
use test_helpers::wait;
use test_helpers::wire::{Header, Message, Version, code, opcode};
use tokio::time::Instant;

const DOWN: &str = "is down";
const UP: &str = "is up";

#[test]
fn a_killed_node_is_taken_out_and_comes_back_warm() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut client = rig.client().await?;
        let statement = client.prepare(READ).await?;
        client.call(statement.execute().value("before")).await?.rows()?;

        rig.cluster.stop(0).await;
        let line = rig.wait_for_log_about(0, DOWN).await;
        assert!(["closed", "reset", "refused"].iter().any(|cause| line.contains(cause)), "no cause in {line:?}");
        for _ in 0..20 {
            assert_ne!(rig.route(&mut client).await?, [0]);
        }
        client.call(write("meanwhile")).await?.void()?;

        rig.cluster.start(0);
        rig.wait_until_routed_to(0, &mut client).await;
        assert!(rig.cluster.node(0).has_prepared(READ), "it was preferred before it was warmed");
        assert_eq!((rig.log_about(0, DOWN).len(), rig.log_about(0, UP).len()), (1, 1));
        Ok(())
    });
}

#[test]
fn a_frozen_node_is_taken_out_and_its_write_is_not_repeated() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut client = rig.client().await?;

        rig.cluster.node(0).freeze();
        let replies = client.pipeline([read("read"), write("write")]).await?;
        is_row_of(&replies[0], "read")?;
        is_error(&replies[1], code::WRITE_TIMEOUT, "")?;
        assert!(rig.wait_for_log_about(0, DOWN).await.contains("answered nothing"));
        assert_ne!(rig.route(&mut client).await?, [0]);

        rig.cluster.node(0).thaw();
        rig.wait_until_routed_to(0, &mut client).await;
        assert_eq!(rig.cluster.nodes_that_ran("write"), [0]);
        Ok(())
    });
}

#[test]
fn a_node_that_drops_all_traffic_is_taken_out() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut client = rig.client().await?;

        rig.cluster.inject(Fault::NeverAnswer.when(|_| true).on_node(0));
        is_row_of(&client.call(read("lost")).await?, "lost")?;
        rig.wait_for_log_about(0, DOWN).await;
        assert_ne!(rig.route(&mut rig.client_of(Version::V5).await?).await?, [0]);

        rig.cluster.heal();
        rig.wait_until_routed_to(0, &mut client).await;
        Ok(())
    });
}

#[test]
fn garbage_from_a_node_reaches_no_client() {
    for version in Version::ALL {
        simulate(async || {
            let rig = Rig::start(three_racks()).await.expecting_trouble();
            let mut client = rig.client_of(version).await?;
            let result = Header::response(version, 1, opcode::RESULT);
            for (name, garbage) in [
                ("text", b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec()),
                ("zeros", vec![0; 64]),
                ("a negative length", result.to_bytes(-1).to_vec()),
                ("2 GiB that nobody asked for", Header { stream: 9999, ..result }.to_bytes(i32::MAX).to_vec()),
                ("a request", Header::request(version, 1, opcode::OPTIONS).to_bytes(0).to_vec()),
            ] {
                rig.wait_until_routed_to(0, &mut client).await;
                rig.cluster.inject(Fault::Garbage(garbage).on_key(name).on_node(0));
                is_row_of(&client.call(read(name)).await?, name).with_context(|| format!("{name} on {version:?}"))?;
            }
            assert!(!rig.log_about(0, DOWN).is_empty());
            Ok(())
        });
    }
}

/// Only the length shows that a result is too large, and the promised bytes may never come.
#[test]
fn a_result_that_is_too_large_fails_its_own_request_and_swallows_no_later_one() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let mut client = rig.client().await?;
        let header = |stream| Header::response(Version::V4, stream, opcode::RESULT).to_bytes(i32::MAX);
        rig.cluster
            .inject(Rule::choose(move |it| it.has_key("huge").then(|| Fault::Garbage(header(it.stream).into()))));
        is_error(&client.call(read("huge")).await?, code::INVALID, "use smaller pages")?;
        served(&mut client).await.map(drop)
    });
}

#[test]
fn a_slow_query_does_not_take_its_node_out() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        rig.cluster.inject(Fault::Delay(Duration::from_secs(8)).on_key("slow"));

        client.call(write("slow").timestamp(1)).await?.void()?;
        assert_eq!(rig.cluster.nodes_that_received("slow"), [0]);
        assert_eq!(rig.route(&mut client).await?, [0]);
        Ok(())
    });
}

#[test]
fn a_node_that_is_out_is_tried_anyway_when_there_is_no_other() {
    simulate(async || {
        let rig = Rig::start(one_node()).await.expecting_trouble();
        let mut client = rig.client().await?;
        rig.cluster.stop(0).await;
        rig.wait_for_log_about(0, DOWN).await;
        is_error(&client.call(write("nowhere")).await?, code::UNAVAILABLE, "")?;

        rig.cluster.start(0);
        served(&mut client).await?;
        assert!(rig.cluster.nodes_that_received("nowhere").is_empty());
        Ok(())
    });
}

#[test]
fn attempts_to_reconnect_slow_down_but_never_become_rare() {
    simulate(async || {
        const ATTEMPTS: usize = 10;
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut client = rig.client().await?;
        let is_handshake = |it: &Received| matches!(it.request.message, Message::Options | Message::Startup(_));
        rig.cluster.inject(Fault::HangUp.when(is_handshake).on_node(0));
        rig.cluster.inject(Rule::from(Fault::HangUp).on_node(0));
        served(&mut client).await?;
        rig.wait_for_log_about(0, DOWN).await;

        let attempts = || rig.cluster.node(0).accepted_connections();
        let (before, start) = (attempts(), Instant::now());
        wait::until("attempts to reconnect", async || attempts() >= before + ATTEMPTS).await;
        // Doubling with no ceiling would take minutes, and no pause at all a few milliseconds.
        let elapsed = start.elapsed();
        assert!((Duration::from_secs(1)..Duration::from_secs(30)).contains(&elapsed), "{ATTEMPTS} took {elapsed:?}");
        assert_eq!(rig.log_about(0, DOWN).len(), 1);
        Ok(())
    });
}

//! Clients that misbehave, and the neighbours that share a worker and a connection with them.

use crate::rig::{MIB, Rig, fresh_key, is_row_of, one_node, read, served, with_tls};
use anyhow::Result;
use serde_json::json;
use std::collections::HashSet;
use test_helpers::certificates::Authority;
use test_helpers::scripted::{Fault, Gate};
use test_helpers::wait;
use test_helpers::wire::{Compression, Request, Version};

#[tokio::test]
async fn a_client_that_asks_for_1500_mebibytes_and_reads_none_costs_under_300() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    rig.proxy.allow("max_unsent_reply_bytes");
    let (mut hoarder, mut neighbour) = (rig.client().await?, rig.client().await?);
    rig.cluster.inject(Fault::LargeRow(MIB).on_key("large"));

    for _ in 0..1500 {
        hoarder.queue(read("large"));
    }
    hoarder.flush().await?;
    wait::until("the proxy to drop the client", async || {
        served(&mut neighbour).await.unwrap();
        rig.proxy.log().iter().any(|line| line.message.contains("max_unsent_reply_bytes"))
    })
    .await;
    served(&mut neighbour).await?;
    let peak = rig.proxy.peak_resident_bytes() as usize / MIB;
    assert!(peak < 300, "the proxy reached {peak} MiB");
    Ok(())
}

#[tokio::test]
async fn a_client_that_reads_late_loses_nothing() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let (mut late, mut neighbour) = (rig.client().await?, rig.client().await?);
    rig.cluster.inject(Fault::LargeRow(MIB).on_key("large"));
    rig.send_reads(&mut late, "large", 20).await?;

    served(&mut neighbour).await?;
    for _ in 0..20 {
        assert_eq!(late.receive().await?.rows()?.get::<Vec<u8>>(0, "value")?.len(), MIB);
    }
    served(&mut late).await.map(drop)
}

#[tokio::test]
async fn a_client_that_sends_a_byte_at_a_time_holds_nobody_up() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    for version in Version::ALL {
        let mut neighbour = rig.client_of(version).await?;
        for compression in [Compression::None, Compression::Lz4] {
            let mut slow = rig.connector().version(version).compression(compression).connect().await?;
            slow.queue(read("slow"));
            for byte in std::mem::take(slow.encoder().output()) {
                slow.send_bytes(&[byte]).await?;
                served(&mut neighbour).await?;
            }
            is_row_of(&slow.receive().await?, "slow")?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_tls_handshake_that_is_never_finished_is_closed() -> Result<()> {
    let authority = Authority::new("clients");
    let rig = Rig::start_with(one_node(), |proxy| {
        let identity = authority.issue(&[proxy.address().ip()]);
        with_tls(proxy, &identity).source_key("limits", json!({"handshake_timeout": 3}))
    })
    .await;
    rig.proxy.allow("handshake_timeout");

    let mut stalled = rig.connector().open().await?;
    stalled.send_bytes(&[0x16, 0x03, 0x01]).await?;
    served(&mut rig.connector().tls(authority.client_config(None)).connect().await?).await?;
    assert_eq!(stalled.until_closed().await?, []);
    Ok(())
}

#[tokio::test]
async fn sockets_that_repeat_the_sibling_probe_keep_no_client_out() -> Result<()> {
    let authority = Authority::new("clients");
    let identity = authority.issue(&[]);
    let rig = Rig::start_with(one_node(), |proxy| {
        let own = authority.issue(&[proxy.address().ip()]);
        let tls = json!({
            "certificate_path": own.certificate_path,
            "private_key_path": own.private_key_path,
            "certificate_authority_path": authority.certificate_path(),
        });
        proxy.source_key("tls", tls).source_key("connection_limit", json!(4)).allow("connection_limit")
    })
    .await;
    let (probe, mut probers) = (Request::options().encode(Version::V4, 0x5350), Vec::new());
    for _ in 0..200 {
        let prober = probers.push_mut(rig.connector().open().await?);
        prober.queue_envelope(&probe);
        prober.flush().await?;
        prober.receive().await?.supported()?;
    }
    served(&mut rig.connector().tls(authority.client_config(Some(&identity))).connect().await?).await?;
    assert_eq!(probers[199].until_closed().await?, [], "only a few may stay");
    Ok(())
}

/// A node, too, answers both on that stream.
#[tokio::test]
async fn reusing_a_live_stream_confuses_only_that_client() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let (mut client, mut neighbour) = (rig.client().await?, rig.client().await?);
    let gate = Gate::default();
    rig.cluster.inject(gate.hold().on_key("first"));

    client.queue_envelope(&read("first").encode(Version::V4, 2));
    client.queue_envelope(&read("second").encode(Version::V4, 2));
    client.flush().await?;
    let second = client.receive().await?;
    served(&mut neighbour).await?;
    gate.open();
    let first = client.receive().await?;

    is_row_of(&first, "first").and(is_row_of(&second, "second"))?;
    assert_eq!((first.stream(), second.stream()), (2, 2));
    served(&mut neighbour).await.map(drop)
}

#[tokio::test]
async fn a_flood_of_requests_that_never_finish_leaves_room_for_a_neighbour() -> Result<()> {
    const FLOOD: usize = i16::MAX as usize;
    let rig = Rig::start(one_node()).await;
    let (mut flooder, mut neighbour) = (rig.client().await?, rig.client().await?);
    let gate = Gate::default();
    rig.cluster.inject(gate.hold().on_key("flood"));

    // In waves, or on a busy machine the node would take so long to reach a heartbeat that it was taken out.
    for sent in 1..=FLOOD {
        flooder.queue(read("flood"));
        if sent % 2048 == 0 || sent == FLOOD {
            flooder.flush().await?;
            served(&mut neighbour).await?;
            rig.wait_until_received("flood", sent).await;
        }
    }
    for _ in 0..50 {
        served(&mut neighbour).await?;
    }

    gate.open();
    let mut answered = HashSet::new();
    while answered.len() < FLOOD {
        let reply = flooder.receive().await?;
        is_row_of(&reply, "flood")?;
        assert!(answered.insert(reply.stream()), "a second reply: {reply:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_floods_heartbeats_and_never_reads_stops_being_read() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let mut neighbour = rig.client().await?;
    let mut flooder = rig.connector().max_wait(std::time::Duration::from_secs(3)).connect().await?;
    let heartbeats = Request::options().encode(Version::V4, 1).to_bytes().repeat(100_000);

    let mut sent = 0;
    while flooder.send_bytes(&heartbeats).await.is_ok() {
        served(&mut neighbour).await?;
        sent += heartbeats.len();
        assert!(sent < 100 * MIB, "the proxy is still reading");
    }
    served(&mut neighbour).await?;
    assert!((rig.proxy.peak_resident_bytes() as usize) < 100 * MIB);
    Ok(())
}

#[tokio::test]
async fn a_client_that_closes_only_its_own_half_gets_its_replies() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let (mut client, gate) = (rig.client().await?, Gate::default());
    rig.cluster.inject(gate.hold().on_key("held"));
    client.send(read("held")).await?;
    client.close_output().await?;

    rig.wait_until_received("held", 1).await;
    served(&mut rig.client().await?).await?;
    gate.open();
    is_row_of(&client.until_closed().await?[0], "held")
}

#[tokio::test]
async fn replies_to_a_client_that_left_do_not_reach_its_successor() -> Result<()> {
    let rig = Rig::start(one_node()).await;
    let _keeps_the_pool_open = rig.client().await?;
    let gate = Gate::default();
    rig.cluster.inject(gate.hold().when(|it| it.touches_items()));
    let descriptors = rig.proxy.descriptors();

    let mut leaver = rig.connector().connect().await?;
    // Leaving a reply unread resets the connection, so the proxy cannot take it for a half-close.
    let stream = leaver.queue(read("leaver"));
    leaver.send(Request::options()).await?;
    rig.wait_until_received("leaver", 1).await;
    drop(leaver);
    wait::until("the proxy to close the socket", async || rig.proxy.descriptors() <= descriptors).await;

    let (mut successor, key) = (rig.connector().connect().await?, fresh_key());
    assert_eq!(successor.send(read(&key)).await?, stream);
    rig.wait_until_received(&key, 1).await;
    gate.open();
    is_row_of(&successor.receive().await?, &key)?;
    served(&mut successor).await.map(drop)
}

//! A new process takes over the ports and the clients of a running one.

use crate::http::{self, with_http};
use crate::rig::{MIB, Rig, is_row_of, one_node, read, served, table_created, with_tls};
use crate::writers;
use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};
use test_helpers::certificates::Authority;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::scripted::{Fault, Gate, READ, WRITE};
use test_helpers::wire::{Compression, Event, Request, Version};
use test_helpers::{loopback, wait};

fn draining_for(seconds: u32) -> impl FnOnce(ProxyBuilder) -> ProxyBuilder {
    move |proxy| proxy.upgradable().args(["--hotreload-gradual-shutdown-seconds", &seconds.to_string()])
}

#[tokio::test]
async fn five_upgrades_under_steady_writes_fail_none_and_repeat_none() -> Result<()> {
    let mut rig = writers::rig(ProxyBuilder::upgradable).await;
    writers::keep_writing_through(&mut rig, 5, async |proxy, _| drop(proxy.upgrade().await)).await
}

#[tokio::test]
async fn a_client_of_any_kind_moves_halfway_through_a_request() -> Result<()> {
    let mut rig = writers::rig(ProxyBuilder::upgradable).await;
    // Within the header, within the body, and in v5 between the segments of one envelope.
    for cut in [4, 40, 200_000] {
        let mut halves = Vec::new();
        for mut client in writers::clients_of_every_kind(&rig).await? {
            let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(300_000).collect();
            client.queue(Request::query(WRITE).value("halved").value(noise));
            let rest = client.encoder().output().split_off(cut);
            client.flush().await?;
            halves.push((client, rest));
        }
        rig.proxy.upgrade().await;
        for (client, rest) in &mut halves {
            client.send_bytes(rest).await?;
            client.receive().await?.void()?;
            served(client).await?;
        }
    }
    assert_eq!(rig.cluster.nodes_that_ran("halved").len(), 3 * 8);
    Ok(())
}

#[tokio::test]
async fn a_client_moves_at_any_step_of_its_handshake() -> Result<()> {
    let mut rig = Rig::start_with(one_node().role("ann", "secret"), ProxyBuilder::upgradable).await;
    for version in Version::ALL {
        let mut client = rig.connector().version(version).open().await?;
        client.call(Request::options()).await?.supported()?;
        rig.proxy.upgrade().await;
        client.startup(Compression::Lz4).await?.authenticator()?;
        rig.proxy.upgrade().await;
        client.call(read("before the login")).await?.error()?;
        client.call(Request::login("ann", "secret")).await?.ok()?;
        served(&mut client).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_client_moves_with_the_replies_that_it_has_yet_to_read() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    rig.cluster.inject(Fault::LargeRow(MIB).when(|it| it.has_key("V4") || it.has_key("V5")));
    for version in [Version::V4, Version::V5] {
        let (mut client, key) = (rig.client_of(version).await?, format!("{version:?}"));
        rig.send_reads(&mut client, &key, 8).await?;

        rig.proxy.upgrade().await;
        for _ in 0..8 {
            is_row_of(&client.receive().await?, &key)?;
        }
        served(&mut client).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_old_process_answers_what_is_in_flight_before_a_client_moves() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    let (mut client, gate) = (rig.client().await?, Gate::default());
    rig.cluster.inject(gate.hold().on_key("held"));
    client.send(read("held")).await?;
    rig.wait_until_received("held", 1).await;

    let successor = rig.proxy.spawn_successor(|same| same);
    rig.proxy.wait_for_log("Handing over").await;
    // Neither a newcomer nor the client's other requests wait for the slow one.
    let mut newcomer = rig.client().await?;
    served(&mut client).await?;
    let late = client.prepare(READ).await?;
    gate.open();
    is_row_of(&client.receive().await?, "held")?;

    assert!(rig.proxy.wait_for_exit().await.success());
    successor.wait_for_log("Took over").await;
    is_row_of(&client.call(late.execute().value("late")).await?, "late")?;
    assert_eq!(rig.cluster.nodes_that_received("held"), [0]);
    served(&mut newcomer).await.map(drop)
}

#[tokio::test]
async fn no_event_is_lost_while_clients_move() -> Result<()> {
    let mut rig = writers::rig(ProxyBuilder::upgradable).await;
    let mut clients = writers::clients_of_every_kind(&rig).await?;
    for client in &mut clients {
        client.call(Request::register(&["SCHEMA_CHANGE"])).await?.ok()?;
        served(client).await?;
    }
    let (announced, is_over) = (Cell::new(0), Cell::new(false));
    let announcing = async {
        while !is_over.get() {
            rig.cluster.announce(&table_created(&announced.replace(announced.get() + 1).to_string()));
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        rig.cluster.announce(&table_created("last"));
    };
    let upgrading = async {
        for _ in 0..3 {
            rig.proxy.upgrade().await;
        }
        is_over.set(true);
    };
    tokio::join!(announcing, upgrading);

    for client in &mut clients {
        let mut missing: BTreeSet<usize> = (0..announced.get()).collect();
        while let Event::Schema { name: Some(name), .. } = client.event().await?
            && let Ok(number) = name.parse()
        {
            missing.remove(&number);
        }
        assert!(missing.is_empty(), "of {} events, these were lost: {missing:?}", announced.get());
    }
    Ok(())
}

#[tokio::test]
async fn the_ports_never_refuse_a_connection() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), |proxy| with_http(proxy.upgradable())).await;
    let (address, connector, is_over) = (rig.proxy.address(), rig.connector(), Cell::new(false));
    let knocking = async {
        loop {
            let was_over = is_over.get();
            served(&mut connector.connect().await?).await?;
            assert_eq!(http::get(address, "/metrics").await?.0, 200);
            if was_over {
                return anyhow::Ok(());
            }
        }
    };
    let upgrading = async {
        for _ in 0..5 {
            rig.proxy.upgrade().await;
        }
        is_over.set(true);
    };
    tokio::join!(knocking, upgrading).0
}

#[tokio::test]
async fn more_clients_move_than_one_message_can_carry() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), |proxy| proxy.upgradable().workers(2)).await;
    let mut clients = Vec::new();
    for _ in 0..400 {
        clients.push(rig.client().await?);
    }
    rig.proxy.upgrade().await;
    rig.proxy.wait_for_log("Took over 400 clients").await;
    try_join_all(clients.iter_mut().map(served)).await.map(drop)
}

#[tokio::test]
async fn a_client_that_cannot_come_to_rest_is_closed_at_the_deadline() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), draining_for(3)).await;
    let (mut stuck, mut other) = (rig.client().await?, rig.client().await?);
    rig.cluster.inject(Fault::NeverAnswer.on_key("stuck"));
    stuck.send(read("stuck")).await?;
    rig.wait_until_received("stuck", 1).await;

    let (_old, closed) = tokio::join!(rig.proxy.upgrade(), stuck.until_closed());
    assert!(closed?.iter().all(|reply| reply.error().is_ok()));
    served(&mut other).await.map(drop)
}

#[tokio::test]
async fn tls_clients_are_closed_gradually_and_lose_no_reply() -> Result<()> {
    let (authority, address) = (Authority::new("clients"), loopback::cql_address());
    let identity = authority.issue(&[address.ip()]);
    let mut rig =
        Rig::start_with(one_node(), |proxy| draining_for(8)(with_tls(proxy.listen(address), &identity))).await;
    let connector = rig.connector().tls(authority.client_config(None));
    let clients = try_join_all((0..8).map(|_| connector.connect())).await?;

    let answered = Cell::new(0);
    let busy = clients.into_iter().map(async |mut client| {
        while let Ok(reply) = client.call(read("busy")).await {
            answered.update(|count| count + usize::from(reply.rows().is_ok()));
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        anyhow::Ok(Instant::now())
    });
    let (closed_at, _old) = tokio::join!(try_join_all(busy), rig.proxy.upgrade());

    let closed_at = BTreeSet::from_iter(closed_at?);
    let spread = *closed_at.last().unwrap() - *closed_at.first().unwrap();
    assert!(spread > Duration::from_secs(3), "all were closed within {spread:?}");
    assert_eq!(rig.cluster.nodes_that_ran("busy").len(), answered.get());
    served(&mut connector.connect().await?).await.map(drop)
}

#[tokio::test]
async fn the_socket_is_open_only_to_its_owner() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    for _ in 0..2 {
        assert_eq!(rig.proxy.upgrade_socket().metadata()?.permissions().mode() & 0o777, 0o600);
        rig.proxy.upgrade().await;
    }
    Ok(())
}

#[tokio::test]
async fn the_old_process_serves_on_when_the_new_one_cannot_start() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    let mut client = rig.client().await?;
    // The first fails before it has the ports, and the second after.
    let missing_files = json!({"certificate_path": "missing.crt", "private_key_path": "missing.key"});
    for (key, value) in [("colour", json!("blue")), ("tls", missing_files)] {
        let mut successor = rig.proxy.spawn_successor(|files| files.source_key(key, value).allow("Failed to start"));
        assert_eq!(successor.wait_for_exit().await.code(), Some(1));
        served(&mut client).await?;
        rig.client().await?;
    }
    rig.proxy.upgrade().await;
    served(&mut client).await.map(drop)
}

#[tokio::test]
async fn a_crash_that_left_the_socket_file_behind_does_not_matter() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    rig.proxy.kill();
    assert!(rig.proxy.upgrade_socket().exists());

    rig.proxy.restart().await;
    let mut client = wait::until_ok("a client to be served", async || rig.client().await).await;
    rig.proxy.upgrade().await;
    served(&mut client).await.map(drop)
}

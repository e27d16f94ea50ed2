//! Work that one client or node could make everybody else wait for.

use crate::simulation::{Rig, simulate};
use anyhow::{Result, ensure};
use serde_json::json;
use std::time::Duration;
use test_helpers::rig::{RunningProxy, is_error, is_row_of, one_node, read, served, table_created, three_racks};
use test_helpers::scripted::{Fault, Received};
use test_helpers::wire::{Client, Compression, Message, Request, Value, Version, code};
use tokio::time::{Instant, sleep};

async fn at_login(rig: &Rig) -> Result<Client> {
    let mut client = rig.connector().open().await?;
    client.startup(Compression::None).await?.authenticator()?;
    Ok(client)
}

#[test]
fn the_logins_of_clients_that_have_left_are_not_checked() {
    simulate(async || {
        let rig = Rig::start(three_racks().role("ann", "secret")).await;
        let ann = rig.connector().login("ann", "secret");
        served(&mut ann.connect().await?).await?;
        let mut guessers = Vec::new();
        for _ in 0..400 {
            guessers.push(at_login(&rig).await?);
        }
        rig.cluster.take_received();
        rig.cluster.inject(Fault::Delay(Duration::from_millis(200)).when(Received::is_login));
        for (number, mut guesser) in guessers.into_iter().enumerate() {
            guesser.send(Request::login("ann", &format!("guess {number}"))).await?;
        }
        let began = Instant::now();
        ann.connect().await?;
        assert!(began.elapsed() < Duration::from_millis(500), "{:?}", began.elapsed());
        assert!(rig.cluster.count(Received::is_login) <= 5);
        Ok(())
    });
}

#[test]
fn a_request_that_is_sent_behind_a_login_is_served_after_it() {
    simulate(async || {
        let rig = Rig::start(one_node().role("ann", "secret")).await;
        rig.cluster.inject(Fault::Delay(Duration::from_millis(200)).when(Received::is_login));
        let mut client = at_login(&rig).await?;
        client.send(Request::login("ann", "secret")).await?;
        sleep(Duration::from_millis(50)).await;
        client.send(read("behind")).await?;
        client.receive().await?.ok()?;
        is_row_of(&client.receive().await?, "behind")
    });
}

#[test]
fn one_role_cannot_keep_another_out_of_max_pools() {
    simulate(async || {
        let nodes = one_node().role("ann", "secret").role("bob", "secret").large_schema(8, 2);
        let rig = Rig::start_with(nodes, |proxy| proxy.sink_key("max_pools", json!(4))).await;
        rig.proxy.allow("max_pools");
        for number in 0..20 {
            let mut client = at_login(&rig).await?;
            client.call(Request::from(Message::AuthResponse(format!("{number}\0ann\0secret").into()))).await?.ok()?;
            served(&mut client).await?;
        }
        let mut verdicts = Vec::new();
        for number in 0..5 {
            let ann = rig.connector().login("ann", "secret").keyspace(&format!("tenant{number}"));
            verdicts.push(served(&mut ann.connect().await?).await.is_ok());
        }
        assert_eq!(verdicts, [true, true, true, false, false]);

        let bob = |version| rig.connector().login("bob", "secret").version(version);
        served(&mut bob(Version::V4).connect().await?).await?;
        served(&mut bob(Version::V5).connect().await?).await?;
        is_error(&bob(Version::V3).connect().await?.call(read("third")).await?, code::OVERLOADED, "max_pools")
    });
}

#[test]
fn a_schema_event_has_only_its_table_read_again() {
    simulate(async || {
        let rig = Rig::start(one_node().large_schema(60, 200)).await;
        let column_reads = || {
            let reads = rig.cluster.take_received().into_iter().filter(|it| it.is_query_containing("schema.columns"));
            Vec::from_iter(reads.map(|it| it.is_query_containing("keyspace_name = 'shop' AND table_name IN ('items')")))
        };
        rig.client().await?;
        assert_eq!(column_reads(), [false; 3], "12,200 columns are three pages");
        rig.cluster.announce(&table_created("items"));
        sleep(Duration::from_secs(60)).await;
        assert_eq!(column_reads(), [true]);

        rig.proxy.allow("over 8 KiB");
        rig.cluster.node(0).announce_padded(&table_created("items"), 10_000);
        sleep(Duration::from_secs(60)).await;
        assert_eq!(column_reads(), [false; 3], "after a dropped event, anything may have changed");
        Ok(())
    });
}

#[test]
fn a_list_that_is_bound_to_a_discovery_query_has_a_limit() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let mut client = rig.client().await?;
        let text = format!("SELECT key FROM system.local WHERE {}", ["key IN :x"; 256].join(" AND "));
        let with_list = |length| Request::query(&text).named("x", Value::list(vec!["local"; length]));
        assert_eq!(client.call(with_list(256)).await?.rows()?.len(), 1);
        is_error(&client.call(with_list(257)).await?, code::INVALID, "at most 256 items")
    });
}

/// Sends a read every 10 ms for `seconds`, without waiting for replies. Returns the longest that one took.
async fn slowest_of_steady_reads(rig: &Rig, seconds: u64) -> Result<Duration> {
    let reads = (0..seconds * 100).map(async |number| {
        sleep(Duration::from_millis(10 * number)).await;
        let (mut client, began) = (rig.connector().connect().await?, Instant::now());
        // A scan is never hedged.
        client.call("SELECT key, value FROM shop.items").await?.rows()?;
        anyhow::Ok(began.elapsed())
    });
    Ok(futures_util::future::try_join_all(reads).await?.into_iter().max().unwrap_or_default())
}

#[test]
fn reads_go_round_a_node_that_sends_a_byte_every_two_seconds() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        rig.client().await?;
        rig.cluster.inject(Fault::Trickle(Duration::from_secs(2)).when(|_| true).on_node(0));
        let slowest = slowest_of_steady_reads(&rig, 8).await?;
        ensure!(slowest < Duration::from_millis(300), "a read took {slowest:?}");
        rig.wait_for_log_about(0, "is down").await;
        Ok(())
    });
}

#[test]
fn a_connection_is_replaced_after_a_reply_whose_length_is_corrupt() {
    for (more, row) in [(100_000, 0), (100 << 20, 0), (100 << 20, 10_000)] {
        simulate(async || {
            let rig = Rig::start(three_racks()).await.expecting_trouble();
            let mut client = rig.client().await?;
            rig.cluster.inject(Fault::Overstate(more).on_key("corrupt").times(1));
            rig.cluster.inject(Fault::LargeRow(row));
            client.send(read("corrupt")).await?;
            let slowest = slowest_of_steady_reads(&rig, 4).await?;
            ensure!(slowest < Duration::from_secs(2), "a read took {slowest:?}");
            is_row_of(&client.receive().await?, "corrupt")?;
            rig.wait_until_routed_to(0, &mut client).await;
            Ok(())
        });
    }
}

#[test]
fn with_no_other_node_a_corrupt_length_fails_its_read_long_before_the_deadline() {
    simulate(async || {
        let rig = Rig::start(one_node()).await.expecting_trouble();
        let (mut client, began) = (rig.client().await?, Instant::now());
        rig.cluster.inject(Fault::Overstate(100_000).on_key("corrupt"));
        is_error(&client.call(read("corrupt")).await?, code::UNAVAILABLE, "never the rest")?;
        ensure!(began.elapsed() < Duration::from_secs(5), "it took {:?}", began.elapsed());
        served(&mut client).await.map(drop)
    });
}

#[test]
fn events_reach_clients_while_the_schema_is_being_read() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let mut client = rig.client().await?;
        client.call(Request::register(&["SCHEMA_CHANGE"])).await?.ok()?;
        rig.cluster.inject(Fault::Delay(Duration::from_secs(2)).when(|it| it.is_query_containing("schema.columns")));
        for name in ["first", "second"] {
            let began = Instant::now();
            rig.cluster.announce(&table_created(name));
            assert_eq!(client.event().await?, table_created(name));
            assert!(began.elapsed() < Duration::from_millis(10));
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    });
}

#[test]
fn a_part_of_the_schema_that_was_refused_is_asked_for_again_at_the_next_change() {
    simulate(async || {
        let cluster = one_node().start();
        let reads_all_triggers = |it: &Received| it.is_query_containing("triggers") && !it.is_query_containing("WHERE");
        cluster.inject(Fault::refuse(code::UNAUTHORIZED, "no").when(reads_all_triggers).times(1));
        let rig = Rig::before(cluster, |proxy| proxy).await;
        rig.proxy.allow("Fewer writes can be resent");
        for _ in 0..3 {
            sleep(Duration::from_secs(1)).await;
            rig.cluster.announce(&table_created("items"));
        }
        assert_eq!(rig.cluster.count(reads_all_triggers), 2);
        Ok(())
    });
}

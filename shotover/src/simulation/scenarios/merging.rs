//! MergeReads: who shares a read, who waits, and what the cache forgets.

use crate::simulation::{Rig, simulate};
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use std::time::Duration;
use test_helpers::rig::{is_error, is_row_of, one_node, read, write};
use test_helpers::scripted::{Fault, Gate, READ, WRITE};
use test_helpers::wire::{BatchKind, Client, Connector, Request, Version, code, consistency};
use tokio::time::{Instant, sleep};

const TEN_MS: Duration = Duration::from_millis(10);

async fn merging(keys: Value) -> Rig {
    let nodes = one_node().keyspace("other", 1).role("ann", "secret").role("bob", "secret");
    Rig::start_with(nodes, |proxy| proxy.workers(3).transform(json!({"MergeReads": keys}))).await
}

fn ann(rig: &Rig) -> Connector {
    rig.connector().login("ann", "secret")
}

fn reads_run(rig: &Rig, key: &str) -> usize {
    rig.cluster.count(|it| it.has_key(key) && !it.operations[0].is_write)
}

/// Sends a read that stays in flight until the gate opens.
async fn hold_first(rig: &Rig, request: Request) -> Result<(Client, Gate)> {
    let (mut client, gate) = (ann(rig).connect().await?, Gate::default());
    rig.cluster.take_received();
    rig.cluster.inject(gate.hold().on_key("hot").times(1));
    client.send(request).await?;
    rig.wait_until_received("hot", 1).await;
    Ok((client, gate))
}

#[test]
fn a_thousand_reads_from_ten_connections_reach_the_cluster_as_a_few() {
    simulate(async || {
        let rig = merging(json!({})).await;
        rig.cluster.inject(Fault::Delay(TEN_MS));
        let reads = (0..10).map(async |_| {
            let mut client = ann(&rig).connect().await?;
            let prepared = client.prepare(READ).await?;
            client.pipeline((0..100).map(|micros| prepared.execute().value("hot").timestamp(micros))).await
        });
        try_join_all(reads).await?.iter().flatten().try_for_each(|reply| is_row_of(reply, "hot"))?;
        ensure!(reads_run(&rig, "hot") <= 10, "{} were run", reads_run(&rig, "hot"));
        Ok(())
    });
}

#[test]
fn a_read_never_joins_one_that_was_sent_and_a_lone_one_does_not_wait() {
    simulate(async || {
        let rig = merging(json!({})).await;
        let (mut first, gate) = hold_first(&rig, read("hot")).await?;
        let mut others = try_join_all((0..5).map(async |_| ann(&rig).connect().await)).await?;
        try_join_all(others.iter_mut().map(|client| client.send(read("hot")))).await?;
        let began = Instant::now();
        is_row_of(&first.call(read("lone")).await?, "lone")?;
        ensure!(began.elapsed() < TEN_MS);
        sleep(10 * TEN_MS).await;
        ensure!(reads_run(&rig, "hot") == 1);

        // Only the second read has a value, as if a write had come between.
        rig.cluster.inject(Fault::LargeRow(100_000).on_key("hot"));
        gate.open();
        ensure!(first.receive().await?.message().len() < 1000);
        for client in &mut others {
            ensure!(client.receive().await?.message().len() > 100_000);
        }
        ensure!(reads_run(&rig, "hot") == 2);
        Ok(())
    });
}

#[test]
fn reads_that_differ_in_any_way_or_must_each_run_are_not_merged() {
    simulate(async || {
        let rig = merging(json!({"cache_ms": 60_000})).await;
        rig.cluster.inject(Fault::Delay(TEN_MS));
        let (plain, unqualified) =
            (|| read("hot"), || Request::query("SELECT key FROM items WHERE key = ?").value("hot"));
        let distinct = [
            (ann(&rig), plain()),
            (rig.connector().login("bob", "secret"), plain()),
            (ann(&rig).version(Version::V5), plain()),
            (ann(&rig).version(Version::V5), plain().now_in_seconds(7).timestamp(1)),
            (ann(&rig).version(Version::V5), unqualified().keyspace("shop")),
            (ann(&rig).version(Version::V5), unqualified().keyspace("other")),
            (ann(&rig).keyspace("shop"), unqualified()),
            (ann(&rig).keyspace("other"), unqualified()),
            (ann(&rig), plain().value("more")),
            (ann(&rig), plain().consistency(consistency::ALL)),
            (ann(&rig), plain().page_size(5).timestamp(1)),
            (ann(&rig), plain().page_size(6).timestamp(1)),
            (ann(&rig), plain().page_size(6).paging_state(vec![1]).timestamp(1)),
            (ann(&rig), plain().skip_metadata()),
            (ann(&rig), plain().custom_payload("ProxyExecute", "bob")),
        ];
        let with_now = Request::query("SELECT now() FROM shop.items WHERE key = ?").value("hot");
        let unshared = [plain().tracing(), plain().consistency(consistency::SERIAL), with_now];
        let cases = distinct.into_iter().map(|it| (it, true)).chain(unshared.map(|it| ((ann(&rig), it), false)));
        for ((connector, request), is_merged) in cases {
            let mut client = connector.connect().await?;
            rig.cluster.take_received();
            client.pipeline(vec![request.clone(); 5]).await?;
            let run = reads_run(&rig, "hot");
            // With none run, the read would have got an earlier case's response.
            ensure!(if is_merged { (1..5).contains(&run) } else { run == 5 }, "{run} of {request:?} ran");
        }
        Ok(())
    });
}

#[test]
fn only_the_listed_tables_are_merged() {
    simulate(async || {
        let rig = merging(json!({"tables": ["other.items", "orders"]})).await;
        rig.cluster.inject(Fault::Delay(TEN_MS));
        let mut client = ann(&rig).connect().await?;
        client.pipeline(vec![read("shop"); 20]).await?;
        client.pipeline(vec![Request::query(READ.replace("shop", "other")).value("other"); 20]).await?;
        ensure!(reads_run(&rig, "shop") == 20 && reads_run(&rig, "other") < 5);
        Ok(())
    });
}

#[test]
fn the_others_are_answered_when_the_client_whose_read_is_sent_goes_away() {
    simulate(async || {
        let rig = merging(json!({})).await;
        let (first, gate) = hold_first(&rig, read("hot")).await?;
        let mut leader = ann(&rig).resetting().connect().await?;
        leader.send(read("hot")).await?;
        sleep(TEN_MS).await;
        let mut follower = ann(&rig).connect().await?;
        follower.send(read("hot")).await?;
        drop((first, leader));
        sleep(TEN_MS).await;
        gate.open();
        is_row_of(&follower.receive().await?, "hot")?;
        ensure!(reads_run(&rig, "hot") == 2);
        Ok(())
    });
}

#[test]
fn a_stuck_read_holds_the_next_ones_up_only_briefly_and_an_error_is_shared() {
    simulate(async || {
        let rig = merging(json!({})).await;
        let _stuck = hold_first(&rig, read("hot")).await?;
        let (mut client, began) = (ann(&rig).connect().await?, Instant::now());
        rig.cluster.inject(Fault::refuse(code::UNAUTHORIZED, "no").on_key("hot").times(1));
        let replies = client.pipeline(vec![read("hot"); 9]).await?;
        replies.iter().try_for_each(|reply| is_error(reply, code::UNAUTHORIZED, "no"))?;
        is_row_of(&client.call(read("hot")).await?, "hot")?;
        ensure!(began.elapsed() < Duration::from_millis(600) && reads_run(&rig, "hot") == 3);
        Ok(())
    });
}

#[test]
fn one_applications_refusal_is_not_passed_to_another() {
    simulate(async || {
        let rig = merging(json!({})).await;
        let (_first, gate) = hold_first(&rig, read("hot")).await?;
        let mut clients = Vec::new();
        for name in ["flood", "flood", "shop"] {
            clients.push_mut(ann(&rig).application(name).connect().await?).send(read("hot")).await?;
            sleep(TEN_MS).await;
        }
        rig.cluster.inject(Fault::refuse(code::OVERLOADED, "shed").on_key("hot").times(1));
        gate.open();
        is_error(&clients[1].receive().await?, code::OVERLOADED, "shed")?;
        is_row_of(&clients[2].receive().await?, "hot")
    });
}

async fn is_cached(rig: &Rig, client: &mut Client, request: &Request) -> Result<bool> {
    rig.cluster.take_received();
    client.call(request.clone()).await?.rows()?;
    Ok(rig.cluster.count(|it| it.touches_items()) == 0)
}

#[test]
fn the_cache_keeps_a_read_until_its_time_is_up_or_its_partition_is_written() {
    simulate(async || {
        let rig = merging(json!({"cache_ms": 5000})).await;
        let (mut reader, mut writer) =
            (ann(&rig).connect().await?, rig.connector().login("bob", "secret").connect().await?);
        let prepared = writer.prepare(WRITE).await?;
        let reads = [read("hot"), read("cold"), Request::query("SELECT key FROM shop.items")];
        let batch = Request::batch(BatchKind::Logged).statement(&prepared).values(["other", ""]);
        for (change, kept) in [
            (read("hot"), [true, true, true]),
            (Request::query(WRITE.replace("shop", "other")).values(["hot", ""]), [true, true, true]),
            (write("hot"), [false, true, false]),
            ("DELETE FROM shop.items WHERE key = 0x686f74".into(), [false, true, false]),
            (batch.statement(&prepared).values(["cold", ""]), [true, false, false]),
            (
                Request::query(format!("BEGIN BATCH {WRITE}; {WRITE} APPLY BATCH")).values(["a", "", "hot", ""]),
                [false, true, false],
            ),
            ("DELETE FROM shop.items WHERE key IN (0x01, 0x02)".into(), [false; 3]),
            ("TRUNCATE shop.items".into(), [false; 3]),
            ("REVOKE readers FROM ann".into(), [false; 3]),
        ] {
            reader.pipeline(reads.clone()).await?;
            writer.call(change.clone()).await?;
            for (request, kept) in reads.iter().zip(kept) {
                ensure!(is_cached(&rig, &mut reader, request).await? == kept, "{request:?} after {change:?}");
            }
        }
        sleep(Duration::from_millis(4900)).await;
        ensure!(is_cached(&rig, &mut reader, &reads[0]).await?);
        sleep(Duration::from_millis(100)).await;
        ensure!(!is_cached(&rig, &mut reader, &reads[0]).await?);
        Ok(())
    });
}

#[test]
fn a_read_that_races_with_a_write_is_not_kept_even_across_a_reload() {
    simulate(async || {
        let rig = merging(json!({"cache_ms": 5000})).await;
        let (mut reader, gate) = hold_first(&rig, read("hot")).await?;
        ann(&rig).connect().await?.call(write("hot")).await?.void()?;
        gate.open();
        reader.receive().await?;
        ensure!(!is_cached(&rig, &mut reader, &read("hot")).await?);

        let (mut writer, gate) = hold_first(&rig, write("hot")).await?;
        rig.proxy.reload(|same| same).await?;
        reader.call(read("hot")).await?;
        gate.open();
        writer.receive().await?.void()?;
        ensure!(!is_cached(&rig, &mut reader, &read("hot")).await?);
        Ok(())
    });
}

#[test]
fn a_full_cache_drops_its_oldest_and_keeps_no_error() {
    simulate(async || {
        let rig = merging(json!({"cache_ms": 60_000, "max_bytes": 35_000})).await;
        let mut client = ann(&rig).connect().await?;
        rig.cluster.inject(Fault::refuse(code::UNAUTHORIZED, "no").on_key("a").times(1));
        rig.cluster.inject(Fault::LargeRow(40_000).on_key("huge"));
        rig.cluster.inject(Fault::LargeRow(10_000));
        client.call(read("a")).await?.error()?;
        let keys = "a b c huge huge a d b a".split(' ');
        for (key, cached) in keys.zip([false, false, false, false, false, true, false, true, false]) {
            sleep(TEN_MS).await;
            ensure!(is_cached(&rig, &mut client, &read(key)).await? == cached, "{key}");
        }
        Ok(())
    });
}

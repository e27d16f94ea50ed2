//! A history checker for MergeReads: no read may be older than a write that had finished before it began.

use crate::support::*;
use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use std::cell::Cell;
use std::time::Duration;
use test_helpers::cluster::Cluster;
use test_helpers::proxy::Proxy;
use test_helpers::wire::{Client, Request, consistency};

const READERS_PER_PROXY: usize = 8;
const WRITES: i32 = 150;

/// One row, whose value counts up.
#[derive(Default)]
struct History {
    /// The last write that was acknowledged.
    finished: Cell<i32>,
    reads: Cell<usize>,
    stale_reads: Cell<usize>,
}

#[tokio::test]
async fn merged_reads_through_two_proxies_are_never_stale() -> Result<()> {
    let cluster = exclusive().await;
    // Reads through the first proxy then stay in flight for long enough that whole writes pass through the second.
    RACK1.iter().for_each(|&node| cluster.relay(node).delay(Duration::from_millis(15)));

    let (history, reads_run) = check(&cluster, -19_001, 5, json!({})).await?;
    assert_eq!(history.stale_reads.get(), 0);
    assert!(reads_run < history.reads.get() / 2, "{reads_run} of {} reads were run", history.reads.get());

    // The checker must be able to fail. A write through the first proxy empties its cache, so there are few.
    let (history, _) = check(&cluster, -19_002, 50, json!({"cache_ms": 500})).await?;
    assert!(history.stale_reads.get() > 0);
    Ok(())
}

/// Also returns how many reads reached a node.
async fn check(cluster: &Cluster, key: i32, period: i32, keys: Value) -> Result<(History, usize)> {
    let start = |rack| proxy_in(cluster, rack).workers(2).transform(json!({"MergeReads": keys})).start();
    let proxies = <[Proxy; 2]>::from(tokio::join!(start("rack1"), start("rack2")));
    let (history, select) = (History::default(), format!("SELECT v FROM rf3.kv WHERE k = ? /* {} */", mark()));
    let id = Client::connect(proxies[0].address()).await?.prepare(&select).await?.id;

    let tap = cluster.tap();
    let readers =
        proxies.iter().flat_map(|proxy| [proxy; READERS_PER_PROXY]).map(|it| read(it, &select, key, &history));
    tokio::try_join!(write(&proxies, key, period, &history), try_join_all(readers))?;
    Ok((history, tap.nodes_that_received(&id).len()))
}

/// One write in each `period` goes through the first proxy.
async fn write(proxies: &[Proxy; 2], key: i32, period: i32, history: &History) -> Result<()> {
    let mut clients = try_join_all(proxies.iter().map(|proxy| Client::connect(proxy.address()))).await?;
    for number in 1..=WRITES {
        let update = format!("UPDATE rf3.kv USING TIMESTAMP {number} SET v = '{number}' WHERE k = {key}");
        let update = Request::query(update).consistency(consistency::QUORUM);
        clients[usize::from(number % period != 0)].call(update).await?.void()?;
        history.finished.set(number);
    }
    Ok(())
}

async fn read(proxy: &Proxy, select: &str, key: i32, history: &History) -> Result<()> {
    let mut client = Client::connect(proxy.address()).await?;
    let select = client.prepare(select).await?.execute().value(key).consistency(consistency::QUORUM);
    while history.finished.get() < WRITES {
        let finished_before = history.finished.get();
        let values = client.call(select.clone()).await?.rows()?.column::<String>("v")?;
        let seen: i32 = values.first().map_or(Ok(0), |value| value.parse())?;
        history.reads.update(|reads| reads + 1);
        history.stale_reads.update(|stale| stale + usize::from(seen < finished_before));
    }
    Ok(())
}

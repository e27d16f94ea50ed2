//! Steady writes and reads in the background, from clients that never retry or reconnect.

use super::direct;
use anyhow::Result;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use test_helpers::cluster::Cluster;
use test_helpers::wait;
use test_helpers::wire::{Client, ServerError, Version, consistency};
use tokio::task::JoinSet;

/// Leaves the nodes enough CPU to start and to stream.
const PACE: Duration = Duration::from_millis(20);

const SELECT: &str = "SELECT v FROM rf3.kv WHERE k = ?";

/// Each key is written once in the life of the process, above any that a test picks by hand.
static NEXT_KEY: AtomicI32 = AtomicI32::new(1_000_000);

#[derive(Default)]
pub struct Outcome {
    pub acknowledged: Vec<i32>,
    pub failed_writes: Vec<ServerError>,
    pub failed_reads: Vec<ServerError>,
}

pub struct Load {
    clients: JoinSet<Result<()>>,
    outcome: Arc<Mutex<Outcome>>,
    stopping: Arc<AtomicBool>,
}

impl Load {
    /// Works on `rf3.kv` at LOCAL_QUORUM, with a client of each version on each proxy. Only the v3 client's writes
    /// have no timestamp, and so may not be sent again.
    pub async fn start(proxies: &[SocketAddr]) -> Result<Load> {
        let mut load = Load { clients: JoinSet::new(), outcome: Arc::default(), stopping: Arc::default() };
        for &proxy in proxies {
            for version in Version::ALL {
                let client = Client::to(proxy).version(version).connect().await?;
                load.clients.spawn(work(client, load.outcome.clone(), load.stopping.clone()));
            }
        }
        load.progress().await;
        Ok(load)
    }

    /// Waits for another hundred acknowledged writes.
    pub async fn progress(&mut self) {
        let acknowledged = || self.outcome.lock().unwrap().acknowledged.len();
        let goal = acknowledged() + 100;
        wait::until("the load to make progress", async || {
            if let Some(ended) = self.clients.try_join_next() {
                panic!("a client of the load ended: {ended:?}");
            }
            acknowledged() >= goal
        })
        .await;
    }

    /// Stops, and checks directly that every acknowledged write is there.
    pub async fn finish(mut self, cluster: &Cluster) -> Result<Outcome> {
        self.progress().await;
        self.stopping.store(true, Ordering::Relaxed);
        self.clients.join_all().await.into_iter().collect::<Result<()>>()?;
        let outcome = std::mem::take(&mut *self.outcome.lock().unwrap());

        let mut client = direct(cluster, 0).await?;
        let select = client.prepare(SELECT).await?;
        for keys in outcome.acknowledged.chunks(64) {
            let reads = keys.iter().map(|&key| select.execute().value(key).consistency(consistency::LOCAL_QUORUM));
            for (key, reply) in keys.iter().zip(client.pipeline(reads).await?) {
                assert_eq!(reply.rows()?.column::<String>("v")?, [key.to_string()], "an acknowledged write is lost");
            }
        }
        Ok(outcome)
    }
}

impl Outcome {
    pub fn assert_nothing_failed(&self) {
        assert!(self.failed_reads.is_empty(), "reads failed: {:?}", self.failed_reads);
        assert!(self.failed_writes.is_empty(), "writes failed: {:?}", self.failed_writes);
    }
}

async fn work(mut client: Client, outcome: Arc<Mutex<Outcome>>, stopping: Arc<AtomicBool>) -> Result<()> {
    let has_timestamps = client.version() != Version::V3;
    let insert = client.prepare("INSERT INTO rf3.kv (k, v) VALUES (?, ?)").await?;
    let select = client.prepare(SELECT).await?;
    let mut last_written = None;
    while !stopping.load(Ordering::Relaxed) {
        let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
        let mut write = insert.execute().value(key).value(key.to_string());
        write.parameters.timestamp = has_timestamps.then_some(1);
        let read = select.execute().value(last_written.unwrap_or(-1));
        let replies =
            client.pipeline([write, read].map(|request| request.consistency(consistency::LOCAL_QUORUM))).await?;
        {
            let mut outcome = outcome.lock().unwrap();
            match replies[1].error() {
                Ok(error) => outcome.failed_reads.push(error),
                Err(_) => {
                    let expected = Vec::from_iter(last_written.map(|key: i32| key.to_string()));
                    assert_eq!(replies[1].rows()?.column::<String>("v")?, expected);
                }
            }
            match replies[0].error() {
                Ok(error) => outcome.failed_writes.push(error),
                Err(_) => outcome.acknowledged.push(*last_written.insert(key)),
            }
        }
        tokio::time::sleep(PACE).await;
    }
    Ok(())
}

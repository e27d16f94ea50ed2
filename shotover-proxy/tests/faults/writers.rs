//! Steady writes that tolerate no error and no reconnection, to run while the proxy is changed.

use crate::rig::{Rig, fresh_key, three_racks};
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::scripted::{Fault, Rule};
use test_helpers::wait;
use test_helpers::wire::{Client, Compression, Version};

const ROLE: &str = "ann";
const KEYSPACE: &str = "bank";

/// Two workers, and nodes that want a login and take a few milliseconds.
pub async fn rig(configure: impl FnOnce(ProxyBuilder) -> ProxyBuilder) -> Rig {
    let nodes = three_racks().role(ROLE, "secret").keyspace(KEYSPACE, 3);
    let rig = Rig::start_with(nodes, |proxy| configure(proxy.workers(2))).await;
    let delay = || Fault::Delay(Duration::from_millis(fastrand::u64(..10)));
    rig.cluster.inject(Rule::choose(move |it| it.touches_items().then(delay)));
    rig
}

/// One for each version and compression, logged in and in a keyspace.
pub async fn clients_of_every_kind(rig: &Rig) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    for version in Version::ALL {
        for compression in [Compression::None, Compression::Lz4, Compression::Snappy] {
            if (version, compression) != (Version::V5, Compression::Snappy) {
                let connector = rig.connector().version(version).compression(compression);
                clients.push(connector.login(ROLE, "secret").keyspace(KEYSPACE).connect().await?);
            }
        }
    }
    Ok(clients)
}

/// Calls `change` `times` times under load. Then checks that each write ran once, as its client.
pub async fn keep_writing_through(
    rig: &mut Rig,
    times: usize,
    mut change: impl AsyncFnMut(&mut Proxy, usize),
) -> Result<()> {
    let mut clients = clients_of_every_kind(rig).await?;
    let (acknowledged, is_over) = (Cell::new(0), Cell::new(false));
    let writers = clients.iter_mut().map(async |client| {
        let insert = client.prepare("INSERT INTO items (key, value) VALUES (?, ?)").await?;
        while !is_over.get() {
            for reply in client.pipeline((0..8).map(|_| insert.execute().value(fresh_key()).value("value"))).await? {
                reply.void()?;
                acknowledged.update(|count| count + 1);
            }
        }
        anyhow::Ok(())
    });
    let some_more_writes = async || {
        let before = acknowledged.get();
        wait::until("more writes", async || acknowledged.get() > before + 128).await;
    };
    let changes = async {
        for number in 0..times {
            some_more_writes().await;
            change(&mut rig.proxy, number).await;
        }
        some_more_writes().await;
        is_over.set(true);
        Ok(())
    };
    tokio::try_join!(try_join_all(writers), changes)?;

    let mut keys = HashSet::new();
    for received in rig.cluster.received(|it| it.ran && it.touches_items()) {
        let write = &received.operations[0];
        ensure!(keys.insert(write.key.clone()), "a write ran twice: {received:?}");
        ensure!(received.role.as_deref() == Some(ROLE) && write.keyspace.as_deref() == Some(KEYSPACE), "{received:?}");
    }
    ensure!(keys.len() == acknowledged.get(), "{} ran and {} were acknowledged", keys.len(), acknowledged.get());
    Ok(())
}

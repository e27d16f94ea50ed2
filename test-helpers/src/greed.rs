//! Clients and nodes that ask for more memory than the proxy has. They run in the simulator and against a process.

use crate::proxy::ProxyBuilder;
use crate::rig::{Host, MIB, Rig, is_error, is_row_of, one_node, read, table_created};
use crate::scripted::{Fault, READ, ScriptedCluster, ScriptedSpec, WRITE};
use crate::wire::{BatchEntry, BatchKind, Client, Reply, Request, Version, code};
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::io::{AsyncWriteExt, copy, sink, split};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Greed {
    /// 320 clients each leave a 950 KB page unread.
    UnreadPages,
    /// 800 clients that have not logged in each send 91 KB of OPTIONS, and read nothing.
    UnreadOptions,
    /// One client sends 2,000 writes of 65 KB that its node never answers, and hangs up.
    AbandonedWrites,
    /// 400 PREPAREs of 60 KB, for 100 nodes of which 99 are frozen.
    LargePrepares,
    /// Eight clients each read a 60 MiB page, with a budget of 64 MiB.
    LargePages,
    /// A batch names a 60 KB statement 32,000 times, and a transform edits it.
    EditedBatch,
    /// An event of 8 MiB, with 200 registered clients.
    LargeEvent,
}

impl Greed {
    pub const ALL: [Self; 7] = [
        Self::UnreadPages,
        Self::UnreadOptions,
        Self::AbandonedWrites,
        Self::LargePrepares,
        Self::LargePages,
        Self::EditedBatch,
        Self::LargeEvent,
    ];

    /// `max_buffered_bytes`, which is the default unless the input says otherwise.
    pub fn budget(self) -> usize {
        if self == Self::LargePages { 64 * MIB } else { 256 * MIB }
    }

    pub fn nodes(self) -> ScriptedSpec {
        match self {
            Self::LargePrepares => ScriptedCluster::racks(&[&["rack1"][..], &["rack2"; 99]].concat()),
            _ => one_node(),
        }
    }

    pub fn configure(self, proxy: ProxyBuilder) -> ProxyBuilder {
        let proxy = proxy.config_key("limits", json!({"max_buffered_bytes": self.budget()}));
        match self {
            Self::EditedBatch => proxy.transform(json!({"ConsistencyOverride": {"rules": [{"consistency": "ALL"}]}})),
            // No read is to try a frozen node.
            Self::LargePrepares => proxy.unhurried(),
            _ => proxy,
        }
    }

    /// Does it at `times` its size. Returns the clients that are still connected.
    pub async fn inflict<H: Host>(self, rig: &Rig<H>, version: Version, times: usize) -> Result<Vec<Client>> {
        let (connector, mut clients) = (rig.connector().version(version).small_window(), Vec::new());
        let connect = async || rig.connector().version(version).connect().await;
        match self {
            Self::UnreadPages => {
                rig.cluster.inject(Fault::LargeRow(950_000).on_key("page"));
                for _ in 0..320 * times {
                    clients.push_mut(connector.connect().await?).send(read("page")).await?;
                }
                rig.wait_until_received("page", clients.len()).await;
            }
            Self::UnreadOptions => {
                let options = Request::options().encode(version, 1).to_bytes().repeat(91_000 / 9);
                for _ in 0..800 * times {
                    clients.push_mut(connector.open().await?).send_bytes(&options).await?;
                }
            }
            Self::AbandonedWrites => {
                rig.cluster.inject(Fault::NeverAnswer.on_key("slow"));
                let (socket, mut encoder, _) = connect().await?.into_parts();
                let write = Request::query(WRITE).value("slow").value(vec![0; 65_000]).encode(version, 1);
                encoder.push(write.header, &write.body);
                let ((mut input, mut output), bytes) = (split(socket), encoder.output());
                let writing = async {
                    for _ in 0..2000 * times {
                        output.write_all(bytes).await?;
                    }
                    output.flush().await
                };
                tokio::select! {
                    biased;
                    written = writing => written?,
                    read = async { copy(&mut input, &mut sink()).await } => drop(read?),
                }
            }
            Self::LargePrepares => {
                let client = clients.push_mut(connect().await?);
                client.prepare(READ).await?;
                let others = &rig.cluster.nodes()[1..];
                crate::wait::until("every node to be connected", async || {
                    others.iter().all(|it| it.has_prepared(READ))
                })
                .await;
                others.iter().for_each(|node| node.freeze());
                for hundred in 0..4 * times {
                    let text = |number| format!("{READ} LIMIT {hundred}{number:02} /*{}*/", "x".repeat(60_000));
                    for reply in client.pipeline((0..100).map(|number| Request::prepare(text(number)))).await? {
                        reply.prepared()?;
                    }
                }
            }
            Self::LargePages => {
                rig.cluster.inject(Fault::LargeRow(60 * MIB).on_key("page"));
                let pages = (0..8 * times).map(async |_| is_page(&connect().await?.call(read("page")).await?));
                ensure!(try_join_all(pages).await?.contains(&true), "no client got its page");
            }
            Self::EditedBatch => {
                let client = clients.push_mut(connect().await?);
                let text = format!("INSERT INTO shop.items (key) VALUES (0x00) /*{}*/", "x".repeat(60_000 * times));
                let entry = BatchEntry::Id(client.prepare(&text).await?.id);
                let batch = (0..32_000).fold(Request::batch(BatchKind::Unlogged), |it, _| it.statement(entry.clone()));
                is_error(&client.call(batch).await?, code::INVALID, "at most 32 MiB")?;
            }
            Self::LargeEvent => {
                for _ in 0..200 * times {
                    clients
                        .push_mut(connector.connect().await?)
                        .call(Request::register(&["SCHEMA_CHANGE"]))
                        .await?
                        .ok()?;
                }
                rig.cluster.node(0).announce_padded(&table_created("large"), 8 * MIB * times);
                rig.cluster.announce(&table_created("next"));
                ensure!(clients[0].event().await? == table_created("next"), "the next event was lost");
            }
        }
        Ok(clients)
    }
}

/// False for a refusal that names the budget.
fn is_page(reply: &Reply) -> Result<bool> {
    is_row_of(reply, "page")
        .map(|()| true)
        .or_else(|_| is_error(reply, code::OVERLOADED, "max_buffered_bytes").map(|()| false))
}

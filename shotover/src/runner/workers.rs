//! The worker threads. Each has a single-threaded runtime, and shares no socket with another.

use crate::source::{Accepted, Blueprint, Source};
use anyhow::{Context, Result};
use futures_util::future::join_all;
use std::sync::Arc;
use std::thread::JoinHandle;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};

pub(super) struct Workers {
    threads: Vec<JoinHandle<()>>,
}

/// Deals clients out to the workers. They drain and stop when the last copy is dropped.
#[derive(Clone)]
pub(super) struct Dealer(Arc<[Inbox]>);

struct Inbox {
    /// Bounded by the sources' connection limits.
    arrivals: mpsc::UnboundedSender<Arrival>,
    /// Each of the worker's clients holds a copy, so its count is their number.
    ticket: Arc<()>,
}

struct Arrival {
    source: usize,
    client: Accepted,
    ticket: Arc<()>,
}

impl Workers {
    /// Returns once every worker is running.
    pub async fn start(count: usize, stack_size: usize, sources: &[Blueprint]) -> Result<(Self, Dealer)> {
        let (mut inboxes, mut threads) = (Vec::new(), Vec::new());
        for number in 0..count {
            let ((sender, arrivals), (started, has_started)) = (mpsc::unbounded_channel(), oneshot::channel());
            let sources = sources.to_vec();
            let run = move || match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    drop(started.send(Ok(())));
                    runtime.block_on(work(&sources, arrivals));
                    // A name lookup that hangs must not hold up the exit.
                    runtime.shutdown_background();
                }
                Err(error) => drop(started.send(Err(error))),
            };
            let thread = std::thread::Builder::new().name(format!("worker-{number}")).stack_size(stack_size);
            threads.push(thread.spawn(run).context("cannot start a worker thread")?);
            has_started.await?.context("cannot start a worker's runtime")?;
            inboxes.push(Inbox { arrivals: sender, ticket: Arc::default() });
        }
        Ok((Self { threads }, Dealer(inboxes.into())))
    }

    /// The control thread's tasks keep running meanwhile, since requests in flight may need them.
    pub async fn until_stopped(self) {
        drop(tokio::task::spawn_blocking(|| self.threads.into_iter().for_each(|thread| drop(thread.join()))).await);
    }
}

impl Dealer {
    /// To the worker with the fewest clients.
    pub fn deal(&self, source: usize, client: Accepted) {
        if let Some(inbox) = self.0.iter().min_by_key(|inbox| Arc::strong_count(&inbox.ticket)) {
            drop(inbox.arrivals.send(Arrival { source, client, ticket: inbox.ticket.clone() }));
        }
    }
}

async fn work(blueprints: &[Blueprint], mut arrivals: mpsc::UnboundedReceiver<Arrival>) {
    let sources: Vec<_> = blueprints.iter().map(Source::start).collect();
    while let Some(Arrival { source, client, ticket }) = arrivals.recv().await {
        let serving = sources[source].serve(client);
        tokio::task::spawn_local(async move {
            serving.await;
            drop(ticket);
        });
    }
    join_all(sources.iter().map(|source| source.drain())).await;
}

//! The worker threads. Each has a single-threaded runtime, and shares no socket with another.

use crate::migrate::finish_mirroring;
use crate::source::{Accepted, Baggage, Blueprint, Source};
use anyhow::{Context, Result};
use futures_util::future::{FutureExt, LocalBoxFuture, join_all};
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};

/// The threads end when the last copy is dropped.
#[derive(Clone)]
pub(super) struct Workers(Arc<[Inbox]>);

struct Inbox {
    /// Bounded by the sources' connection limits.
    commands: mpsc::UnboundedSender<Command>,
    /// Each of the worker's clients holds a copy, so its count is their number.
    ticket: Arc<()>,
}

type Task = Box<dyn FnOnce(&mut Vec<Rc<Source>>) -> LocalBoxFuture<'static, ()> + Send>;

enum Command {
    Serve { source: SocketAddr, client: Accepted, baggage: Option<Box<Baggage>>, ticket: Arc<()> },
    Run { task: Task, done: oneshot::Sender<()> },
}

impl Workers {
    pub async fn start(count: usize, stack_size: usize) -> Result<Self> {
        let mut inboxes = Vec::new();
        for number in 0..count {
            let ((sender, commands), (started, has_started)) = (mpsc::unbounded_channel(), oneshot::channel());
            let run = move || match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    drop(started.send(Ok(())));
                    runtime.block_on(work(commands));
                }
                Err(error) => drop(started.send(Err(error))),
            };
            let thread = std::thread::Builder::new().name(format!("worker-{number}")).stack_size(stack_size);
            thread.spawn(run).context("cannot start a worker thread")?;
            has_started.await?.context("cannot start a worker's runtime")?;
            inboxes.push(Inbox { commands: sender, ticket: Arc::default() });
        }
        Ok(Self(inboxes.into()))
    }

    /// To the worker with the fewest clients.
    pub fn deal(&self, source: SocketAddr, client: Accepted, baggage: Option<Box<Baggage>>) {
        if let Some(inbox) = self.0.iter().min_by_key(|inbox| Arc::strong_count(&inbox.ticket)) {
            drop(inbox.commands.send(Command::Serve { source, client, baggage, ticket: inbox.ticket.clone() }));
        }
    }

    /// Makes these the sources. One that is already there keeps its clients; one that is not listed drains.
    pub async fn configure(&self, blueprints: &[(SocketAddr, Blueprint)]) {
        let configure = |sources: &mut Vec<Rc<Source>>, blueprints: Vec<(SocketAddr, Blueprint)>| {
            for removed in sources.iter().filter(|source| blueprints.iter().all(|it| it.0 != source.address())) {
                removed.retire();
            }
            for (address, blueprint) in blueprints {
                match sources.iter().find(|source| source.address() == address) {
                    Some(source) => source.reconfigure(blueprint),
                    None => sources.push(Source::start(address, blueprint)),
                }
            }
            async {}.boxed_local()
        };
        self.run(|| {
            let blueprints = blueprints.to_vec();
            Box::new(move |sources| configure(sources, blueprints))
        })
        .await;
    }

    pub async fn each_source(&self, act: impl Fn(&Source) + Clone + Send + 'static) {
        self.await_each_source(move |source| {
            act(&source);
            std::future::ready(())
        })
        .await;
    }

    /// Dropping this future stops the waiting on the workers too.
    pub async fn await_each_source<F>(&self, act: impl Fn(Rc<Source>) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        self.run(|| {
            let act = act.clone();
            Box::new(move |sources| join_all(sources.iter().cloned().map(act)).map(drop).boxed_local())
        })
        .await;
    }

    /// Returns when every client has been answered and closed, and mirrors have had time to catch up.
    pub async fn finish(&self) {
        self.await_each_source(Source::drain).await;
        self.run(|| Box::new(|_| finish_mirroring().boxed_local())).await;
    }

    async fn run(&self, task: impl Fn() -> Task) {
        let running = self.0.iter().map(|inbox| {
            let (done, is_done) = oneshot::channel();
            drop(inbox.commands.send(Command::Run { task: task(), done }));
            is_done
        });
        join_all(running).await;
    }
}

async fn work(mut commands: mpsc::UnboundedReceiver<Command>) {
    // Held weakly, so that a retired source and its chain go with their last client.
    let mut known: Vec<Weak<Source>> = Vec::new();
    while let Some(command) = commands.recv().await {
        let mut sources: Vec<_> = known.iter().filter_map(Weak::upgrade).collect();
        match command {
            Command::Serve { source, client, baggage, ticket } => {
                let Some(source) = sources.iter().find(|it| it.address() == source) else { continue };
                tokio::task::spawn_local(source.serve(client, baggage).map(|()| drop(ticket)));
            }
            Command::Run { task, mut done } => {
                let task = task(&mut sources);
                known = sources.iter().map(Rc::downgrade).collect();
                tokio::task::spawn_local(async move {
                    tokio::select! {
                        () = task => {}
                        () = done.closed() => {}
                    }
                });
            }
        }
    }
}

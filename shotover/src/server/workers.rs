//! The worker threads. Each has a single-threaded runtime, and shares no socket with another.

use crate::message::{Account, Budget, WorkerSinks};
use crate::observe::Samples;
use crate::seam;
use crate::source::{Accepted, ClientSnapshot, Source, SourceSettings};
use crate::supervisor::Supervisor;
use anyhow::{Context, Result};
use futures_util::future::{FutureExt, LocalBoxFuture, join_all};
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot};

/// A handle to the worker threads, which end when its last clone is dropped.
#[derive(Clone)]
pub(super) struct Workers(Arc<[Inbox]>);

struct Inbox {
    /// The queue's length is bounded by the sources' connection limits.
    commands: mpsc::UnboundedSender<Command>,
    /// Each of the worker's clients holds a clone, so the reference count tells how many it has.
    ticket: Arc<()>,
}

/// The state that one worker thread owns.
struct Worker {
    /// Held weakly, so that a retired source and its chain go with their last client.
    sources: Vec<Weak<Source>>,
    sinks: WorkerSinks,
    account: Rc<Account>,
    supervisor: Supervisor,
}

type Task = Box<dyn FnOnce(&mut Worker) -> LocalBoxFuture<'static, ()> + Send>;

enum Command {
    Serve { source: SocketAddr, client: Accepted, snapshot: Option<Box<ClientSnapshot>>, ticket: Arc<()> },
    Run { task: Task, done: oneshot::Sender<()> },
}

impl Workers {
    pub async fn start(count: usize, stack_size: usize, budget: &Arc<Budget>, supervisor: &Supervisor) -> Result<Self> {
        let mut inboxes = Vec::new();
        for number in 0..count {
            let (sender, commands) = mpsc::unbounded_channel();
            let (name, budget, supervisor) = (format!("worker-{number}"), budget.clone(), supervisor.clone());
            let thread_name = name.clone();
            let work = async move || {
                let worker = Worker {
                    sources: Vec::new(),
                    sinks: WorkerSinks::default(),
                    account: Account::new(budget),
                    supervisor: supervisor.clone(),
                };
                supervisor.watch_worker(name, worker.run(commands)).await;
            };
            seam::spawn_worker(thread_name, stack_size, work).await.context("cannot start a worker")?;
            inboxes.push(Inbox { commands: sender, ticket: Arc::default() });
        }
        Ok(Self(inboxes.into()))
    }

    /// Gives the client to the live worker that has the fewest clients.
    pub fn deal(&self, source: SocketAddr, client: Accepted, snapshot: Option<Box<ClientSnapshot>>) {
        let live = self.0.iter().filter(|inbox| !inbox.commands.is_closed());
        if let Some(inbox) = live.min_by_key(|inbox| Arc::strong_count(&inbox.ticket)) {
            drop(inbox.commands.send(Command::Serve { source, client, snapshot, ticket: inbox.ticket.clone() }));
        }
    }

    /// Replaces the sources on every worker. One whose address stays keeps its clients; one not listed drains.
    pub async fn configure(&self, settings_by_address: &[(SocketAddr, SourceSettings)]) {
        self.run(|| {
            let settings_by_address = settings_by_address.to_vec();
            Box::new(move |worker| {
                worker.configure(settings_by_address);
                async {}.boxed_local()
            })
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

    /// Runs `act` on each source of each worker, and waits for all. Dropping this future cancels them.
    pub async fn await_each_source<F>(&self, act: impl Fn(Rc<Source>) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        self.run(|| {
            let act = act.clone();
            Box::new(move |worker| join_all(worker.sources().map(act)).map(drop).boxed_local())
        })
        .await;
    }

    /// Has each worker hand over what it has sampled.
    pub async fn hand_over(&self, samples: &Arc<Samples>) {
        self.run(|| {
            let samples = samples.clone();
            Box::new(move |_| async move { samples.hand_over() }.boxed_local())
        })
        .await;
    }

    /// Has each worker bring the budget's total up to date.
    #[cfg(test)]
    pub async fn report_use(&self) {
        let report = |worker: &mut Worker| {
            worker.account.report();
            async {}.boxed_local()
        };
        self.run(|| Box::new(report)).await;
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

impl Worker {
    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Serve { source, client, snapshot, ticket } => {
                    let Some(source) = self.sources().find(|it| it.address() == source) else { continue };
                    tokio::task::spawn_local(source.serve(client, snapshot).map(|()| drop(ticket)));
                }
                Command::Run { task, mut done } => {
                    let task = task(&mut self);
                    tokio::task::spawn_local(async move {
                        tokio::select! {
                            biased;
                            () = task => {}
                            () = done.closed() => {}
                        }
                    });
                }
            }
        }
    }

    fn sources(&self) -> impl Iterator<Item = Rc<Source>> {
        self.sources.iter().filter_map(Weak::upgrade)
    }

    fn configure(&mut self, settings_by_address: Vec<(SocketAddr, SourceSettings)>) {
        let mut sources = Vec::from_iter(self.sources());
        for removed in sources.iter().filter(|source| settings_by_address.iter().all(|it| it.0 != source.address())) {
            removed.retire();
        }
        self.sinks.renew(|sinks| {
            for (address, settings) in settings_by_address {
                match sources.iter().find(|source| source.address() == address) {
                    Some(source) => source.reconfigure(settings, sinks),
                    None => sources.push(Source::start(
                        address,
                        settings,
                        sinks,
                        self.account.clone(),
                        self.supervisor.clone(),
                    )),
                }
            }
        });
        self.sources = sources.iter().map(Rc::downgrade).collect();
    }
}

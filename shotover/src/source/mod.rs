//! The side that faces clients: accepting them, their handshakes, their state and their limits.

mod client;
mod connection;
mod handshake;
mod limits;
mod listener;
mod requests;
mod shapes;

pub(crate) use limits::Limits;
pub(crate) use listener::{Accepted, Listener};

use crate::chain::{Sink, SinkFactory};
use crate::cluster::Notice;
use crate::observe::ClientMeter;
use crate::prepared::{Cache, WorkerCache};
use client::Client;
use slab::Slab;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::MissedTickBehavior;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

/// Clients' timeouts are checked this often, all in one pass.
const SWEEP: Duration = Duration::from_millis(500);

/// What each worker makes its own [`Source`] from.
#[derive(Clone)]
pub(crate) struct Blueprint {
    pub limits: Limits,
    pub idle_timeout: Option<Duration>,
    pub tls: Option<TlsAcceptor>,
    pub sink: SinkFactory,
    pub statements: Arc<Cache>,
}

/// One source's clients on one worker.
pub(crate) struct Source {
    settings: Blueprint,
    sink: Rc<dyn Sink>,
    statements: WorkerCache,
    clients: RefCell<Slab<Rc<Client>>>,
    emptied: Notify,
}

impl Source {
    pub fn start(blueprint: &Blueprint) -> Rc<Self> {
        let source = Rc::new(Self {
            settings: blueprint.clone(),
            sink: (blueprint.sink)(),
            statements: WorkerCache::new(blueprint.statements.clone()),
            clients: RefCell::default(),
            emptied: Notify::new(),
        });
        tokio::task::spawn_local(source.clone().look_after_clients());
        source
    }

    /// Serves the client until it leaves.
    pub fn serve(self: &Rc<Self>, accepted: Accepted) -> impl Future<Output = ()> + use<> {
        let meter = ClientMeter::new(accepted.meter.clone(), accepted.address);
        let client = Rc::new(Client::new(self.clone(), accepted.address, meter));
        let membership = Membership { source: self.clone(), key: self.clients.borrow_mut().insert(client.clone()) };
        async move {
            connection::run(&client, accepted).await;
            drop(membership);
        }
    }

    /// Answers what is in flight, and returns when every client has been closed.
    pub async fn drain(&self) {
        self.each_client(|client| client.drain());
        while !self.clients.borrow().is_empty() {
            self.emptied.notified().await;
        }
    }

    async fn look_after_clients(self: Rc<Self>) {
        let mut notices = self.sink.notices();
        let mut sweeps = tokio::time::interval(SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = sweeps.tick() => self.each_client(|client| client.sweep(SWEEP)),
                notice = notices.recv() => match notice {
                    Ok(Notice::Event(event)) => self.each_client(|client| client.tell(&event)),
                    Ok(Notice::StaleLogin(login)) => self.each_client(|client| client.drain_if_logged_in_as(login.as_ref())),
                    Err(RecvError::Lagged(count)) => {
                        warn!("Missed {count} events; closing the clients that wanted them, so that they reconnect");
                        self.each_client(|client| client.drain_if_registered());
                    }
                    Err(RecvError::Closed) => return,
                },
            }
        }
    }

    /// `act` only appends and wakes, so no client comes or goes meanwhile.
    fn each_client(&self, act: impl Fn(&Client)) {
        self.clients.borrow().iter().for_each(|(_, client)| act(client));
    }
}

/// Takes a client off the list, however its task ends.
struct Membership {
    source: Rc<Source>,
    key: usize,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let client = self.source.clients.borrow_mut().remove(self.key);
        client.close();
        if self.source.clients.borrow().is_empty() {
            self.source.emptied.notify_one();
        }
    }
}

//! The side that faces clients: accepting them, their handshakes, their state and their limits.

mod client;
mod connection;
mod context;
mod departure;
mod eviction;
mod handshake;
mod input;
mod limits;
mod listener;
mod mover;
mod opening;
mod recent_events;
mod requests;
mod schedule;
mod shapes;
mod shutdown;
mod snapshot;
mod state;
mod timers;
mod traits;

pub(crate) use context::SourceSettings;

pub(crate) use limits::Limits;
pub(crate) use listener::{Accepted, ClientCounter, Listener};
pub(crate) use mover::{Mover, MovingClient};
pub(crate) use schedule::SharedSchedule;
pub(crate) use snapshot::ClientSnapshot;

use crate::message::{Account, Notice, WorkerSinks};
use crate::supervisor::Supervisor;
use crate::throttle::warn_throttled;
use client::Client;
use context::{Active, SourceContext};
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc};
use tokio::time::MissedTickBehavior;

use tracing::warn;

/// How often clients' timeouts are checked. One such pass over all clients is a sweep.
const SWEEP: Duration = Duration::from_millis(500);
/// Clients that must connect again to log in are closed over this period, which leaves a driver time to replace each.
const RECONNECT_WITHIN: Duration = Duration::from_secs(20);

/// One source's clients on one worker. It lives until it is retired and its last client has gone.
pub(crate) struct Source {
    context: Rc<SourceContext>,
    clients: RefCell<Slab<Rc<Client>>>,
    is_retired: Cell<bool>,
    /// Passes a new sink's notices to the task that runs `look_after_clients`, after a reload.
    resubscriptions: mpsc::UnboundedSender<broadcast::Receiver<Notice>>,
}

impl Source {
    pub fn start(
        address: SocketAddr,
        settings: SourceSettings,
        sinks: &mut WorkerSinks,
        account: Rc<Account>,
        supervisor: Supervisor,
    ) -> Rc<Self> {
        let (resubscriptions, mut subscriptions) = mpsc::unbounded_channel();
        let source = Rc::new(Self {
            context: Rc::new(SourceContext::new(address, Active { sink: (settings.sink)(sinks), settings }, account)),
            clients: RefCell::default(),
            is_retired: Cell::new(false),
            resubscriptions,
        });
        let (mut notices, watched) = (source.context.active().sink.notices(), source.clone());
        tokio::task::spawn_local(async move {
            let task = async || watched.look_after_clients(&mut notices, &mut subscriptions).await;
            supervisor.restarting("sends events and applies timeouts", task).await;
        });
        source
    }

    /// Switches to a new chain for each client's next request. Requests in flight hold on to the old one.
    pub fn reconfigure(&self, settings: SourceSettings, sinks: &mut WorkerSinks) {
        let active = Active { sink: (settings.sink)(sinks), settings };
        if !Arc::ptr_eq(&active.settings.meter, &self.context.active().settings.meter) {
            self.each_client(|client| client.move_to_meter(active.settings.meter.clone()));
        }
        drop(self.resubscriptions.send(active.sink.notices()));
        self.context.activate(active);
        self.is_retired.set(false);
    }

    pub fn address(&self) -> SocketAddr {
        self.context.address
    }

    /// Serves the client until it leaves. `snapshot` is given for a client that moved here from a predecessor.
    pub fn serve(
        self: &Rc<Self>,
        accepted: Accepted,
        snapshot: Option<Box<ClientSnapshot>>,
    ) -> impl Future<Output = ()> + use<> {
        let Accepted { stream, address, slot } = accepted;
        let has_tls = snapshot.is_none() && self.context.active().settings.tls.is_some();
        let client = Client::new(self.context.clone(), address, has_tls, slot);
        let unhandled = snapshot.map(|snapshot| Box::new(client.restore(*snapshot)));
        if unhandled.is_some() {
            self.context.recent_events.each(|_, event| client.send_event(event));
        }
        let listing = ClientListing { source: self.clone(), key: self.clients.borrow_mut().insert(client.clone()) };
        async move {
            connection::run(&client, stream, unhandled).await;
            drop(listing);
        }
    }

    /// Closes each client once what it has in flight is answered.
    pub fn retire(&self) {
        self.is_retired.set(true);
        self.each_client(|client| client.drain());
    }

    /// Retires the source, and returns when every client has been closed.
    pub async fn drain(self: Rc<Self>) {
        self.retire();
        self.until_every_client(|_| false).await;
    }

    async fn look_after_clients(
        &self,
        notices: &mut broadcast::Receiver<Notice>,
        subscriptions: &mut mpsc::UnboundedReceiver<broadcast::Receiver<Notice>>,
    ) {
        let mut sweeps = tokio::time::interval(SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_closed = false;
        while !(self.is_retired.get() && self.clients.borrow().is_empty()) {
            tokio::select! {
                // The old sink's last notices come before the new one's first.
                biased;
                notice = notices.recv(), if !is_closed => match notice {
                    Ok(notice) => self.pass_on(notice),
                    Err(RecvError::Lagged(count)) => {
                        warn!("Missed {count} events; closing the clients that wanted them, so that they reconnect");
                        self.each_client(|client| if client.is_registered() { client.drain() });
                    }
                    Err(RecvError::Closed) => is_closed = true,
                },
                Some(subscription) = subscriptions.recv() => (*notices, is_closed) = (subscription, false),
                _ = sweeps.tick() => self.sweep(),
            }
        }
    }

    fn sweep(&self) {
        self.context.statements.catch_up();
        self.context.account.report();
        self.context.watch_for_outage();
        // Drivers fail over to another proxy only when this one is down, which to them means that it has no connection.
        if let Some(outage) = self.context.outage().filter(|outage| outage.has_serving_sibling) {
            warn_throttled!("{outage}, and turns clients away so that they go to a sibling");
            self.each_client(|client| {
                if !client.is_sibling() {
                    client.drain()
                }
            });
        }
        self.each_client(|client| client.sweep());
    }

    fn pass_on(&self, notice: Notice) {
        match notice {
            Notice::Event(event) => {
                self.each_client(|client| client.send_event(&event));
                self.context.recent_events.push(event);
            }
            Notice::StaleLogin(login) => self.each_client(|client| {
                if client.is_logged_in_as(login.as_ref()) {
                    client.drain()
                }
            }),
            // A client that has yet to send STARTUP may hold the old greeting.
            Notice::LoginsRequired => self.dismiss(RECONNECT_WITHIN, |client| {
                client.is_staying() && (client.is_logged_in_as(None) || client.state().stage.version().is_none())
            }),
        }
    }

    /// Calls `act` on every client. The list is borrowed meanwhile, so `act` must not add or remove one.
    fn each_client(&self, act: impl Fn(&Rc<Client>)) {
        self.clients.borrow().iter().for_each(|(_, client)| act(client));
    }

    /// Returns once `holds` is true of every client that is left.
    async fn until_every_client(&self, holds: impl Fn(&Client) -> bool) {
        while !self.clients.borrow().iter().all(|(_, client)| holds(client)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

/// Takes a client off its source's list and closes it, however the client's task ends.
struct ClientListing {
    source: Rc<Source>,
    key: usize,
}

impl Drop for ClientListing {
    fn drop(&mut self) {
        let client = self.source.clients.borrow_mut().remove(self.key);
        client.close();
    }
}

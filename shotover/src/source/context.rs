//! What one source's clients on one worker have in common.

use super::limits::Limits;
use super::listener::{ClientCounter, Slot};
use super::recent_events::RecentEvents;
use super::schedule::SharedSchedule;
use crate::message::{Account, Outage, Sink, SinkFactory};
use crate::net::proxy_protocol::ProxyProtocol;
use crate::net::tls::Acceptor;
use crate::observe::SourceMeter;
use crate::prepared::{Cache, WorkerCache};
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::presence::Presence;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// How many siblings may keep a connection open to one worker. Further ones must connect for each probe.
const MAX_SIBLINGS: usize = 128;

/// A source's configuration, from which each worker makes its own `Source`.
#[derive(Clone)]
pub(crate) struct SourceSettings {
    pub limits: Limits,
    pub idle_timeout: Option<Duration>,
    pub max_protocol_version: Version,
    pub tls: Option<Acceptor>,
    pub proxy_protocol: Option<ProxyProtocol>,
    pub sink: SinkFactory,
    pub statements: Arc<Cache>,
    pub meter: Arc<SourceMeter>,
    pub schedule: SharedSchedule,
}

/// The settings and the chain in force, which a reload replaces together.
pub(super) struct Active {
    pub settings: SourceSettings,
    pub sink: Rc<dyn Sink>,
}

pub(super) struct SourceContext {
    /// Where the source listens.
    pub address: SocketAddr,
    pub statements: WorkerCache,
    pub account: Rc<Account>,
    /// The answer that siblings get when they probe this proxy.
    pub presence: Cell<Presence>,
    pub recent_events: RecentEvents,
    siblings: ClientCounter,
    active: RefCell<Rc<Active>>,
    /// How many sweeps in a row have found the sink without a node.
    sweeps_in_outage: Cell<u32>,
}

impl SourceContext {
    pub fn new(address: SocketAddr, active: Active, account: Rc<Account>) -> Self {
        let statements = WorkerCache::new(active.settings.statements.clone());
        Self {
            address,
            statements,
            account,
            presence: Cell::new(Presence::Serving),
            recent_events: RecentEvents::default(),
            siblings: ClientCounter::default(),
            active: Rc::new(active).into(),
            sweeps_in_outage: Cell::new(0),
        }
    }

    #[inline]
    pub fn active(&self) -> Rc<Active> {
        self.active.borrow().clone()
    }

    #[inline]
    pub fn limits(&self) -> Limits {
        self.active.borrow().settings.limits
    }

    /// The sink's outage, once it has outlasted a sweep. A lone node is down for a moment whenever a connection breaks.
    #[inline]
    pub fn outage(&self) -> Option<Outage> {
        (self.sweeps_in_outage.get() > 1).then(|| self.active().sink.outage())?
    }

    pub fn sibling_slot(&self) -> Option<Slot> {
        (self.siblings.count() < MAX_SIBLINGS).then(|| self.siblings.slot())
    }

    pub fn watch_for_outage(&self) {
        self.sweeps_in_outage.update(|count| self.active().sink.outage().map_or(0, |_| count.saturating_add(1)));
    }

    pub fn activate(&self, active: Active) {
        self.active.replace(Rc::new(active));
    }
}

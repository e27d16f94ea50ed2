//! Accepts clients, up to a source's `connection_limit`.

use crate::net::is_out_of_resources;
use crate::net::ports::Port;
use crate::observe::{Limit, SourceMeter};
use crate::throttle::warn_throttled;
use anyhow::{Context, Result};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};
use tokio::sync::watch;
use tracing::debug;

const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    source: String,
    address: SocketAddr,
    /// `None` while a hard limit keeps it closed.
    port: Option<Port>,
    limit: usize,
    is_hard_limit: bool,
    slots: Slots,
    meter: Arc<SourceMeter>,
}

/// How many clients a source has. It outlives a reload, which replaces the listener.
#[derive(Clone, Default)]
pub(crate) struct Slots(Arc<watch::Sender<usize>>);

/// One client's place under the limit.
pub(crate) struct Slot(Slots);

impl Slots {
    /// Whatever the limit says.
    pub fn take(&self) -> Slot {
        self.0.send_modify(|used| *used += 1);
        Slot(self.clone())
    }

    pub fn used(&self) -> usize {
        *self.0.borrow()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.send_modify(|used| *used -= 1);
    }
}

/// A client on its way to a worker.
pub(crate) struct Accepted {
    pub stream: std::net::TcpStream,
    pub address: SocketAddr,
    pub slot: Slot,
    pub meter: Arc<SourceMeter>,
}

impl Listener {
    pub fn bind(source: &str, address: SocketAddr, limit: usize, is_hard_limit: bool) -> Result<Self> {
        let port = Port::open(address).with_context(|| format!("cannot listen on {address}"))?;
        let meter = SourceMeter::named(source);
        meter.connection_limit.set(limit.try_into().unwrap_or(i64::MAX));
        let (port, slots) = (Some(port), Slots::default());
        Ok(Self { source: source.into(), address, port, limit, is_hard_limit, slots, meter })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Counts the clients of an earlier listener as its own.
    pub fn count_with(&mut self, slots: &Slots) {
        self.slots = slots.clone();
    }

    /// Outlasts any failure, running out of descriptors included.
    pub async fn accept(&mut self) -> Accepted {
        self.until_slot_is_free().await;
        loop {
            match self.try_accept().await {
                Ok((stream, address)) => {
                    return Accepted { stream, address, slot: self.slots.take(), meter: self.meter.clone() };
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => debug!("A client left early"),
                Err(error) => {
                    self.meter.accept_failures.increment();
                    let hint = if is_out_of_resources(&error) { "; out of file descriptors or memory" } else { "" };
                    warn_throttled!(
                        "Source {:?} cannot accept clients on {}: {error}{hint}",
                        self.source,
                        self.address
                    );
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    async fn until_slot_is_free(&mut self) {
        if self.slots.used() >= self.limit {
            Limit::Connections.note_refusal();
            let fate = if self.is_hard_limit { "are refused" } else { "wait" };
            self.port.take_if(|_| self.is_hard_limit);
            warn_throttled!("Source {:?} is at its connection_limit ({}); new clients {fate}", self.source, self.limit);
            drop(self.slots.0.subscribe().wait_for(|&used| used < self.limit).await);
        }
    }

    async fn try_accept(&mut self) -> io::Result<(std::net::TcpStream, SocketAddr)> {
        let port = match &mut self.port {
            Some(port) => port,
            closed => closed.insert(Port::open(self.address).inspect_err(|_| self.meter.listen_failures.increment())?),
        };
        let (stream, address) = port.accept().await?;
        Ok((stream.into_std()?, address))
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source {:?} is listening on {}", self.source, self.address)
    }
}

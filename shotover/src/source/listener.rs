//! Accepts clients, up to a source's `connection_limit`.

use crate::net::is_out_of_resources;
use crate::net::ports::{Port, Ports};
use crate::observe::{Limit, Meters, SourceMeter};
use crate::seam::{self, DetachedStream};
use crate::throttle::warn_throttled;
use crate::watched::Watched;
use anyhow::{Context, Result};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};
use tracing::debug;

const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    address: SocketAddr,
    ports: Ports,
    /// `None` while `hard_connection_limit` keeps the port closed.
    port: Option<Port>,
    limit: usize,
    is_hard_limit: bool,
    counter: ClientCounter,
}

/// Counts a source's clients in and out.
#[derive(Clone)]
pub(crate) struct ClientCounter {
    clients: Arc<Watched<usize>>,
    meter: Arc<SourceMeter>,
}

impl ClientCounter {
    /// Takes a connection slot, even if the limit has been reached.
    pub fn admit(&self, stream: DetachedStream, address: SocketAddr) -> Accepted {
        self.clients.modify(|count| *count += 1);
        Accepted { stream, address, slot: Slot(self.clients.clone()), meter: self.meter.clone() }
    }
}

/// One client's share of `connection_limit`, given back when it is dropped.
pub(super) struct Slot(Arc<Watched<usize>>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.modify(|count| *count -= 1);
    }
}

/// A client on its way to a worker.
pub(crate) struct Accepted {
    pub(super) stream: DetachedStream,
    pub(super) address: SocketAddr,
    pub(super) slot: Slot,
    pub(super) meter: Arc<SourceMeter>,
}

impl Listener {
    pub fn bind(
        ports: &Ports,
        meters: &Meters,
        source: &str,
        address: SocketAddr,
        limit: usize,
        is_hard_limit: bool,
    ) -> Result<Self> {
        let port = ports.open(address).with_context(|| format!("cannot listen on {address}"))?;
        let meter = meters.source(source);
        meter.connection_limit.set(limit.try_into().unwrap_or(i64::MAX));
        let counter = ClientCounter { clients: Arc::default(), meter };
        Ok(Self { address, ports: ports.clone(), port: Some(port), limit, is_hard_limit, counter })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn name(&self) -> &str {
        &self.counter.meter.name
    }

    /// Takes on the client count of the listener that this one replaces, so that the limit holds across a reload.
    pub fn inherit_count(&mut self, earlier: &ClientCounter) {
        self.counter.clients = earlier.clients.clone();
    }

    pub fn counter(&self) -> ClientCounter {
        self.counter.clone()
    }

    /// Waits for a free slot and then a client. Retries after any failure, running out of descriptors included.
    pub async fn accept(&mut self) -> Accepted {
        self.until_slot_is_free().await;
        loop {
            match self.try_accept().await {
                Ok((stream, address)) => {
                    return self.counter.admit(stream, address);
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => debug!("A client left early"),
                Err(error) => {
                    self.counter.meter.accept_failures.increment();
                    let hint = if is_out_of_resources(&error) { "; out of file descriptors or memory" } else { "" };
                    warn_throttled!(
                        "Source {:?} cannot accept clients on {}: {error}{hint}",
                        self.name(),
                        self.address
                    );
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    async fn until_slot_is_free(&mut self) {
        if *self.counter.clients.borrow() >= self.limit {
            Limit::Connections.note_refusal();
            let fate = if self.is_hard_limit { "are refused" } else { "wait" };
            self.port.take_if(|_| self.is_hard_limit);
            warn_throttled!("Source {:?} is at its connection_limit ({}); new clients {fate}", self.name(), self.limit);
            self.counter.clients.wait_for(|&used| used < self.limit).await;
        }
    }

    async fn try_accept(&mut self) -> io::Result<(DetachedStream, SocketAddr)> {
        let port = match &mut self.port {
            Some(port) => port,
            closed => closed
                .insert(self.ports.open(self.address).inspect_err(|_| self.counter.meter.listen_failures.increment())?),
        };
        let (stream, address) = port.accept().await?;
        Ok((seam::detach(stream)?, address))
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source {:?} is listening on {}", self.name(), self.address)
    }
}

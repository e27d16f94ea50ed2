//! Accepts clients, up to a source's `connection_limit`.

use crate::net::is_out_of_resources;
use crate::net::ports::{Port, Ports};
use crate::observe::{Limit, SourceMeter};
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
    meter: Arc<SourceMeter>,
}

/// Counts a source's clients in and out.
#[derive(Clone, Default)]
pub(crate) struct ClientCounter(Arc<Watched<usize>>);

impl ClientCounter {
    pub fn count(&self) -> usize {
        *self.0.borrow()
    }

    /// Takes a connection slot, even if the limit has been reached.
    pub(super) fn slot(&self) -> Slot {
        self.0.modify(|count| *count += 1);
        Slot(self.0.clone())
    }

    pub fn admit(&self, stream: DetachedStream, address: SocketAddr) -> Accepted {
        Accepted { stream, address, slot: self.slot() }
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
}

impl Listener {
    pub fn bind(
        ports: &Ports,
        meter: Arc<SourceMeter>,
        address: SocketAddr,
        limit: usize,
        is_hard_limit: bool,
    ) -> Result<Self> {
        let port = ports.open(address).with_context(|| format!("cannot listen on {address}"))?;
        let counter = ClientCounter::default();
        Ok(Self { address, ports: ports.clone(), port: Some(port), limit, is_hard_limit, counter, meter })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn name(&self) -> &str {
        &self.meter.name
    }

    /// Puts the limit in force. It applies to the clients of `counter`, so that it can hold across a reload.
    pub fn begin_counting(&mut self, counter: ClientCounter) {
        self.meter.connection_limit.set(self.limit.try_into().unwrap_or(i64::MAX));
        self.counter = counter;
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
                    self.meter.accept_failures.increment();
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
        if self.counter.count() >= self.limit {
            Limit::Connections.note_refusal();
            let fate = if self.is_hard_limit { "are refused" } else { "wait" };
            self.port.take_if(|_| self.is_hard_limit);
            warn_throttled!("Source {:?} is at its connection_limit ({}); new clients {fate}", self.name(), self.limit);
            self.counter.0.wait_for(|&used| used < self.limit).await;
        }
    }

    async fn try_accept(&mut self) -> io::Result<(DetachedStream, SocketAddr)> {
        let port = match &mut self.port {
            Some(port) => port,
            closed => {
                closed.insert(self.ports.open(self.address).inspect_err(|_| self.meter.listen_failures.increment())?)
            }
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

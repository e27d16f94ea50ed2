//! Accepts clients, up to a source's `connection_limit`.

use crate::net::is_out_of_resources;
use crate::throttle::warn_throttled;
use anyhow::{Context, Result};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::debug;

/// Room for a whole fleet of applications reconnecting at once. The kernel may allow less.
const BACKLOG: u32 = 4096;
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    source: String,
    address: SocketAddr,
    /// `None` while a hard limit keeps the port closed.
    socket: Option<TcpListener>,
    limit: usize,
    is_hard_limit: bool,
    slots: Arc<Semaphore>,
}

/// A client on its way to a worker.
pub(crate) struct Accepted {
    pub(super) stream: std::net::TcpStream,
    pub(super) address: SocketAddr,
    pub(super) slot: OwnedSemaphorePermit,
}

impl Listener {
    pub fn bind(source: &str, address: SocketAddr, limit: usize, is_hard_limit: bool) -> Result<Self> {
        let socket = listen(address).with_context(|| format!("cannot listen on {address}"))?;
        let slots = Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
        Ok(Self { source: source.into(), address, socket: Some(socket), limit, is_hard_limit, slots })
    }

    /// Outlasts any failure, running out of descriptors included.
    pub async fn accept(&mut self) -> Accepted {
        let slot = self.free_slot().await;
        loop {
            match self.try_accept().await {
                Ok((stream, address)) => return Accepted { stream, address, slot },
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => debug!("A client left early"),
                Err(error) => {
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

    async fn free_slot(&mut self) -> OwnedSemaphorePermit {
        if self.slots.available_permits() == 0 {
            let fate = if self.is_hard_limit { "are refused" } else { "wait" };
            warn_throttled!("Source {:?} is at its connection_limit ({}); new clients {fate}", self.source, self.limit);
            self.socket.take_if(|_| self.is_hard_limit);
        }
        self.slots.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    async fn try_accept(&mut self) -> io::Result<(std::net::TcpStream, SocketAddr)> {
        let socket = match &mut self.socket {
            Some(socket) => socket,
            closed => closed.insert(listen(self.address)?),
        };
        let (stream, address) = socket.accept().await?;
        Ok((stream.into_std()?, address))
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit both. Keepalive finds clients that vanished without closing.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source {:?} is listening on {}", self.source, self.address)
    }
}

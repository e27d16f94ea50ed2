//! The server's listening sockets.
//!
//! Whoever asks for an address that is already open gets the same socket. So a reload never closes a
//! port that it keeps, and an upgrade can pass every port on without knowing what each is for.

use parking_lot::Mutex;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

/// Room for a whole fleet of applications reconnecting at once. The kernel may allow less.
const BACKLOG: u32 = 4096;

#[derive(Clone, Default)]
pub(crate) struct Ports(Arc<Shared>);

#[derive(Default)]
struct Shared {
    open: Mutex<Vec<(SocketAddr, Weak<TcpListener>)>>,
    /// The sockets of the process that this one replaces.
    inherited: Mutex<Vec<std::net::TcpListener>>,
    is_paused: watch::Sender<bool>,
}

/// The socket closes with the last port that has it.
pub(crate) struct Port {
    listener: Arc<TcpListener>,
    ports: Ports,
}

impl Ports {
    /// Call it on the control thread.
    pub fn open(&self, address: SocketAddr) -> io::Result<Port> {
        let mut open = self.0.open.lock();
        open.retain(|(_, listener)| listener.strong_count() > 0);
        if let Some(listener) = open.iter().find(|(open, _)| *open == address).and_then(|it| it.1.upgrade()) {
            return Ok(Port { listener, ports: self.clone() });
        }
        let mut inherited = self.0.inherited.lock();
        let position = inherited.iter().position(|it| it.local_addr().is_ok_and(|it| it == address));
        let listener = Arc::new(match position.map(|index| inherited.swap_remove(index)) {
            Some(inherited) => inherited.set_nonblocking(true).and_then(|()| TcpListener::from_std(inherited))?,
            None => bind(address)?,
        });
        open.push((listener.local_addr()?, Arc::downgrade(&listener)));
        Ok(Port { listener, ports: self.clone() })
    }

    /// While another process shares the ports, only one of the two accepts.
    pub fn set_accepting(&self, is_accepting: bool) {
        self.0.is_paused.send_replace(!is_accepting);
    }

    /// Copies of the open sockets, for the process that replaces this one.
    pub fn duplicate_all(&self) -> io::Result<Vec<OwnedFd>> {
        let open: Vec<_> = self.0.open.lock().iter().filter_map(|(_, listener)| listener.upgrade()).collect();
        open.iter().map(|listener| listener.as_fd().try_clone_to_owned()).collect()
    }

    /// Offers these to `open`, and closes whatever is left of the last offer.
    pub fn inherit(&self, sockets: Vec<OwnedFd>) {
        *self.0.inherited.lock() = sockets.into_iter().map(Into::into).collect();
    }
}

impl Port {
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let mut is_paused = self.ports.0.is_paused.subscribe();
        loop {
            let is_ours = !*is_paused.borrow_and_update();
            tokio::select! {
                biased;
                _ = is_paused.changed() => {}
                accepted = self.listener.accept(), if is_ours => return accepted,
            }
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit both. Keepalive finds clients that vanished without closing.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

//! The listening sockets of the process.
//!
//! Whoever asks for an address that is already open gets the same socket. So a reload never closes a
//! port that it keeps, and an upgrade can pass every port on without knowing what each is for.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

/// Room for a whole fleet of applications reconnecting at once. The kernel may allow less.
const BACKLOG: u32 = 4096;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { open: Vec::new(), inherited: Vec::new() });
static IS_ACCEPTING: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(true));

struct Registry {
    open: Vec<(SocketAddr, Weak<TcpListener>)>,
    /// From the process that this one replaces.
    inherited: Vec<std::net::TcpListener>,
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The socket closes with the last copy.
#[derive(Clone)]
pub(crate) struct Port(Arc<TcpListener>);

impl Port {
    /// Call it on the control thread.
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let mut registry = registry();
        registry.open.retain(|(_, listener)| listener.strong_count() > 0);
        if let Some(listener) = registry.open.iter().find(|(open, _)| *open == address).and_then(|it| it.1.upgrade()) {
            return Ok(Self(listener));
        }
        let position = registry.inherited.iter().position(|it| it.local_addr().is_ok_and(|it| it == address));
        let listener = Arc::new(match position.map(|index| registry.inherited.swap_remove(index)) {
            Some(inherited) => inherited.set_nonblocking(true).and_then(|()| TcpListener::from_std(inherited))?,
            None => bind(address)?,
        });
        registry.open.push((listener.local_addr()?, Arc::downgrade(&listener)));
        Ok(Self(listener))
    }

    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let mut is_accepting = IS_ACCEPTING.subscribe();
        loop {
            let is_ours = *is_accepting.borrow_and_update();
            tokio::select! {
                biased;
                _ = is_accepting.changed() => {}
                accepted = self.0.accept(), if is_ours => return accepted,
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

/// While another process shares the ports, only one of the two accepts.
pub(crate) fn set_accepting(is_accepting: bool) {
    IS_ACCEPTING.send_replace(is_accepting);
}

/// Copies of the open ports, for a successor.
pub(crate) fn duplicate_all() -> io::Result<Vec<OwnedFd>> {
    let open: Vec<_> = registry().open.iter().filter_map(|(_, listener)| listener.upgrade()).collect();
    open.iter().map(|listener| listener.as_fd().try_clone_to_owned()).collect()
}

/// Offers these to `Port::open`, and closes whatever is left of the last offer.
pub(crate) fn inherit(sockets: Vec<OwnedFd>) {
    registry().inherited = sockets.into_iter().map(Into::into).collect();
}

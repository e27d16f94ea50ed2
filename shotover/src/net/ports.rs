//! The server's listening sockets.
//!
//! Whoever asks for an address that is already open gets the same socket. So a reload never closes a
//! port that it keeps, and an upgrade can pass every port on without knowing what each is for.

use crate::seam::{self, TcpListener, TcpStream};
use crate::watched::Watched;
use parking_lot::Mutex;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

#[derive(Clone, Default)]
pub(crate) struct Ports(Arc<Shared>);

#[derive(Default)]
struct Shared {
    open: Mutex<Vec<(SocketAddr, Weak<TcpListener>)>>,
    /// The sockets of the process that this one replaces.
    inherited: Mutex<Vec<std::net::TcpListener>>,
    is_paused: Watched<bool>,
}

/// A handle to a listening socket, which closes when its last `Port` is dropped.
pub(crate) struct Port {
    listener: Arc<TcpListener>,
    ports: Ports,
}

impl Ports {
    /// Listens on `address`, reusing a socket that is open or inherited. Call it on the control thread.
    pub fn open(&self, address: SocketAddr) -> io::Result<Port> {
        let mut open = self.0.open.lock();
        open.retain(|(_, listener)| listener.strong_count() > 0);
        if let Some(listener) = open.iter().find(|(open, _)| *open == address).and_then(|it| it.1.upgrade()) {
            return Ok(Port { listener, ports: self.clone() });
        }
        let mut inherited = self.0.inherited.lock();
        let position = inherited.iter().position(|it| it.local_addr().is_ok_and(|it| it == address));
        let listener = Arc::new(match position.map(|index| inherited.swap_remove(index)) {
            Some(inherited) => seam::inherit_listener(inherited)?,
            None => seam::listen(address)?,
        });
        open.push((listener.local_addr()?, Arc::downgrade(&listener)));
        Ok(Port { listener, ports: self.clone() })
    }

    /// Pauses or resumes accepting on every port. In an upgrade, only one of the two processes may accept.
    pub fn set_accepting(&self, is_accepting: bool) {
        self.0.is_paused.modify(|is_paused| *is_paused = !is_accepting);
    }

    /// Copies of the open sockets, for the process that replaces this one.
    pub fn duplicate_all(&self) -> io::Result<Vec<OwnedFd>> {
        let open: Vec<_> = self.0.open.lock().iter().filter_map(|(_, listener)| listener.upgrade()).collect();
        open.iter().map(|listener| seam::duplicate(&**listener)).collect()
    }

    /// Keeps a predecessor's sockets for `open` to use, and closes those of the previous call that it did not use.
    pub fn inherit(&self, sockets: Vec<OwnedFd>) {
        *self.0.inherited.lock() = sockets.into_iter().map(Into::into).collect();
    }
}

impl Port {
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let is_paused = &self.ports.0.is_paused;
        loop {
            let (changed, is_ours) = (is_paused.changed(), !*is_paused.borrow());
            tokio::select! {
                biased;
                () = changed => {}
                accepted = self.listener.accept(), if is_ours => return accepted,
            }
        }
    }
}

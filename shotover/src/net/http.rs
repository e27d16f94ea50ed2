//! Serves HTTP on one of the process's [`Port`]s.

use super::ports::Port;
use crate::throttle::warn_throttled;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::oneshot;

/// Dropping it stops the server. Requests that have begun are finished.
pub(crate) struct Server {
    _running: oneshot::Sender<()>,
}

/// Call it on the control thread. Two servers may share an address for the moment that a reload takes.
pub(crate) fn serve(address: SocketAddr, routes: axum::Router) -> io::Result<Server> {
    let (running, stopped) = oneshot::channel();
    let serving = axum::serve(Port::open(address)?, routes).with_graceful_shutdown(async { drop(stopped.await) });
    tokio::spawn(serving.into_future());
    Ok(Server { _running: running })
}

impl axum::serve::Listener for Port {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            match Port::accept(self).await {
                Ok(accepted) => return accepted,
                Err(error) => warn_throttled!("Cannot accept HTTP clients: {error}"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.address()
    }
}

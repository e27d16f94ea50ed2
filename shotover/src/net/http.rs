//! Serves HTTP on one of the process's [`Port`]s.

use super::ports::Port;
use crate::throttle::warn_throttled;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// Past this the oldest is closed, so that idle ones can neither use up descriptors nor keep a health check out.
const MOST_CONNECTIONS: usize = 128;

/// Dropping it stops the server. Requests that have begun are finished.
pub(crate) struct Server {
    _running: watch::Sender<()>,
}

/// Call it on the control thread. Two servers may share an address for the moment that a reload takes.
pub(crate) fn serve(address: SocketAddr, routes: Router) -> io::Result<Server> {
    let (running, stopped) = watch::channel(());
    tokio::spawn(accept(Port::open(address)?, routes, stopped));
    Ok(Server { _running: running })
}

async fn accept(port: Port, routes: Router, mut stopped: watch::Receiver<()>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = tokio::select! {
            accepted = port.accept() => accepted,
            _ = stopped.changed() => return,
        };
        match accepted {
            Ok((socket, _)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() == MOST_CONNECTIONS {
                    connections.pop_front().inspect(|oldest| oldest.abort());
                }
                connections.push_back(tokio::spawn(answer(socket, routes.clone(), stopped.clone())));
            }
            Err(error) => {
                warn_throttled!("Cannot accept HTTP clients: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn answer(socket: TcpStream, routes: Router, mut stopped: watch::Receiver<()>) {
    let mut connection =
        pin!(http1::Builder::new().serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)));
    tokio::select! {
        _ = &mut connection => return,
        _ = stopped.changed() => connection.as_mut().graceful_shutdown(),
    }
    drop(connection.await);
}

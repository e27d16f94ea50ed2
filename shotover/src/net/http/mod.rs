//! Serves HTTP on the server's [`Ports`].

#![expect(clippy::disallowed_types, reason = "it needs `closed`, and no request to Cassandra depends on its order")]

mod access;

pub(crate) use access::{CHANGES, Token};

use super::ports::{Port, Ports};
use crate::throttle::warn_throttled;
use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;

use crate::seam::TcpStream;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// An endpoint closes its oldest connection beyond this many, so that idle ones can neither use up descriptors
/// nor keep a health check out.
const MAX_CONNECTIONS: usize = 128;
/// How long a stopped endpoint waits for the clients that it has accepted.
const LAST_REQUESTS_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts the server's HTTP endpoints, and stops them all when the server stops.
#[derive(Clone)]
pub(crate) struct Http {
    ports: Ports,
    token: access::SharedToken,
    /// Every endpoint and connection holds a receiver, so none left means that all have finished.
    is_ending: watch::Sender<bool>,
}

/// A running HTTP endpoint. Dropping it stops it: idle connections are closed, and the others get one more answer.
pub(crate) struct Endpoint {
    _running: watch::Sender<()>,
}

#[derive(Clone)]
struct Stop {
    own: watch::Receiver<()>,
    all: watch::Receiver<bool>,
}

impl Stop {
    async fn until_due(&mut self) {
        tokio::select! {
            biased;
            _ = self.own.changed() => {}
            _ = self.all.wait_for(|&is_ending| is_ending) => {}
        }
    }
}

impl Http {
    pub fn new(ports: Ports) -> Self {
        Self { ports, token: Default::default(), is_ending: watch::Sender::new(false) }
    }

    /// Sets what every endpoint asks for, from its next request on.
    pub fn set_token(&self, token: Option<Token>) {
        *self.token.lock() = token;
    }

    /// Serves `routes`. Call it on the control thread. Two endpoints may share an address during a reload.
    pub fn serve(&self, address: SocketAddr, routes: Router) -> io::Result<Endpoint> {
        let running = watch::Sender::new(());
        let stop = Stop { own: running.subscribe(), all: self.is_ending.subscribe() };
        let routes = routes.layer(middleware::from_fn_with_state(self.token.clone(), access::guard));
        tokio::spawn(accept(self.ports.open(address)?, routes, stop));
        Ok(Endpoint { _running: running })
    }

    /// Stops every endpoint, for good.
    pub fn stop_all(&self) {
        self.is_ending.send_replace(true);
    }

    /// Stops every endpoint, and returns when the last connection has closed.
    pub async fn finish(&self) {
        self.stop_all();
        self.is_ending.closed().await;
    }
}

async fn accept(port: Port, routes: Router, mut stop: Stop) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.until_due() => return,
            accepted = port.accept() => accepted,
        };
        match accepted {
            Ok((socket, peer)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() == MAX_CONNECTIONS {
                    connections.pop_front().inspect(|oldest| oldest.abort());
                }
                connections.push_back(tokio::spawn(answer(socket, peer, routes.clone(), stop.clone())));
            }
            Err(error) => {
                warn_throttled!("Cannot accept HTTP clients: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn answer(socket: TcpStream, peer: SocketAddr, routes: Router, mut stop: Stop) {
    let (routes, has_asked) = (TowerToHyperService::new(routes), Notify::new());
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(peer);
        has_asked.notify_one();
        routes.call(request)
    });
    let mut connection = pin!(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = stop.until_due() => {}
    }
    let finishing = async {
        tokio::select! {
            biased;
            _ = &mut connection => return,
            // Wait for a first request, or hyper closes the connection unanswered, and clients do not retry that.
            () = has_asked.notified() => connection.as_mut().graceful_shutdown(),
        }
        drop(connection.await);
    };
    drop(timeout(LAST_REQUESTS_TIMEOUT, finishing).await);
}

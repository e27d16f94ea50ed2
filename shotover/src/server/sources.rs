//! The sources that are listening now.

use super::workers::Workers;
use crate::seam;
use crate::source::{Baggage, Blueprint, Listener, Reception};
use crate::supervisor::Supervisor;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use tokio::task::JoinSet;
use tracing::info;

pub(super) struct Sources {
    workers: Workers,
    supervisor: Supervisor,
    listening: Vec<Listening>,
    acceptors: JoinSet<()>,
}

struct Listening {
    address: SocketAddr,
    has_tls: bool,
    reception: Reception,
}

impl Sources {
    pub fn new(workers: Workers, supervisor: Supervisor) -> Self {
        Self { workers, supervisor, listening: Vec::new(), acceptors: JoinSet::new() }
    }

    /// A source is known by its address: one that keeps it keeps its port open and its clients connected.
    pub async fn replace(&mut self, sources: Vec<(Listener, Blueprint)>) {
        self.stop_accepting().await;
        let blueprints: Vec<_> = sources.iter().map(|(listener, it)| (listener.address(), it.clone())).collect();
        self.workers.configure(&blueprints).await;

        let before = std::mem::take(&mut self.listening);
        for (mut listener, blueprint) in sources {
            let address = listener.address();
            match before.iter().find(|source| source.address == address) {
                Some(kept) => listener.succeed(&kept.reception),
                None => info!("{listener}"),
            }
            self.listening.push(Listening {
                address,
                has_tls: blueprint.tls.is_some(),
                reception: listener.reception(),
            });
            let (workers, supervisor) = (self.workers.clone(), self.supervisor.clone());
            self.acceptors.spawn_local(async move {
                let accept = async || loop {
                    workers.deal(address, listener.accept().await, None);
                };
                supervisor.restarting("accepts clients", accept).await;
            });
        }
    }

    /// Closes the ports that nothing else holds.
    pub async fn stop_accepting(&mut self) {
        self.acceptors.shutdown().await;
    }

    pub fn can_adopt(&self, source: SocketAddr) -> bool {
        self.adopter(source).is_some()
    }

    /// Serves a predecessor's client, and says whether there was a source for it.
    pub fn adopt(&self, source: SocketAddr, socket: OwnedFd, baggage: Baggage) -> bool {
        let (Some(adopter), Ok(stream)) = (self.adopter(source), seam::inherit_stream(socket)) else { return false };
        let client = adopter.reception.admit(stream, baggage.address);
        self.workers.deal(source, client, Some(Box::new(baggage)));
        true
    }

    fn adopter(&self, address: SocketAddr) -> Option<&Listening> {
        self.listening.iter().find(|source| source.address == address && !source.has_tls)
    }
}

//! The sources that are listening now.

use super::workers::Workers;
use crate::cluster::RunningCluster;
use crate::seam;
use crate::source::{ClientCounter, ClientSnapshot, Listener, SourceSettings};
use crate::supervisor::Supervisor;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use tokio::task::JoinSet;
use tracing::info;

pub(super) struct Sources {
    workers: Workers,
    supervisor: Supervisor,
    listening: Vec<Listening>,
    acceptors: JoinSet<()>,
}

struct Listening {
    name: String,
    address: SocketAddr,
    has_tls: bool,
    has_proxy_protocol: bool,
    counter: ClientCounter,
}

impl Listening {
    /// Whether a client that dials `address` comes straight here. Only an address of this machine can be bound.
    fn is_at(&self, address: SocketAddr) -> bool {
        let listens_everywhere = self.address.ip().is_unspecified() && self.address.port() == address.port();
        self.address == address || listens_everywhere && seam::listen((address.ip(), 0).into()).is_ok()
    }
}

impl Sources {
    pub fn new(workers: Workers, supervisor: Supervisor) -> Self {
        Self { workers, supervisor, listening: Vec::new(), acceptors: JoinSet::new() }
    }

    /// Replaces all sources. One whose address stays the same keeps its port open and its clients connected.
    pub async fn replace(&mut self, sources: Vec<(Listener, SourceSettings)>) {
        self.stop_accepting().await;
        let settings_by_address: Vec<_> =
            sources.iter().map(|(listener, it)| (listener.address(), it.clone())).collect();
        self.workers.configure(&settings_by_address).await;

        let before = std::mem::take(&mut self.listening);
        for (mut listener, settings) in sources {
            let address = listener.address();
            let kept = before.iter().find(|source| source.address == address).map(|kept| kept.counter.clone());
            if kept.is_none() {
                info!("{listener}");
            }
            let counter = kept.unwrap_or_default();
            listener.begin_counting(counter.clone());
            self.listening.push(Listening {
                name: settings.meter.name.clone(),
                address,
                has_tls: settings.tls.is_some(),
                has_proxy_protocol: settings.proxy_protocol.is_some(),
                counter,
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

    /// Stops accepting clients, and closes the ports that nothing else holds.
    pub async fn stop_accepting(&mut self) {
        self.acceptors.shutdown().await;
    }

    /// Whether any source's clients come by way of another address, which other proxies may stand behind too.
    pub fn is_behind_balancer(&self, clusters: &[Arc<RunningCluster>]) -> bool {
        self.listening.iter().any(|source| {
            let own = clusters.iter().filter(|running| running.cluster.chain() == source.name);
            source.has_proxy_protocol || own.filter_map(|it| it.cluster.advertised()).any(|it| !source.is_at(it))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.listening.is_empty()
    }

    pub fn client_count(&self) -> usize {
        self.listening.iter().map(|source| source.counter.count()).sum()
    }

    pub fn can_adopt(&self, source: SocketAddr) -> bool {
        self.adopter(source).is_some()
    }

    /// Serves a predecessor's client, and says whether there was a source for it.
    pub fn adopt(&self, source: SocketAddr, socket: OwnedFd, snapshot: ClientSnapshot) -> bool {
        let (Some(adopter), Ok(stream)) = (self.adopter(source), seam::inherit_stream(socket)) else { return false };
        let client = adopter.counter.admit(stream, snapshot.address);
        self.workers.deal(source, client, Some(Box::new(snapshot)));
        true
    }

    fn adopter(&self, address: SocketAddr) -> Option<&Listening> {
        self.listening.iter().find(|source| source.address == address && !source.has_tls)
    }
}

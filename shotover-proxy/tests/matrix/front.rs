//! What a driver connects to: a cell's proxies or, for expected values, the node itself.

use std::net::SocketAddr;

use futures_util::future::join_all;
use test_helpers::loopback;
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::relay::Relay;

use crate::backend::{self, Backend, identity_keys};
use crate::cells::{Cell, Sink};

pub enum Front {
    Proxies(Vec<Proxy>),
    /// The node behind a plain TCP relay, which can be stopped without disturbing other tests.
    Direct(Relay, SocketAddr),
}

impl Front {
    pub async fn proxies(cell: &Cell, backend: &Backend) -> Self {
        let builders = builders(cell, backend);
        // One certificate for all, because cdrs-tokio expects the contact point's name of every host.
        let names: Vec<_> = builders.iter().map(|builder| builder.address().ip()).collect();
        let identity = cell.tls.then(|| backend.cluster.authority().issue(&names));
        let mut proxies = Vec::new();
        for mut builder in builders {
            if let Some(identity) = &identity {
                builder = builder.source_key("tls", identity_keys(identity)).sink_key("tls", backend.sink_tls());
            }
            proxies.push(builder.workers(2).start().await);
        }
        Self::Proxies(proxies)
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        match self {
            Self::Proxies(proxies) => proxies.iter().map(Proxy::address).collect(),
            Self::Direct(_, address) => vec![*address],
        }
    }

    pub async fn stop(&mut self) {
        match self {
            Self::Proxies(proxies) => {
                join_all(proxies.iter_mut().map(Proxy::stop)).await;
            }
            Self::Direct(relay, _) => relay.close().await,
        }
    }

    pub async fn start_again(&mut self) {
        match self {
            Self::Proxies(proxies) => {
                join_all(proxies.iter_mut().map(Proxy::restart)).await;
            }
            Self::Direct(relay, _) => relay.open(),
        }
    }
}

fn builders(cell: &Cell, backend: &Backend) -> Vec<ProxyBuilder> {
    let nodes = backend.cluster.nodes();
    match cell.sink {
        Sink::Cluster => {
            let racks: Vec<_> = nodes.iter().cycle().take(cell.proxies).map(|node| node.rack.as_str()).collect();
            backend.proxies(&racks)
        }
        // This sink lets drivers see the nodes' addresses, so each node has a proxy at its own.
        Sink::Single => {
            let port = loopback::reserve_port();
            let beside = |node: SocketAddr| backend::builder().single_sink(node).listen((node.ip(), port).into());
            nodes.iter().map(|node| beside(node.address)).collect()
        }
    }
}

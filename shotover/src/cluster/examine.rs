//! Reads a cluster once, for commands such as `check` and `init` that serve no clients.

use super::link::{Link, LinkError};
use super::node::ExpectedNode;
use super::place::UnknownDataCenter;
use super::snapshot::ProxyList;
use super::survey::{PeersColumns, Topology};
use super::{ProxyLocation, Scope, Settings, place};
use crate::net::Address;
use shotover_ring::routing::NodeRow;
use shotover_ring::system_tables::Proxy;

/// Why a node could not be used.
#[derive(Debug, thiserror::Error)]
#[error("{address}: {cause}")]
pub(crate) struct ConnectError {
    address: Address,
    cause: LinkError,
    uses_tls: bool,
}

impl ConnectError {
    /// Whether all that is missing is a login, which a running proxy can borrow from a client.
    pub fn lacks_login(&self) -> bool {
        matches!(self.cause, LinkError::LoginNeeded)
    }

    pub fn advice(&self) -> &'static str {
        match &self.cause {
            LinkError::LoginNeeded => "Give a credentials file, or set SHOTOVER_USERNAME and SHOTOVER_PASSWORD.",
            LinkError::LoginRejected(..) => "Correct the credentials file, or SHOTOVER_USERNAME and SHOTOVER_PASSWORD.",
            LinkError::Tls(_) => {
                "Compare the sink's tls keys with the node's client_encryption_options and certificate."
            }
            LinkError::Unfit(_) => "Until that changes, the proxy sends this node nothing.",
            cause if !cause.is_unreachable() => "See the node's log.",
            _ if self.uses_tls => "Check that the node is up, takes TLS on this port, and can be reached.",
            _ => "Check that the node is up and can be reached on this port. It may require TLS.",
        }
    }
}

/// A cluster's nodes, as one node lists them.
pub(crate) struct Survey {
    topology: Topology,
    /// The index of the node whose data center and rack a proxy takes when it is given none.
    deciding: Result<usize, UnknownDataCenter>,
}

impl Settings {
    /// Connects and logs in as the proxy would, and checks that `address` leads to the `expected` node.
    pub async fn try_node(&self, address: &Address, expected: &ExpectedNode) -> Result<(), ConnectError> {
        self.ask(address, async |link| link.identify().await?.must_be(expected)).await
    }

    pub async fn survey(&self, address: &Address) -> Result<Survey, ConnectError> {
        // Dial the IP address, as the control connection does, since that is what a certificate is checked against.
        let resolved = address.resolve().await.ok().and_then(|found| found.min_by_key(|it| it.is_ipv6()));
        let address = &resolved.map_or_else(|| address.clone(), Address::from);
        let read = async |link: &mut Link| {
            let (columns, login) = (PeersColumns::read(link).await?, self.credentials.as_ref());
            let (topology, _) = Topology::read(link, &columns, (address, self, login), |_| None, None).await?;
            Ok(Survey { deciding: place::deciding_node(self, login, address, &topology).await, topology })
        };
        self.ask(address, read).await
    }

    pub fn contact_points(&self) -> &[Address] {
        match &self.scope {
            Scope::Cluster { contact_points, .. } => contact_points,
            Scope::Single(address) => std::slice::from_ref(address),
        }
    }

    async fn ask<T>(
        &self,
        address: &Address,
        ask: impl AsyncFnOnce(&mut Link) -> Result<T, LinkError>,
    ) -> Result<T, ConnectError> {
        let outcome = async { ask(&mut Link::open(address, self, self.credentials.as_ref()).await?).await };
        outcome.await.map_err(|cause| ConnectError { address: address.clone(), cause, uses_tls: self.tls.is_some() })
    }
}

impl Survey {
    /// Every node of the cluster, starting with the one that was surveyed.
    pub fn nodes(&self) -> impl Iterator<Item = (&Address, &NodeRow)> {
        self.topology.addresses.iter().zip(&self.topology.node_rows)
    }

    /// Which node each address must lead to, in the order of [`Self::nodes`].
    pub fn expected(&self) -> impl Iterator<Item = ExpectedNode> {
        self.topology.expected()
    }

    pub fn is_same_cluster(&self, other: &Self) -> bool {
        self.topology.membership().is_same_cluster(&other.topology.membership())
    }

    pub fn partitioner(&self) -> &str {
        &self.topology.partitioner
    }

    /// The address, data center, rack and host id that a proxy configured with `location` would have.
    pub fn placement(&self, location: &ProxyLocation) -> Result<Proxy, UnknownDataCenter> {
        Ok(ProxyList::settle(location, &self.topology.node_rows, self.deciding.clone()?).own)
    }

    /// A message that lists the valid names, if the cluster lacks `proxy`'s data center or rack, or a fallback.
    pub fn misplacement(&self, proxy: &Proxy, fallback_data_centers: &[String]) -> Option<String> {
        let node_rows = &self.topology.node_rows;
        ProxyList { own: proxy.clone(), siblings: Vec::new() }.misplacement(node_rows, fallback_data_centers)
    }
}

//! Reads the nodes out of one node's system tables.

use super::Settings;
use super::link::{Link, LinkError, dial};
use super::membership::{Membership, host_id};
use super::node::ExpectedNode;
use crate::message::Login;
use crate::net::Address;
use crate::seam::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shotover_cql::protocol::table::{Record, Table};
use shotover_ring::routing::NodeRow;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::time::timeout;
use tracing::debug;
use uuid::Uuid;

/// Behind a forwarded port, a node's own address often leads nowhere. Start-up waits no longer than this to find out.
const OWN_ADDRESS_DIAL: Duration = Duration::from_secs(1);
const OWN_ADDRESS_HANDSHAKE: Duration = Duration::from_secs(5);
/// How many peers are tried on the dialled port, to see whether it is every node's port for TLS.
const MAX_TLS_PORT_PROBES: usize = 8;

/// The cluster's nodes, as one node lists them. That node is at index 0.
#[derive(Debug, PartialEq)]
pub(super) struct Topology {
    pub addresses: Vec<Address>,
    host_ids: Vec<Uuid>,
    /// Whether the first address is only what was dialled, and not the node's own.
    is_indirect: bool,
    tls_port: Option<TlsPort>,
    /// The IP addresses that each node advertises: to clients, then to other nodes.
    ips: Vec<[Option<IpAddr>; 2]>,
    pub node_rows: Vec<NodeRow>,
    cluster_name: String,
    pub partitioner: String,
    pub lowest_release: String,
}

/// The columns of the peers tables. They change only with the node's version, so they are read once per connection.
pub(super) struct PeersColumns {
    pub peers: Table,
    pub peers_v2: Option<Table>,
}

impl PeersColumns {
    pub async fn read(link: &mut Link) -> Result<Self, LinkError> {
        let columns_only = |table| Table { rows: Vec::new(), ..table };
        let peers_v2 = match link.select("SELECT * FROM system.peers_v2").await {
            Err(LinkError::Declined(reply)) if reply.as_error().is_some_and(|error| error.is_invalid()) => None,
            table => Some(columns_only(table?)),
        };
        Ok(Self { peers: columns_only(link.select("SELECT * FROM system.peers").await?), peers_v2 })
    }

    pub fn query(&self) -> &'static str {
        if self.peers_v2.is_some() { "SELECT * FROM system.peers_v2" } else { "SELECT * FROM system.peers" }
    }
}

impl Topology {
    /// Reads the topology and `system.local` over `link`, which was opened to `dialled`. The node that answers is
    /// listed at its `known_address`, else at its own address if that leads to it, else at `dialled` (a forwarded
    /// port).
    pub async fn read(
        link: &mut Link,
        peers_columns: &PeersColumns,
        (dialled, settings, login): (&Address, &Settings, Option<&Login>),
        known_address: impl FnOnce(Uuid) -> Option<Address>,
        last_read: Option<&Self>,
    ) -> Result<(Self, Table), LinkError> {
        let local = link.select("SELECT * FROM system.local").await?;
        let peers = link.select(peers_columns.query()).await?;
        let incomplete = || LinkError::Inconclusive("its system.local is incomplete".into());
        let row = local.records().next().ok_or_else(incomplete)?;
        let id = host_id(row).unwrap_or_default();
        let tls_port = TlsPort::find(row, &peers, (dialled, settings, login), last_read).await;
        let own = node_address(row, dialled.port).map(|own| TlsPort::apply(tls_port, own));
        // A cluster's only node keeps the dialled address, which cannot lead to any other.
        let own = own.filter(|own| own != dialled && !peers.rows.is_empty());
        let (address, is_indirect) = match (own, known_address(id)) {
            (None, _) => (dialled.clone(), false),
            (Some(_), Some(known)) => (known, false),
            (Some(own), None) if leads_to(id, &own, settings, login).await => (own, false),
            (Some(_), None) => (dialled.clone(), true),
        };
        Ok((Self { is_indirect, ..Self::from_tables(&address, row, &peers, tls_port).ok_or_else(incomplete)? }, local))
    }

    /// Which node each of `addresses` must lead to.
    pub fn expected(&self) -> impl Iterator<Item = ExpectedNode> {
        self.host_ids.iter().enumerate().map(|(index, host_id)| match index == 0 && self.is_indirect {
            true => ExpectedNode::AnyNodeIn { data_center: self.node_rows[0].data_center.clone() },
            false => ExpectedNode::HostId(*host_id),
        })
    }

    pub fn membership(&self) -> Membership {
        Membership { cluster_name: self.cluster_name.clone(), host_ids: self.host_ids.iter().copied().collect() }
    }

    /// Whether `address` is one of the node's own.
    pub fn is_at(&self, node: usize, address: SocketAddr) -> bool {
        self.ips[node].contains(&Some(address.ip())) && self.addresses[node].port == address.port()
    }

    /// Where the node is dialled that an event names. Events give the plain port, even if TLS has another.
    pub fn dialled_at(&self, named: SocketAddr) -> Address {
        let on_host = (0..self.ips.len()).filter(|&node| self.ips[node].contains(&Some(named.ip())));
        let node = on_host.min_by_key(|&node| self.addresses[node].port != named.port());
        node.map_or(named.into(), |node| self.addresses[node].clone())
    }

    /// Skips the peers rows that drivers skip: incomplete ones, repeats, and any for the asked node itself.
    fn from_tables(asked: &Address, local: Record, peers: &Table, tls_port: Option<TlsPort>) -> Option<Self> {
        let (mut addresses, mut node_rows) = (vec![asked.clone()], vec![node_row(local)?]);
        let (mut host_ids, mut ips) = (vec![host_id(local).unwrap_or_default()], vec![node_ips(local)]);
        let mut lowest_release = local.text("release_version")?;
        let mut seen_ids = HashSet::from_iter(host_ids.clone());
        let mut seen_addresses = HashSet::from_iter([asked.clone()]);

        // Sorted, so that equal clusters compare equal. Ring indices have 16 bits.
        let mut peers: Vec<_> = peers.records().take(usize::from(u16::MAX)).collect();
        peers.sort_by_key(|peer| (peer.inet("peer"), peer.int("peer_port")));
        for peer in peers {
            let address = node_address(peer, asked.port).map(|address| TlsPort::apply(tls_port, address));
            match (host_id(peer), address, node_row(peer)) {
                (Some(id), Some(address), Some(node_row))
                    if !node_row.tokens.is_empty() && !seen_addresses.contains(&address) && seen_ids.insert(id) =>
                {
                    let release = peer.text("release_version").unwrap_or(lowest_release);
                    lowest_release = std::cmp::min_by_key(lowest_release, release, |it| release_numbers(it));
                    seen_addresses.insert(address.clone());
                    addresses.push(address);
                    host_ids.push(id);
                    ips.push(node_ips(peer));
                    node_rows.push(node_row);
                }
                _ => debug!("Ignoring an incomplete or repeated peers row for {:?}", peer.inet("peer")),
            }
        }
        let [cluster_name, partitioner] =
            ["cluster_name", "partitioner"].map(|it| local.text(it).unwrap_or_default().into());
        Some(Self {
            addresses,
            host_ids,
            is_indirect: false,
            tls_port,
            ips,
            node_rows,
            cluster_name,
            partitioner,
            lowest_release: lowest_release.into(),
        })
    }
}

/// With `native_transport_port_ssl`, nodes take TLS on a port that neither their tables nor their events name.
#[derive(Debug, Clone, Copy, PartialEq)]
struct TlsPort {
    advertised: u16,
    tls: u16,
}

impl TlsPort {
    /// A dialled port that the node does not advertise is its port for TLS, or a forwarded one. It is the former if
    /// a peer answers there too.
    async fn find(
        local: Record<'_>,
        peers: &Table,
        (dialled, settings, login): (&Address, &Settings, Option<&Login>),
        last_read: Option<&Topology>,
    ) -> Option<Self> {
        let own = node_address(local, dialled.port)?;
        let ports = Self { advertised: own.port, tls: dialled.port };
        if settings.tls.is_none() || ports.advertised == ports.tls {
            return None;
        }
        match last_read {
            // The peer that showed it may be down by now.
            Some(last) if last.tls_port == Some(ports) => return Some(ports),
            // The node has been reached at its own address, so the dialled one is forwarded.
            Some(last) if last.addresses[0] == own => return None,
            _ => {}
        }
        let mut peers: Vec<_> = peers.records().collect();
        // Other data centers may be out of reach.
        peers.sort_by_key(|peer| peer.text("data_center") != local.text("data_center"));
        let probes = (peers.into_iter())
            .filter_map(|peer| host_id(peer).zip(node_address(peer, dialled.port)))
            .filter(|(_, address)| address.port == own.port)
            .take(MAX_TLS_PORT_PROBES)
            .map(async |(id, address)| leads_to(id, &Address { port: ports.tls, ..address }, settings, login).await);
        FuturesUnordered::from_iter(probes).any(std::future::ready).await.then_some(ports)
    }

    /// A node that advertises another port is set up differently, and keeps its own.
    fn apply(ports: Option<Self>, address: Address) -> Address {
        match ports {
            Some(Self { advertised, tls }) if address.port == advertised => Address { port: tls, ..address },
            _ => address,
        }
    }
}

fn node_row(row: Record) -> Option<NodeRow> {
    let tokens = row.text_set("tokens").unwrap_or_default();
    Some(NodeRow { data_center: row.text("data_center")?.into(), rack: row.text("rack")?.into(), tokens })
}

async fn leads_to(node: Uuid, address: &Address, settings: &Settings, login: Option<&Login>) -> bool {
    let identify = async { Link::open(address, settings, login).await?.identify().await };
    dial(address, OWN_ADDRESS_DIAL).await.is_ok()
        && matches!(timeout(OWN_ADDRESS_HANDSHAKE, identify).await, Ok(Ok(identity)) if identity.host_id == node)
}

/// The IP addresses for clients and for other nodes, from a row of `system.local` or of a peers table.
fn node_ips(row: Record) -> [Option<IpAddr>; 2] {
    [row.inet("native_address").or(row.inet("rpc_address")), row.inet("peer").or(row.inet("broadcast_address"))]
}

fn node_address(row: Record, default_port: u16) -> Option<Address> {
    let [advertised, gossiped] = node_ips(row);
    let ip = [Some(advertised?), gossiped].into_iter().flatten().find(|ip| !ip.is_unspecified())?;
    let port =
        row.int("native_port").or(row.int("rpc_port")).and_then(|port| port.try_into().ok()).filter(|&port| port != 0);
    Some(SocketAddr::new(ip, port.unwrap_or(default_port)).into())
}

fn release_numbers(release: &str) -> Vec<u32> {
    release.split(['.', '-']).map_while(|number| number.parse().ok()).collect()
}

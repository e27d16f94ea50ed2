//! What a sink's configuration says about its cluster.

use crate::message::Login;
use crate::net::Address;
use crate::net::tls::Connector;
use crate::seam::HashSet;
use futures_util::future::join_all;
use shotover_ring::routing::EligibleNodes;
use shotover_ring::system_tables::Proxy;
use std::net::SocketAddr;
use std::time::Duration;

pub(crate) struct SinkSettings {
    pub cluster: Settings,
    pub policy: Policy,
}

/// Which cluster a sink uses, and how it connects. A reload that leaves these as they are keeps every connection.
#[derive(PartialEq)]
pub(crate) struct Settings {
    pub scope: Scope,
    pub connect_timeout: Duration,
    pub tls: Option<Connector>,
    /// Where nodes take the certificate of `tls` as a login, clients get its role without one of their own.
    pub clients_use_certificate_role: bool,
    /// The login for discovery. Without one, a client's login is borrowed.
    pub credentials: Option<Login>,
    /// Where requests go, in this order, while no node of the proxy's own data center is up.
    pub fallback_data_centers: Vec<String>,
}

/// How a sink treats requests. It can change while the cluster is being followed.
#[derive(Clone, PartialEq)]
pub(crate) struct Policy {
    /// The chain's name in metrics. For the sink of a source's own chain, this is the source's name.
    pub chain: String,
    /// A request's deadline, counted from when the proxy read it.
    pub read_timeout: Duration,
    pub prepare_on: PrepareOn,
    pub leave_slow_rack: bool,
    /// Whether a slow read of one partition also goes to a second replica.
    pub hedge_reads: bool,
    /// How long a node that owes a reply may send nothing before requests go round it.
    pub quiet_after: Duration,
    /// Whether a write that may have run is sent again, when that provably leaves the same data.
    pub resend_idempotent_writes: bool,
    /// How many combinations of protocol version, login and keyspace each worker may serve at once.
    pub max_pools: usize,
    /// The name that drivers see, in place of the cluster's own.
    pub cluster_name: Option<String>,
    /// The name that they saw before a reload or an upgrade, if that may have put another cluster here.
    pub former_name: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            chain: "cassandra".into(),
            // Long enough for a TRUNCATE or a count.
            read_timeout: Duration::from_secs(120),
            prepare_on: PrepareOn::All,
            leave_slow_rack: true,
            hedge_reads: true,
            quiet_after: Duration::from_millis(150),
            resend_idempotent_writes: true,
            max_pools: 1024,
            cluster_name: None,
            former_name: None,
        }
    }
}

impl From<Settings> for SinkSettings {
    fn from(cluster: Settings) -> Self {
        Self { cluster, policy: Policy::default() }
    }
}

impl Settings {
    /// Gives every setting but `scope` and `credentials` its default.
    pub fn new(scope: Scope, credentials: Option<Login>) -> Self {
        Self {
            scope,
            connect_timeout: Duration::from_secs(3),
            tls: None,
            clients_use_certificate_role: false,
            credentials,
            fallback_data_centers: Vec::new(),
        }
    }

    /// The contact points, by which a cluster is recognised after a reload or an upgrade.
    pub fn name(&self) -> String {
        Vec::from_iter(self.contact_points().iter().map(ToString::to_string)).join(", ")
    }

    /// The contact points' addresses, in order and without repeats, and why any could not be looked up.
    pub(super) async fn resolve_contact_points(&self) -> (Vec<Address>, Vec<String>) {
        let (mut addresses, mut failures) = (Vec::new(), Vec::new());
        let lookups = self.contact_points().iter().map(async |it| (it, it.resolve_in_time().await));
        for (contact_point, found) in join_all(lookups).await {
            match found {
                Ok(found) => addresses.extend(found.map(Address::from)),
                Err(error) => failures.push(format!("{contact_point}: {error}")),
            }
        }
        let mut seen = HashSet::default();
        addresses.retain(|address| seen.insert(address.clone()));
        (addresses, failures)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Scope {
    /// Every node of one data center, hidden behind the proxies.
    Cluster { contact_points: Vec<Address>, location: ProxyLocation },
    /// One node, whose system tables and events clients see as they are.
    Single(Address),
}

/// How the proxy gets its address, data center and rack.
#[derive(Debug, PartialEq)]
pub(crate) enum ProxyLocation {
    /// The proxy is entry `own` of a list that all its siblings share.
    Listed { proxies: Vec<Proxy>, own: usize },
    /// A data center or rack that is not given is taken from the first contact point. Any siblings are found by name.
    Discovered { address: SocketAddr, data_center: Option<String>, rack: Option<String>, siblings: Option<Address> },
}

impl Scope {
    /// This proxy's entry and the whole of `shotover_nodes`.
    pub(super) fn listed_proxies(&self) -> Option<(&Proxy, &[Proxy])> {
        let Self::Cluster { location: ProxyLocation::Listed { proxies, own }, .. } = self else { return None };
        Some((&proxies[*own], proxies))
    }

    pub fn siblings_name(&self) -> Option<&Address> {
        let Self::Cluster { location: ProxyLocation::Discovered { siblings, .. }, .. } = self else { return None };
        siblings.as_ref()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PrepareOn {
    /// Every live node of the data center.
    #[default]
    All,
    /// The live nodes of the proxy's rack. Other nodes prepare a statement when it is first executed on them.
    LocalRack,
}

impl PrepareOn {
    pub fn nodes(self, eligible: &EligibleNodes) -> &[u16] {
        match self {
            Self::All => &eligible.data_center,
            Self::LocalRack => &eligible.rack,
        }
    }
}

//! What a sink's configuration says about its cluster.

use crate::message::Login;
use crate::net::Address;
use crate::net::tls::Connector;
use shotover_ring::routing::EligibleNodes;
use shotover_ring::system_tables::Proxy;
use std::net::SocketAddr;
use std::time::Duration;

/// Sinks with equal settings share one running cluster, which is how a reload keeps its pools.
#[derive(PartialEq)]
pub(crate) struct Settings {
    /// The chain's name in metrics. For the sink of a source's own chain, this is the source's name.
    pub chain: String,
    pub scope: Scope,
    pub connect_timeout: Duration,
    /// A request's deadline, counted from when the proxy read it.
    pub read_timeout: Duration,
    pub tls: Option<Connector>,
    /// Where nodes take the certificate of `tls` as a login, clients get its role without one of their own.
    pub clients_use_certificate_role: bool,
    /// The login for discovery. Without one, a client's login is borrowed.
    pub credentials: Option<Login>,
    pub prepare_on: PrepareOn,
    pub leave_slow_rack: bool,
    /// Whether a write that may have run is sent again, when that provably leaves the same data.
    pub resend_idempotent_writes: bool,
    /// Where requests go, in this order, while no node of the proxy's own data center is up.
    pub fallback_data_centers: Vec<String>,
    /// How many combinations of protocol version, login and keyspace each worker may serve at once.
    pub max_pools: usize,
}

impl Settings {
    /// Gives every setting but `scope` and `credentials` its default.
    pub fn new(scope: Scope, credentials: Option<Login>) -> Self {
        Self {
            chain: "cassandra".into(),
            scope,
            connect_timeout: Duration::from_secs(3),
            // Long enough for a TRUNCATE or a count.
            read_timeout: Duration::from_secs(120),
            tls: None,
            clients_use_certificate_role: false,
            credentials,
            prepare_on: PrepareOn::All,
            leave_slow_rack: true,
            resend_idempotent_writes: true,
            fallback_data_centers: Vec::new(),
            max_pools: 1024,
        }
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
    /// The proxy has no siblings. A data center or rack that is not given is taken from the first contact point.
    Discovered { address: SocketAddr, data_center: Option<String>, rack: Option<String> },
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

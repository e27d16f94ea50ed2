//! The shared clusters: Cassandra 4.1 and 5.0, with and without logins.
//!
//! All take both plain and TLS connections. Those with logins ask TLS clients for a certificate.

use std::net::SocketAddr;

use serde_json::{Value, json};
use test_helpers::certificates::Identity;
use test_helpers::cluster::{Cluster, ClusterSpec, SUPERUSER, Tls, Version};
use test_helpers::loopback;
use test_helpers::proxy::{ProxyBuilder, ShotoverNode};
use test_helpers::relay::Relay;
use test_helpers::wire::{Client, Connector};
use tokio::sync::{Mutex, OnceCell};

use crate::schema;

pub struct Backend {
    pub cluster: Cluster,
    /// Held while changing the schema: drivers wait only so long for nodes to agree.
    pub schema_lock: Mutex<()>,
}

impl Backend {
    pub fn racks(version: Version, login: bool) -> &'static [&'static str] {
        if version != Version::V4_1 && !login { &["rack1", "rack2", "rack3"] } else { &["rack1"] }
    }

    pub async fn get(version: Version, login: bool) -> &'static Self {
        static BACKENDS: [[OnceCell<Backend>; 2]; 2] = [const { [const { OnceCell::const_new() }; 2] }; 2];
        assert!(Self::is_shared(version));
        let slot = &BACKENDS[usize::from(version == Version::V5_0)][usize::from(login)];
        slot.get_or_init(|| Self::start(version, login)).await
    }

    /// Runs `test` on the shared cluster. Another release gets a cluster that ends with the test, to save memory.
    pub async fn with(version: Version, login: bool, test: impl AsyncFnOnce(&Self)) {
        if Self::is_shared(version) {
            test(Self::get(version, login).await).await;
        } else {
            test(&Self::start(version, login).await).await;
        }
    }

    fn is_shared(version: Version) -> bool {
        matches!(version, Version::V4_1 | Version::V5_0)
    }

    /// Cassandra 5.0 with a node in each of three racks, and no logins.
    pub async fn three_racks() -> &'static Self {
        Self::get(Version::V5_0, false).await
    }

    /// One node of Cassandra 5.0.
    pub async fn with_logins() -> &'static Self {
        Self::get(Version::V5_0, true).await
    }

    async fn start(version: Version, login: bool) -> Self {
        let spec = ClusterSpec::racks(Self::racks(version, login)).version(version).relays();
        let (spec, tls) = if login { (spec.login(), Tls::Mutual) } else { (spec, Tls::Server) };
        let spec = if version >= Version::V4_1 { spec.optional_tls(tls) } else { spec };
        let backend = Self { cluster: spec.start().await, schema_lock: Mutex::default() };
        schema::create(&mut backend.direct().await, version).await;
        backend
    }

    /// Leads past the relay to the first node, as the superuser.
    pub fn connector(&self) -> Connector {
        Client::to(self.cluster.node(0).direct_address).login(SUPERUSER, SUPERUSER)
    }

    pub async fn direct(&self) -> Client {
        self.connector().connect().await.unwrap()
    }

    pub async fn change_schema(&self, cql: &str) {
        let _exclusive = self.schema_lock.lock().await;
        schema::change(&mut self.direct().await, cql).await;
    }

    /// The cluster's only proxy, in `rack1`.
    pub fn proxy(&self) -> ProxyBuilder {
        builder().cluster_sink(&self.cluster.addresses(), "dc1", "rack1")
    }

    /// Proxies that know of each other, one for each entry of `racks`.
    pub fn proxies(&self, racks: &[&str]) -> Vec<ProxyBuilder> {
        let all: Vec<_> = racks.iter().map(|rack| ShotoverNode::new("dc1", rack)).collect();
        (0..all.len()).map(|index| self.proxy().among(&all, index)).collect()
    }

    /// A way to the first node that is the caller's alone, to cut or to close.
    pub fn private_relay(&self) -> (Relay, SocketAddr) {
        let node = self.cluster.node(0).address;
        // Drivers take the address from the node and the port from their contact point.
        let address = SocketAddr::new(node.ip(), loopback::reserve_port());
        (Relay::start(address, &[node]), address)
    }

    /// A sink's `tls` key that these nodes accept.
    pub fn sink_tls(&self) -> Value {
        let authority = self.cluster.authority();
        let mut tls = identity_keys(&authority.issue(&[]));
        tls["certificate_authority_path"] = json!(authority.certificate_path());
        tls["verify_hostname"] = json!(true);
        tls
    }
}

pub fn builder() -> ProxyBuilder {
    ProxyBuilder::new(env!("CARGO_BIN_EXE_shotover-proxy"))
}

pub fn identity_keys(identity: &Identity) -> Value {
    json!({"certificate_path": identity.certificate_path, "private_key_path": identity.private_key_path})
}

/// A name for tables, roles and rows that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{:08x}", fastrand::u32(..))
}

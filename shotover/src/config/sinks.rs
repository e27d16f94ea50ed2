//! The two sinks' keys in the topology file.

use super::credentials;
use crate::cluster::{Policy, PrepareOn, ProxyLocation, Scope, Settings, SinkSettings};
use crate::net::Address;
use crate::net::tls::{Connector, SinkTls};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use shotover_ring::system_tables::Proxy;
use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;
use uuid::Uuid;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClusterSinkConfig {
    first_contact_points: Vec<Address>,
    shotover_nodes: Option<Vec<ShotoverNode>>,
    local_shotover_host_id: Option<Uuid>,
    siblings: Option<String>,
    advertise: Option<String>,
    data_center: Option<String>,
    rack: Option<String>,
    connect_timeout_ms: Option<NonZeroU64>,
    /// In seconds.
    read_timeout: Option<NonZeroU64>,
    tls: Option<SinkTls>,
    credentials_file: Option<PathBuf>,
    max_pools: Option<NonZeroUsize>,
    #[serde(default)]
    clients_use_certificate_role: bool,
    prepare_on: Option<PrepareOn>,
    leave_slow_rack: Option<bool>,
    hedge_reads: Option<bool>,
    quiet_after_ms: Option<NonZeroU64>,
    resend_idempotent_writes: Option<bool>,
    #[serde(default)]
    fallback_data_centers: Vec<String>,
    cluster_name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct ShotoverNode {
    address: SocketAddr,
    data_center: String,
    rack: String,
    host_id: Uuid,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SingleSinkConfig {
    remote_address: Address,
    connect_timeout_ms: Option<NonZeroU64>,
    /// In seconds.
    read_timeout: Option<NonZeroU64>,
    tls: Option<SinkTls>,
    credentials_file: Option<PathBuf>,
    max_pools: Option<NonZeroUsize>,
    #[serde(default)]
    clients_use_certificate_role: bool,
}

impl ClusterSinkConfig {
    /// `listen_addr` is the source's.
    pub fn settings(&self, listen_addr: &Address) -> Result<SinkSettings> {
        ensure!(!self.first_contact_points.is_empty(), "first_contact_points is empty");
        let location = match &self.shotover_nodes {
            Some(nodes) => self.listed(nodes)?,
            None => self.discovered(listen_addr)?,
        };
        let scope = Scope::Cluster { contact_points: self.first_contact_points.clone(), location };
        let base = Settings::new(scope, credentials::load(self.credentials_file.as_deref())?);
        let cluster = Settings {
            fallback_data_centers: self.fallback_data_centers.clone(),
            clients_use_certificate_role: self.clients_use_certificate_role,
            ..base
        };
        let base = Policy::with(self.read_timeout, self.max_pools);
        let policy = Policy {
            prepare_on: self.prepare_on.unwrap_or(base.prepare_on),
            leave_slow_rack: self.leave_slow_rack.unwrap_or(base.leave_slow_rack),
            hedge_reads: self.hedge_reads.unwrap_or(base.hedge_reads),
            quiet_after: self.quiet_after_ms.map_or(base.quiet_after, |it| Duration::from_millis(it.get())),
            resend_idempotent_writes: self.resend_idempotent_writes.unwrap_or(base.resend_idempotent_writes),
            cluster_name: self.cluster_name.clone(),
            ..base
        };
        Ok(SinkSettings { cluster: cluster.with(self.connect_timeout_ms, self.tls.as_ref())?, policy })
    }

    fn discovered(&self, listen_addr: &Address) -> Result<ProxyLocation> {
        ensure!(self.local_shotover_host_id.is_none(), "local_shotover_host_id needs shotover_nodes");
        ensure!(
            self.siblings.is_some() || self.advertise.is_some(),
            "give `siblings` or `shotover_nodes`, or only `advertise` if drivers are to see one proxy"
        );
        let parse = |text: &Option<String>| text.as_ref().map(|it| Address::parse(it, listen_addr.port)).transpose();
        let advertised = parse(&self.advertise).context("advertise")?.unwrap_or_else(|| listen_addr.clone());
        let ip = advertised.host.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified());
        let ip = ip.with_context(|| {
            format!("drivers cannot be given {advertised}; give `advertise` an IP address that they can dial")
        })?;
        Ok(ProxyLocation::Discovered {
            address: SocketAddr::new(ip, advertised.port),
            data_center: self.data_center.clone(),
            rack: self.rack.clone(),
            siblings: parse(&self.siblings).context("siblings")?,
        })
    }

    fn listed(&self, nodes: &[ShotoverNode]) -> Result<ProxyLocation> {
        ensure!(
            [&self.siblings, &self.advertise, &self.data_center, &self.rack].iter().all(|key| key.is_none()),
            "shotover_nodes cannot stand beside `siblings`, `advertise`, `data_center` or `rack`"
        );
        for (index, ShotoverNode { address, host_id, .. }) in nodes.iter().enumerate() {
            ensure!(!address.ip().is_unspecified(), "shotover_nodes has {address}, which drivers cannot dial");
            ensure!(nodes[..index].iter().all(|it| it.address != *address), "shotover_nodes has {address} twice");
            ensure!(nodes[..index].iter().all(|it| it.host_id != *host_id), "shotover_nodes has {host_id} twice");
        }
        let own_id = self.local_shotover_host_id.context("the key `local_shotover_host_id` is missing")?;
        let own = nodes.iter().position(|node| node.host_id == own_id);
        let own = own.with_context(|| format!("local_shotover_host_id {own_id} is no host_id of shotover_nodes"))?;
        let proxy =
            |ShotoverNode { address, data_center, rack, host_id }| Proxy { address, data_center, rack, host_id };
        Ok(ProxyLocation::Listed { proxies: nodes.iter().cloned().map(proxy).collect(), own })
    }
}

impl SingleSinkConfig {
    pub fn settings(&self) -> Result<SinkSettings> {
        let credentials = credentials::load(self.credentials_file.as_deref())?;
        let base = Settings::new(Scope::Single(self.remote_address.clone()), credentials);
        let cluster = Settings { clients_use_certificate_role: self.clients_use_certificate_role, ..base };
        Ok(SinkSettings {
            cluster: cluster.with(self.connect_timeout_ms, self.tls.as_ref())?,
            policy: Policy::with(self.read_timeout, self.max_pools),
        })
    }
}

impl Policy {
    fn with(read_timeout: Option<NonZeroU64>, max_pools: Option<NonZeroUsize>) -> Self {
        let base = Self::default();
        Self {
            read_timeout: read_timeout.map_or(base.read_timeout, |it| Duration::from_secs(it.get())),
            max_pools: max_pools.map_or(base.max_pools, NonZeroUsize::get),
            ..base
        }
    }
}

impl Settings {
    fn with(self, connect_timeout_ms: Option<NonZeroU64>, tls: Option<&SinkTls>) -> Result<Self> {
        let tls = tls.map(|tls| tls.load(self.contact_points())).transpose()?;
        ensure!(
            !self.clients_use_certificate_role || tls.as_ref().is_some_and(Connector::has_certificate),
            "clients_use_certificate_role needs tls with a certificate_path or a keystore_path"
        );
        Ok(Self {
            connect_timeout: connect_timeout_ms.map_or(self.connect_timeout, |it| Duration::from_millis(it.get())),
            tls,
            ..self
        })
    }
}

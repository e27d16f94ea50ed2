//! The cluster, the proxy and the two drivers. The drivers run at the same time, so both meet the very same fault.

use crate::fault::Fault;
use crate::report::{Figures, Pair};
use crate::workload;
use anyhow::{Result, bail};
use serde_json::json;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use test_helpers::cluster::{Cluster, ClusterSpec};
use test_helpers::drivers::{Driver, Load, Options, Sample, Session};
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::wire::Client;
use tokio::time::sleep;

const RACKS: [&str; 3] = ["rack1", "rack2", "rack3"];
/// The node that fails, which is the one in the proxy's rack.
const VICTIM: usize = 0;

/// The JVMs need this much load to compile their hot paths.
const WARM_UP: Duration = Duration::from_secs(20);
const TRIAL: Duration = Duration::from_secs(3);
const MAX_TRIALS: usize = 20;
/// Of each driver's requests, what the victim must coordinate before it fails. The usual shares are a third, and all.
const MIN_SHARES: Pair<f64> = Pair { direct: 0.25, proxied: 0.9 };
/// The load runs for this long before the fault.
const LEAD: Duration = Duration::from_secs(2);

pub struct Rig {
    sessions: Pair<Session>,
    load: Load,
    _proxy: Proxy,
    cluster: Cluster,
}

impl Rig {
    pub async fn start(binary: &Path, rate: u32) -> Result<Self> {
        let cluster = with_cassandras_defaults(ClusterSpec::racks(&RACKS)).start().await;
        workload::create_tables(&cluster).await;
        let contact_point = cluster.node(VICTIM).address;
        // It warns of the node that fails.
        let proxy = ProxyBuilder::new(binary).contact_point(contact_point).allow("").start().await;
        let mut sessions = Pair { direct: connect(contact_point).await?, proxied: connect(proxy.address()).await? };
        workload::fill(&mut sessions.direct).await?;
        Ok(Self { sessions, load: workload::load(rate), _proxy: proxy, cluster })
    }

    pub async fn run(&mut self, fault: Fault) -> Result<Pair<Figures>> {
        self.cluster.recover().await;
        eprintln!("Warming up for the fault \"{}\"", fault.label());
        self.load_for(WARM_UP).await?;
        self.wait_until_the_victim_is_in_use().await?;

        self.start_load().await?;
        sleep(LEAD).await;
        let period = fault.inflict(&self.cluster, VICTIM).await;
        let Pair { direct, proxied } = self.stop_load().await?;
        Ok(Pair { direct: Figures::of(&direct, &period), proxied: Figures::of(&proxied, &period) })
    }

    /// Both the driver and the proxy avoid a node that was down or slow, and then its failure would prove nothing.
    async fn wait_until_the_victim_is_in_use(&mut self) -> Result<()> {
        for _ in 0..MAX_TRIALS {
            let before = self.requests_at_the_victim().await?;
            let sent = self.load_for(TRIAL).await?;
            let after = self.requests_at_the_victim().await?;
            let direct = (after.direct - before.direct) as f64 / sent.direct.len() as f64;
            let proxied = (after.proxied - before.proxied) as f64 / sent.proxied.len() as f64;
            eprintln!(
                "The node gets {:.0}% of direct requests, and {:.0}% of the proxy's",
                direct * 1e2,
                proxied * 1e2
            );
            if direct >= MIN_SHARES.direct && proxied >= MIN_SHARES.proxied {
                return Ok(());
            }
        }
        bail!("the node that is to fail gets too few requests; is the machine busy?")
    }

    async fn requests_at_the_victim(&self) -> Result<Pair<i64>> {
        let mut node = Client::connect(self.cluster.node(VICTIM).address).await?;
        let clients = node.call("SELECT driver_name, request_count FROM system_views.clients").await?.rows()?;
        let (names, counts) = (clients.column::<Option<String>>("driver_name")?, clients.column("request_count")?);
        let from = |driver: &str| {
            let named = names.iter().zip(&counts).filter(|(name, _)| name.iter().any(|name| name.contains(driver)));
            named.map(|(_, count): (_, &i64)| count).sum()
        };
        Ok(Pair { direct: from("Java"), proxied: from("Shotover") })
    }

    async fn load_for(&mut self, time: Duration) -> Result<Pair<Vec<Sample>>> {
        self.start_load().await?;
        sleep(time).await;
        self.stop_load().await
    }

    async fn start_load(&mut self) -> Result<()> {
        let Pair { direct, proxied } = &mut self.sessions;
        tokio::try_join!(direct.start_load(&self.load), proxied.start_load(&self.load))?;
        Ok(())
    }

    async fn stop_load(&mut self) -> Result<Pair<Vec<Sample>>> {
        let Pair { direct, proxied } = &mut self.sessions;
        let (direct, proxied) = tokio::try_join!(direct.stop_load(), proxied.stop_load())?;
        Ok(Pair { direct, proxied })
    }
}

async fn connect(contact_point: SocketAddr) -> Result<Session> {
    Ok(Session::connect(Driver::Java, &Options { default_timeouts: true, ..Options::new(contact_point) }).await?)
}

/// Undoes those settings of the test nodes that bear on how a cluster copes with a failing node.
fn with_cassandras_defaults(spec: ClusterSpec) -> ClusterSpec {
    spec.setting("dynamic_snitch", json!(true))
        .setting("phi_convict_threshold", json!(8))
        .setting("read_request_timeout", json!("5000ms"))
        .setting("write_request_timeout", json!("2000ms"))
        .setting("concurrent_reads", json!(32))
        .setting("concurrent_writes", json!(32))
        .setting("native_transport_max_threads", json!(128))
        .property("cassandra.shutdown_announce_in_ms", "2000")
        .property("cassandra.approximate_time_precision_ms", "2")
}

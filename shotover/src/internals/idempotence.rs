//! The rule for resending writes, with the schema that the proxy's own discovery reads from a node.

use crate::cluster::{ProxyLocation, RunningCluster, Scope, Services, Settings};
use crate::message::{CheckedRequest, Session, SessionIdentity};
use crate::prepared::{Cache, CacheLimits, Definition, Prepared};
use anyhow::{Context, Result, anyhow};
use shotover_cql::protocol::envelope::Header;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::task::LocalSet;
use tokio::time::Instant;

/// Whether each of `envelopes` is idempotent, from a client that uses `keyspace`. `texts` is keyed by prepared id.
pub async fn verdicts(
    node: SocketAddr,
    keyspace: &str,
    texts: &BTreeMap<Vec<u8>, String>,
    envelopes: &[Vec<u8>],
) -> Result<Vec<bool>> {
    let location = ProxyLocation::Discovered { address: node, data_center: None, rack: None, siblings: None };
    let settings = Settings::new(Scope::Cluster { contact_points: vec![node.into()], location }, None);
    let services = Services::new(Cache::new(CacheLimits { statements: 1, bytes: 1 }));
    let discover = async { RunningCluster::start(settings.into(), services, &[]).cluster.snapshot(None).await };
    let snapshot = LocalSet::new().run_until(discover).await?;

    let look_up = |id: &[u8]| Some(Arc::new(Prepared::new(Definition::new(texts.get(id)?, Some(keyspace)))).into());
    let judge = |envelope: &Vec<u8>| {
        let (header, _) = Header::read(envelope).ok().flatten().context("no envelope")?;
        let session =
            Session::new(SessionIdentity::new(header.version, None, Some(keyspace.into())), Default::default());
        let request = CheckedRequest::read(header, &envelope[Header::LENGTH..], session, Instant::now(), look_up);
        Ok(snapshot.is_idempotent(&request.map_err(|why| anyhow!("{why:?}"))?))
    };
    envelopes.iter().map(judge).collect()
}

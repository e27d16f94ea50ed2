//! Nodes that differ from their peers, or fail, but never most of them at once. A driver connected directly would go
//! round each, so no read, idempotent write or login may fail.

use super::faults::{pause_before, trouble_node, up_to_seconds};
use super::{RECOVERY, TRAFFIC_LASTS, use_until};
use crate::simulation::Rig;
use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::rig::RunningProxy;
use test_helpers::scripted::{Fault, Quirks, Received, Rule, ScriptedCluster};
use test_helpers::traffic::{self, BROKEN, Ledger, User};
use test_helpers::wire::{Version, code};
use tokio::time::{Instant, sleep};
use tracing::info;

const LAYOUTS: [&[&str]; 3] = [
    &["rack1", "rack2", "rack3"],
    &["rack1", "rack1", "rack2", "rack3"],
    &["rack2", "rack1", "rack1", "rack1", "rack2"],
];

/// A node counts as well again once the proxy has had time to try it.
const CONVALESCENCE: Duration = Duration::from_secs(3);

pub(super) async fn story() -> Result<()> {
    let (racks, workers) = (fastrand::choice(LAYOUTS).unwrap(), fastrand::usize(1..=3));
    info!("nodes in {racks:?}, {workers} workers");
    let cluster = traffic::nodes(racks).start();
    let (end, minority) = (Instant::now() + TRAFFIC_LASTS, (racks.len() - 1) / 2);
    let rig = Rig::before(cluster, |proxy| proxy.workers(workers)).await;
    rig.proxy.allow("");

    // Each of these troubles one node at a time, and has nodes of its own.
    let troubles = join_all((0..minority).map(async |first| {
        let nodes = Vec::from_iter((first..racks.len()).step_by(minority));
        loop {
            make_uneven(&rig.cluster, *fastrand::choice(&nodes).unwrap()).await;
            if !pause_before(end, CONVALESCENCE).await {
                break;
            }
        }
    }));
    let user = |number| use_until(end, User::new(format!("c{number}"), rig.proxy.address()).demanding());
    let (_, ledgers) = tokio::join!(biased; troubles, try_join_all((0..6).map(user)));
    let mut ledger = Ledger::default();
    ledgers?.into_iter().for_each(|own| ledger.add(own));

    sleep(RECOVERY).await;
    ledger.audit(&rig.cluster)?;
    let buffered = rig.proxy.server.lock().await.buffered_bytes().await;
    ensure!(buffered == 0, "{buffered} bytes of the budget were never given back");
    Ok(())
}

async fn make_uneven(cluster: &ScriptedCluster, index: usize) {
    let (node, lasts) = (cluster.node(index), up_to_seconds(12));
    let (plain, refuse) = (Quirks::default(), Fault::refuse);
    let quirks = [
        Quirks { lacks_versions: &[Version::V5], ..plain },
        Quirks { lacks_versions: &[Version::V3, Version::V4], ..plain },
        Quirks { is_at_connection_limit: true, ..plain },
        Quirks { has_own_ids: true, ..plain },
        Quirks { logs_in_like_dse: true, ..plain },
    ];
    let querying = |text| move |it: &Received| it.is_query_containing(text);
    let rules: [(&str, Rule); 9] = [
        ("is cut off from its peers", Fault::unavailable().into()),
        ("is shutting down", refuse(code::OVERLOADED, "Server is shutting down").when(|_| true)),
        ("fails every statement", refuse(code::SERVER_ERROR, BROKEN).into()),
        ("rejects passwords", refuse(code::BAD_CREDENTIALS, "incorrect").when(Received::is_login)),
        ("cannot check logins", refuse(code::SERVER_ERROR, BROKEN).when(Received::is_login)),
        ("never answers logins", Fault::NeverAnswer.when(Received::is_login)),
        ("lacks the keyspaces", refuse(code::INVALID, "no such keyspace").when(querying("USE"))),
        ("cannot give the schema", refuse(code::READ_TIMEOUT, "timed out").when(querying("system_schema"))),
        ("forgets each statement", Fault::ForgetStatements.into()),
    ];
    match fastrand::u8(..4) {
        0 => trouble_node(cluster, index, &Network::current().expect("the simulator has one")).await,
        1 => {
            let quirks = fastrand::choice(quirks).unwrap();
            info!("node {} has {quirks:?} for {lasts:?}", node.address);
            node.set_quirks(quirks);
            node.forget_statements();
            Network::current().inspect(|network| network.reset_connections(node.address, 0.5));
            sleep(lasts).await;
            node.set_quirks(plain);
        }
        _ => {
            let (what, rule) = fastrand::choice(rules).unwrap();
            info!("node {} {what} for {lasts:?}", node.address);
            cluster.inject(rule.on_node(index).lasting(lasts));
            Network::current().inspect(|network| network.reset_connections(node.address, 0.5));
            sleep(lasts).await;
        }
    }
}

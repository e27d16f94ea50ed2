//! A proxy that was given no data center takes that of its first contact point, even if that node is down.
//!
//! Going by whichever contact point answers would move LOCAL_QUORUM to another data center at a restart.

use super::link::Link;
use super::survey::Topology;
use super::{ProxyLocation, Scope, Settings};
use crate::message::Login;
use crate::net::Address;
use futures_util::future::join_all;
use std::collections::BTreeSet;

/// How many times an indirect address, such as a load balancer's, is dialled to see whether it spans data centers.
const SAMPLES: usize = 8;

#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "cannot tell which of the data centers {all:?} to use: the first contact point, {first}, {}. Give --data-center",
    match leads_to_several {
        true => "leads to several",
        false => "does not answer, and is not among the nodes that the others list",
    }
)]
pub(crate) struct UnknownDataCenter {
    all: Vec<String>,
    first: Address,
    leads_to_several: bool,
}

/// The index of the node whose data center and rack the proxy takes when it is given none. `topology` was read through
/// the address `dialled`.
pub(super) async fn deciding_node(
    settings: &Settings,
    login: Option<&Login>,
    dialled: &Address,
    topology: &Topology,
) -> Result<usize, UnknownDataCenter> {
    let Scope::Cluster { contact_points, location: ProxyLocation::Discovered { data_center, .. } } = &settings.scope
    else {
        return Ok(0);
    };
    let (first, node_rows) = (&contact_points[0], &topology.node_rows);
    let resolved: Vec<_> = first.resolve().await.into_iter().flatten().collect();
    let mut nodes: Vec<_> =
        (0..node_rows.len()).filter(|&it| resolved.iter().any(|&at| topology.is_at(it, at))).collect();
    let is_indirect = nodes.is_empty() && resolved.iter().any(|&address| Address::from(address) == *dialled);
    nodes.extend(is_indirect.then_some(0));

    let all = BTreeSet::from_iter(node_rows.iter().map(|node_row| &node_row.data_center));
    if data_center.is_some() || all.len() == 1 {
        return Ok(nodes.first().copied().unwrap_or(0));
    }
    let mut found = BTreeSet::from_iter(nodes.iter().map(|&node| node_rows[node].data_center.clone()));
    if is_indirect {
        let sample = async |_| Link::open(dialled, settings, login).await?.identify().await;
        found.extend(join_all((0..SAMPLES).map(sample)).await.into_iter().flatten().map(|it| it.data_center));
    }
    match found.len() {
        1 => Ok(nodes[0]),
        count => Err(UnknownDataCenter {
            all: all.into_iter().cloned().collect(),
            first: first.clone(),
            leads_to_several: count > 1,
        }),
    }
}

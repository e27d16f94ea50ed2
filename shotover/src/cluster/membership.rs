//! Which cluster this is, and the proof that a new connection has reached it.
//!
//! An address is only a way to a node: pods swap theirs, and a service address leads to a different node each
//! time. Names repeat too ("Test Cluster"), so a cluster is known by its name and its nodes' host ids.

use super::Cluster;
use super::link::{Link, LinkError};
use super::node::{ExpectedNode, Node};
use serde::{Deserialize, Serialize};
use shotover_cql::protocol::table::Record;
use std::collections::BTreeSet;
use uuid::Uuid;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Membership {
    pub cluster_name: String,
    pub host_ids: BTreeSet<Uuid>,
}

impl Membership {
    /// Whether the names match and any host id is shared. Nodes come and go, so one in common is enough.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        self.cluster_name == other.cluster_name && !self.host_ids.is_disjoint(&other.host_ids)
    }

    /// A digest of the name with each host id. Two memberships share one if they are of the same cluster, and it tells
    /// a stranger nothing.
    pub fn marks(&self) -> impl Iterator<Item = Uuid> {
        self.host_ids.iter().map(|host_id| Uuid::new_v5(host_id, self.cluster_name.as_bytes()))
    }
}

pub(super) fn host_id(row: Record) -> Option<Uuid> {
    Uuid::from_slice(row.bytes("host_id")?).ok()
}

/// What a node says of itself.
pub(super) struct NodeIdentity {
    pub cluster_name: String,
    pub host_id: Uuid,
    pub data_center: String,
}

impl Link {
    pub async fn identify(&mut self) -> Result<NodeIdentity, LinkError> {
        let local =
            self.select("SELECT cluster_name, host_id, data_center FROM system.local WHERE key='local'").await?;
        let row = local.records().next().ok_or_else(|| LinkError::Inconclusive("its system.local is empty".into()))?;
        let [cluster_name, data_center] =
            ["cluster_name", "data_center"].map(|it| row.text(it).unwrap_or_default().into());
        Ok(NodeIdentity { cluster_name, host_id: host_id(row).unwrap_or_default(), data_center })
    }
}

impl NodeIdentity {
    pub fn must_be(&self, expected: &ExpectedNode) -> Result<(), LinkError> {
        let Self { cluster_name, host_id, data_center } = self;
        Err(LinkError::Unfit(match expected {
            ExpectedNode::HostId(wanted) if wanted != host_id => {
                format!("it has host id {host_id}, of cluster {cluster_name:?}, and so is not node {wanted}")
            }
            ExpectedNode::AnyNodeIn { data_center: wanted } if wanted != data_center => {
                format!("it leads to data center {data_center:?}, and not {wanted:?}")
            }
            _ => return Ok(()),
        }))
    }
}

impl Cluster {
    /// False while either is unknown.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|cluster| cluster.state.borrow().membership.clone());
        own.zip(other).is_some_and(|(own, other)| own.is_same_cluster(&other))
    }

    /// A link that is ready for the proxy's own queries, and has been shown to lead to `node`.
    pub(super) async fn open_link(&self, node: &Node) -> Result<Link, LinkError> {
        let mut link = Link::start(&node.address, &self.settings).await?;
        self.log_in(&mut link, self.own_login().as_ref()).await?;
        self.prove(&mut link, &node.expected).await.map(|()| link)
    }

    /// Fails unless `link` leads to the `expected` node, and that node belongs to this cluster.
    pub(super) async fn prove(&self, link: &mut Link, expected: &ExpectedNode) -> Result<(), LinkError> {
        let identity = link.identify().await?;
        identity.must_be(expected)?;
        let is_known =
            |ours: &Membership| ours.cluster_name == identity.cluster_name && ours.host_ids.contains(&identity.host_id);
        if self.state.borrow().membership.as_ref().is_some_and(is_known) {
            return Ok(());
        }
        // An unknown node may have joined since the membership was last read.
        self.renew_membership(link, identity).await
    }

    /// Replaces the membership with the nodes that `link`'s node lists, or fails if that node is of another cluster.
    /// The first node ever asked decides which cluster this is.
    pub(super) async fn renew_membership(&self, link: &mut Link, identity: NodeIdentity) -> Result<(), LinkError> {
        let NodeIdentity { cluster_name, host_id: own_id, .. } = identity;
        let peers = link.select("SELECT host_id FROM system.peers").await?;
        let theirs =
            Membership { cluster_name, host_ids: peers.records().filter_map(host_id).chain([own_id]).collect() };
        let mut verdict = Ok(());
        self.state.modify(|state| match &state.membership {
            Some(ours) if !ours.is_same_cluster(&theirs) => {
                verdict = Err(LinkError::Unfit(format!(
                    "it is a node of another cluster: it has host id {own_id} and cluster name {:?}, and knows no \
                     node of this proxy's cluster, {:?}. To serve that one instead, restart the proxy",
                    theirs.cluster_name, ours.cluster_name
                )));
            }
            _ => state.membership = Some(theirs),
        });
        verdict
    }
}

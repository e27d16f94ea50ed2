//! Direct access to a cluster, past any relay, for setting up and for expected values.

use super::{Cluster, Node, SUPERUSER, Version};
use crate::wait::{self, Deadline};
use anyhow::{Result, ensure};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::policies::host_filter::AllowListHostFilter;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use uuid::Uuid;

impl Cluster {
    /// A session on the running nodes, as the superuser. Its DDL waits for schema agreement.
    pub async fn session(&self) -> Session {
        let nodes: Vec<Node> = self.running().into_iter().map(|member| member.node).collect();
        let builder = self.session_builder(&nodes);
        let mut deadline = Deadline::after(wait::TIMEOUT);
        loop {
            match builder.build().await {
                Ok(session) => return session,
                Err(error) => assert!(deadline.pause().await, "cannot reach the cluster: {error}"),
            }
        }
    }

    /// Runs one statement in a [`session`](Self::session) of its own.
    pub async fn execute(&self, cql: &str) {
        if let Err(error) = self.session().await.query_unpaged(cql, ()).await {
            panic!("{cql}: {error}");
        }
    }

    /// Drivers and the proxy learn the ring from the peers tables, which lag behind gossip.
    pub(super) async fn wait_until_all_know_the_ring(&self) {
        let mut deadline = Deadline::after(wait::TIMEOUT);
        for member in self.running() {
            while let Err(error) = self.check_view_of(&member.node).await {
                assert!(deadline.pause().await, "node {} did not settle: {error}", member.node.index);
            }
        }
    }

    async fn check_view_of(&self, node: &Node) -> Result<()> {
        let builder = self.session_builder(std::slice::from_ref(node)).fetch_schema_metadata(false);
        let session = builder.build().await?;
        let local = session.query_unpaged("SELECT schema_version FROM system.local", ()).await?;
        let (own_schema,): (Uuid,) = local.into_rows_result()?.single_row()?;
        let peers = match self.version() {
            Version::V3_11 => "SELECT schema_version, tokens, rack, rpc_address FROM system.peers",
            _ => "SELECT schema_version, tokens, rack, native_address FROM system.peers_v2",
        };
        let peers = session.query_unpaged(peers, ()).await?.into_rows_result()?;
        let mut agreeing = 1;
        for peer in peers.rows::<(Uuid, Vec<String>, String, std::net::IpAddr)>()? {
            let (schema, tokens, ..) = peer?;
            agreeing += usize::from(schema == own_schema && !tokens.is_empty());
        }
        ensure!(agreeing >= self.running().len(), "it agrees with {agreeing} nodes");
        Ok(())
    }

    fn session_builder(&self, nodes: &[Node]) -> SessionBuilder {
        let past_relays: HashMap<_, _> = (self.nodes().iter())
            .flat_map(|node| [node.address, node.direct_address].map(|from| (from, node.direct_address)))
            .collect();
        let allowed = nodes.iter().flat_map(|node| [node.address, node.direct_address]);
        let profile = ExecutionProfile::builder().request_timeout(Some(wait::TIMEOUT)).build();
        // A node that starts with an authenticator of its own may go by certificates, and has no role for ours yet.
        let issuer = self.authority.as_ref().filter(|_| !self.spec.settings.contains_key("authenticator"));
        let tls = issuer.map(|issuer| issuer.client_config(Some(&issuer.issue_spiffe(super::SUPERUSER_IDENTITY))));
        SessionBuilder::new()
            .known_nodes_addr(nodes.iter().map(|node| node.direct_address))
            .address_translator(Arc::new(past_relays))
            .host_filter(Arc::new(AllowListHostFilter::new(allowed).unwrap()))
            .default_execution_profile_handle(profile.into_handle())
            .connection_timeout(Duration::from_secs(30))
            .schema_agreement_interval(Duration::from_millis(50))
            .refresh_metadata_on_auto_schema_agreement(false)
            .tls_context(tls)
            .user(SUPERUSER, SUPERUSER)
    }
}

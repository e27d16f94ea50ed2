//! Finds a node of the cluster that will take the control connection.

use super::{Control, ControlEnd};
use crate::cluster::link::{Link, LinkError};
use crate::cluster::{ExpectedNode, Scope};
use crate::net::Address;
use crate::throttle::warn_throttled;
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::handshake::Greeting;
use std::sync::Arc;
use tracing::{debug, warn};

impl Control<'_> {
    /// Returns when a connection that worked has ended, or when none could be made.
    pub(super) async fn try_each_node(&mut self) {
        let (mut causes, mut refusals) = (Vec::new(), 0);
        self.refuser = None;
        let known = self.cluster.current_snapshot().map(|snapshot| snapshot.nodes_to_ask()).unwrap_or_default();
        let mut addresses: Vec<_> = known.iter().map(|node| node.address.clone()).collect();
        // The contact points are tried after the known nodes, in case the whole cluster has moved.
        let mut contact_points = match &self.cluster.settings.scope {
            Scope::Cluster { contact_points, .. } => contact_points.iter(),
            Scope::Single(_) => [].iter(),
        };
        let mut tried = 0;
        loop {
            let Some(address) = addresses.get(tried) else {
                let Some(contact_point) = contact_points.next() else { break };
                match contact_point.resolve().await {
                    Ok(found) => {
                        let new: Vec<_> = found.map(Address::from).filter(|it| !addresses.contains(it)).collect();
                        addresses.extend(new);
                    }
                    Err(error) => causes.push(format!("{contact_point}: {error}")),
                }
                continue;
            };
            tried += 1;
            let mut worked = false;
            let error = match self.connect_and_follow(address, &mut worked).await {
                Err(ControlEnd::Failed(error)) => error,
                Err(ControlEnd::TooFar) => return,
                Err(ControlEnd::Unplaced(cause)) => return self.report_failure(&[cause.to_string()]),
            };
            if let Some(snapshot) = self.cluster.current_snapshot() {
                snapshot.node_at(address).inspect(|node| node.note_failure(&error));
            }
            if worked {
                return debug!(node = %address, "No control connection to {address}: {error}");
            }
            // Warn only of contact points: health tasks report known nodes, and a first discovery reports its failure.
            if matches!(error, LinkError::Unfit(_))
                && !known.is_empty()
                && known.iter().all(|node| node.address != *address)
            {
                warn_throttled!(node = %address, "Passing over the contact point {address}: {error}");
            }
            causes.push(format!("{address}: {error}"));
            refusals += usize::from(error.refuses_login());
            // Until the cluster is known, one node's refusal counts for all of them.
            if error.refuses_login() && self.borrows_login() && self.cluster.state.borrow().membership.is_none() {
                refusals = causes.len();
                break;
            }
        }
        // No node takes the proxy's login, so clients must be asked for theirs.
        if let Some((address, greeting, login)) = self.refuser.take() {
            self.publish_greeting(address.clone(), greeting);
            // A lone refusal, while other nodes did not answer, may come from a node of another cluster.
            if self.borrows_login() && refusals >= causes.len().min(2) {
                self.cluster.forget_login(login.as_ref());
                return debug!(node = %address, "No control connection to {address} until a client logs in");
            }
        }
        self.report_failure(&causes);
    }

    fn borrows_login(&self) -> bool {
        self.cluster.settings.credentials.is_none()
    }

    fn publish_greeting(&self, greeter: Address, greeting: Greeting) {
        self.cluster.state.modify(|it| (it.greeting, it.greeter) = (Some(Arc::new(greeting)), Some(greeter)));
    }

    fn report_failure(&self, causes: &[String]) {
        let failure = causes[..causes.len().min(3)].join("; ");
        let mut is_news = false;
        self.cluster.state.modify(|state| {
            is_news = state.failure.replace(failure.clone()).as_ref() != Some(&failure);
            state.failures += 1;
        });
        if is_news {
            warn!("Cannot reach the cluster, and will keep trying: {failure}");
        }
    }

    pub(super) async fn connect(&mut self, address: &Address) -> Result<Link, LinkError> {
        let (settings, login) = (&self.cluster.settings, self.cluster.own_login());
        let mut link = Link::start(address, settings, Version::V4).await?;
        if link.asks_for_login()
            && let Err(error) = link.log_in(login.as_ref()).await
        {
            if error.refuses_login() && self.refuser.is_none() {
                self.refuser = Some((address.clone(), link.greeting(address, settings).await?, login));
            }
            return Err(error);
        }
        self.cluster.prove(&mut link, &ExpectedNode::AnyNode).await?;
        self.publish_greeting(address.clone(), link.greeting(address, settings).await?);
        Ok(link)
    }
}

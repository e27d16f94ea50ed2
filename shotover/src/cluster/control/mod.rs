//! The control connection: one link to one node, over which the proxy hears events and reads the cluster.

mod publisher;

use super::backoff::Backoff;
use super::link::{Link, LinkError};
use super::settings::Scope;
use super::snapshot::Findings;
use super::survey::{PeersColumns, Schema, Topology};
use super::{Cluster, Notice};
use crate::net::Address;
use crate::protocol::envelope::{Opcode, Version};
use crate::protocol::event::{EventKind, register_body};
use publisher::Publisher;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

/// Events come in bursts, and one read serves a burst.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How often the control node is asked for its schema version, which also shows that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// How often the peers are read although no event says that they changed.
const RESURVEY: Duration = Duration::from_secs(30);

pub(super) async fn run(cluster: &Arc<Cluster>) {
    let mut control = Control { cluster, publisher: Publisher::new(cluster) };
    let mut backoff = Backoff::up_to(Backoff::LONGEST);
    loop {
        let mut borrowed_login = cluster.borrowed_login.subscribe();
        let started = Instant::now();
        control.try_each_node().await;
        cluster.knowledge.send_modify(|knowledge| knowledge.is_connected = false);
        backoff.note_success(started.elapsed());
        // Waiting clients can cut the pause short, but cannot make this loop spin.
        sleep(DEBOUNCE).await;
        tokio::select! {
            () = sleep(backoff.next_pause().saturating_sub(DEBOUNCE)) => {}
            () = cluster.look_again.notified() => {}
            _ = borrowed_login.changed() => {}
        }
    }
}

struct Control<'a> {
    cluster: &'a Arc<Cluster>,
    publisher: Publisher,
}

/// Why a control connection ended.
enum Parting {
    Failed(LinkError),
    /// The node is in another data center, and has told us of nearer ones.
    TooFar,
}

impl From<LinkError> for Parting {
    fn from(error: LinkError) -> Self {
        Self::Failed(error)
    }
}

impl Control<'_> {
    /// Returns when a connection that worked has ended, or when none could be made.
    async fn try_each_node(&mut self) {
        let mut causes = Vec::new();
        let known = self.cluster.current_snapshot().map(|snapshot| snapshot.nodes_to_ask()).unwrap_or_default();
        let mut addresses: Vec<_> = known.iter().map(|node| node.address.clone()).collect();
        // After the known nodes, in case the whole cluster has moved.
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
            let Err(Parting::Failed(error)) = self.connect_and_follow(address, &mut worked).await else { return };
            if let (LinkError::Broken(cause), Some(snapshot)) = (&error, self.cluster.current_snapshot()) {
                snapshot.node_at(address).inspect(|node| node.mark_down(cause));
            }
            let borrows = self.cluster.settings.credentials.is_none();
            if worked || borrows && matches!(error, LinkError::LoginNeeded | LinkError::LoginRejected(_)) {
                return debug!("No control connection to {address}: {error}");
            }
            causes.push(format!("{address}: {error}"));
        }
        self.report_failure(&causes);
    }

    fn report_failure(&self, causes: &[String]) {
        let failure = causes[..causes.len().min(3)].join("; ");
        let mut is_news = false;
        self.cluster.knowledge.send_modify(|knowledge| {
            is_news = knowledge.failure.replace(failure.clone()).as_ref() != Some(&failure);
            knowledge.failures += 1;
        });
        if is_news {
            warn!("Cannot reach the cluster, and will keep trying: {failure}");
        }
    }

    async fn connect_and_follow(&mut self, address: &Address, worked: &mut bool) -> Result<Infallible, Parting> {
        let mut link = self.connect(address).await?;
        // Registering comes first, so that no change falls between the reading and the events.
        link.expect(Opcode::REGISTER, &register_body(), Opcode::READY).await?;
        let Scope::Cluster { home, .. } = &self.cluster.settings.scope else {
            *worked = true;
            self.publisher.note_connected();
            loop {
                self.wait_for_change(&mut link).await?;
            }
        };

        let peers_columns = Arc::new(PeersColumns::read(&mut link).await?);
        let mut findings = survey(&mut link, address, peers_columns, None).await?;
        *worked = true;
        self.publisher.note_connected();
        self.publisher.announce_missed_changes(&findings.schema);
        let (mut next_survey, mut settling) = (Instant::now() + RESURVEY, false);
        loop {
            self.publisher.publish(home, &findings).await;
            if self.knows_of_nearer_node(address) {
                return Err(Parting::TooFar);
            }
            let change = loop {
                let change = self.wait_for_change(&mut link).await?;
                let schema = change.schema || change.schema_version.as_deref() != findings.schema_version();
                if schema || change.nodes || settling || self.publisher.is_behind() || Instant::now() >= next_survey {
                    break Change { schema, ..change };
                }
            };
            // An event can come before the tables show it, so a change of nodes is read twice.
            (next_survey, settling) = (Instant::now() + RESURVEY, change.nodes);
            let previous = (!change.schema).then_some(&findings);
            findings = survey(&mut link, address, findings.peers_columns.clone(), previous).await?;
        }
    }

    async fn connect(&self, address: &Address) -> Result<Link, LinkError> {
        let mut link = Link::connect(address, &self.cluster.settings, Version::V4).await?;
        let greeting = link.greet().await?;
        let asks_for_login = greeting.authenticator.is_some();
        self.cluster.knowledge.send_modify(|knowledge| {
            (knowledge.greeting, knowledge.greeter) = (Some(Arc::new(greeting)), Some(address.clone()));
        });
        if asks_for_login {
            let login = self.cluster.own_login();
            let logged_in = link.log_in(login.as_ref()).await;
            logged_in.inspect_err(|error| self.cluster.forget_if_rejected(login.as_ref(), error))?;
        }
        Ok(link)
    }

    fn knows_of_nearer_node(&self, address: &Address) -> bool {
        let nearby = self.cluster.current_snapshot().map(|snapshot| snapshot.nodes_to_ask()).unwrap_or_default();
        let too_far = nearby.iter().all(|node| node.address != *address) && nearby.iter().any(|node| node.is_up());
        if too_far {
            info!("Node {address} is in another data center; moving the control connection");
        }
        too_far
    }

    /// Returns after an event, a request to look again, or a heartbeat's time.
    async fn wait_for_change(&self, link: &mut Link) -> Result<Change, LinkError> {
        let mut change = Change::default();
        let mut until = Instant::now() + HEARTBEAT;
        loop {
            tokio::select! {
                heard = link.until_event() => heard?,
                () = self.cluster.look_again.notified() => break,
                () = sleep_until(until) => break,
            }
            self.pass_events_on(link, &mut change);
            until = until.min(Instant::now() + DEBOUNCE);
        }
        change.schema_version = link.schema_version().await?;
        self.pass_events_on(link, &mut change);
        Ok(change)
    }

    fn pass_events_on(&self, link: &mut Link, change: &mut Change) {
        let hides_nodes = matches!(self.cluster.settings.scope, Scope::Cluster { .. });
        for event in link.events.drain(..) {
            let is_schema = event.kind == EventKind::Schema;
            change.schema |= is_schema;
            change.nodes |= !is_schema;
            if let (Some(("DOWN", address)), Some(snapshot)) = (event.changed_node(), self.cluster.current_snapshot()) {
                snapshot.node_at(&address.into()).inspect(|node| node.suspected.notify_one());
            }
            if is_schema || !hides_nodes {
                self.cluster.notify(Notice::Event(Arc::new(event)));
            }
        }
    }
}

#[derive(Default)]
struct Change {
    nodes: bool,
    schema: bool,
    schema_version: Option<Vec<u8>>,
}

/// Keeps the schema of `previous` if its version still holds.
async fn survey(
    link: &mut Link,
    address: &Address,
    peers_columns: Arc<PeersColumns>,
    previous: Option<&Findings>,
) -> Result<Findings, LinkError> {
    // The version is read first, so the schema is never older than it says.
    let local = link.select("SELECT * FROM system.local").await?;
    let peers = link.select(peers_columns.query()).await?;
    let topology = Topology::from_tables(address, &local, &peers);
    let topology = topology.ok_or_else(|| LinkError::Inconclusive("its system.local is incomplete".into()))?;
    let mut findings = Findings { local, peers_columns, topology: Arc::new(topology), schema: Arc::default() };
    findings.schema = match previous {
        Some(previous) if previous.schema_version() == findings.schema_version() => previous.schema.clone(),
        _ => Arc::new(Schema::read(link).await?),
    };
    Ok(findings)
}

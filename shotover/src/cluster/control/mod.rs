//! The control connection: one link to one node, over which the proxy hears events and reads the cluster.

mod publisher;
mod search;

use super::backoff::Backoff;
use super::link::{Link, LinkError};
use super::place::UnknownDataCenter;
use super::schema::Schema;
use super::schema_reader::{self, Outdated};
use super::settings::{ProxyLocation, Scope};
use super::snapshot::{Discovery, ProxyList};
use super::survey::{PeersColumns, Topology};
use super::{Cluster, Notice, place};
use crate::net::Address;
use crate::seam::HashSet;
use crate::throttle::warn_throttled;
use publisher::Publisher;
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::event::{Event, EventKind, register_body};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::info;

/// Events come in bursts, and one read serves a burst.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How often the control node is asked for its schema version, which also shows that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// How often the list of nodes is read again when no event says that it changed.
const RESURVEY: Duration = Duration::from_secs(30);
/// How long the nodes go unpublished while the schema is read. Without it, requests are only routed less well.
const SCHEMA_WAIT: Duration = Duration::from_secs(3);
/// When this many nodes cannot give the schema, the control connection stays where it is and asks again now and then.
const MAX_SCHEMALESS: usize = 3;
const SCHEMA_RETRY: Duration = Duration::from_secs(5);
/// A node can announce a new schema version this long after the event. With no event, all the schema is read again.
const EVENT_EXPLAINS_FOR: Duration = Duration::from_secs(10);

pub(super) async fn run(cluster: &Arc<Cluster>) {
    let mut control = Control {
        cluster,
        publisher: Publisher::new(cluster),
        placement: None,
        schemaless: HashSet::default(),
        outdated: Outdated::Everything,
        last_read: Outdated::Everything,
        has_missed_events: true,
        last_schema_event: None,
    };
    let mut backoff = Backoff::up_to(Backoff::MAX_PAUSE);
    loop {
        let login_changed = cluster.borrowed_login.changed();
        let started = Instant::now();
        control.try_each_node().await;
        cluster.state.modify(|state| state.is_connected = false);
        backoff.note_success(started.elapsed());
        // Waiting clients can cut the pause short, but cannot make this loop spin.
        sleep(DEBOUNCE).await;
        tokio::select! {
            biased;
            () = sleep(backoff.next_pause().saturating_sub(DEBOUNCE)) => {}
            () = cluster.look_again.notified() => {}
            () = login_changed => {}
        }
    }
}

struct Control<'a> {
    cluster: &'a Arc<Cluster>,
    publisher: Publisher,
    /// Set by the first discovery and then fixed, because drivers do not expect a node to change its rack.
    placement: Option<ProxyList>,
    /// The nodes whose last read of the schema failed.
    schemaless: HashSet<Address>,
    outdated: Outdated,
    /// What the last read of the schema covered.
    last_read: Outdated,
    /// Whether the next read of the schema may find changes that clients have not been told of.
    has_missed_events: bool,
    last_schema_event: Option<Instant>,
}

/// Why a control connection ended.
enum ControlEnd {
    Failed(LinkError),
    /// The control node is in another data center, and a node of the proxy's own is up.
    TooFar,
    /// The proxy cannot tell which data center is its own, and asking another node would not help.
    Unplaced(UnknownDataCenter),
}

impl From<LinkError> for ControlEnd {
    fn from(error: LinkError) -> Self {
        Self::Failed(error)
    }
}

impl Control<'_> {
    async fn follow(&mut self, mut link: Link, address: &Address, worked: &mut bool) -> Result<Infallible, ControlEnd> {
        // Registering comes first, so that no change falls between the reading and the events.
        let cluster = self.cluster.clone();
        link.on_events = Some(Box::new(move |events| pass_on(&cluster, events)));
        link.expect(Opcode::REGISTER, &register_body(), Opcode::READY).await?;
        let Scope::Cluster { location, .. } = &self.cluster.settings.scope else {
            *worked = true;
            self.publisher.note_connected();
            // Keep the membership current, so that the cluster is still recognised after all its nodes are replaced.
            loop {
                let identity = link.identify().await?;
                self.cluster.renew_membership(&mut link, identity).await?;
                let next_survey = Instant::now() + RESURVEY;
                while !self.wait_for_change(&mut link).await?.nodes && Instant::now() < next_survey {}
            }
        };

        let peers_columns = Arc::new(PeersColumns::read(&mut link).await?);
        let mut discovery = self.survey(&mut link, address, peers_columns, None).await?;
        let placement = self.settle(location, address, &discovery.topology).await.map_err(ControlEnd::Unplaced)?;
        *worked = true;
        self.publisher.note_connected();
        self.note_missed_events();
        let mut settling = false;
        loop {
            if (!discovery.has_current_schema || discovery.schema.is_worth_rereading)
                && let Some(schema) = self.read_schema(&mut link, address, &placement, &discovery).await?
            {
                if std::mem::take(&mut self.has_missed_events) {
                    self.publisher.announce_missed_changes(&schema);
                }
                (discovery.schema, discovery.has_current_schema) = (Arc::new(schema), true);
            }
            self.publisher.publish(&placement, &discovery).await;
            if self.knows_of_nearer_node(&discovery.topology.addresses[0]) {
                return Err(ControlEnd::TooFar);
            }
            let next_survey = Instant::now() + if discovery.has_current_schema { RESURVEY } else { SCHEMA_RETRY };
            let mut change = loop {
                let change = self.wait_for_change(&mut link).await?;
                let schema = change.schema || change.schema_version.as_deref() != discovery.schema_version();
                if schema || change.nodes || settling || self.publisher.is_behind() || Instant::now() >= next_survey {
                    break Change { schema, ..change };
                }
            };
            discovery = self.survey(&mut link, address, discovery.peers_columns.clone(), Some(&discovery)).await?;
            // The version that the survey has read may include changes whose events came meanwhile.
            self.note_events(&mut link, &mut change);
            discovery.has_current_schema &= !change.schema;
            // An event can come before the tables show it, so a change of nodes is read twice.
            settling = change.nodes;
            let is_explained = self.last_schema_event.is_some_and(|at| at.elapsed() < EVENT_EXPLAINS_FOR);
            if !discovery.has_current_schema && self.outdated.is_nothing() {
                self.outdated = if is_explained { self.last_read.clone() } else { Outdated::Everything };
            }
        }
    }

    fn note_missed_events(&mut self) {
        (self.outdated, self.has_missed_events) = (Outdated::Everything, true);
        self.cluster.widely_prepared.clear();
    }

    async fn settle(
        &mut self,
        location: &ProxyLocation,
        dialled: &Address,
        topology: &Topology,
    ) -> Result<ProxyList, UnknownDataCenter> {
        if let Some(placement) = &self.placement {
            return Ok(placement.clone());
        }
        let inherited = self.cluster.state.borrow().predecessor.as_ref().and_then(|it| it.neighbour_in(topology));
        let deciding = match inherited {
            Some(node) => node,
            None => {
                place::deciding_node(&self.cluster.settings, self.cluster.own_login().as_ref(), dialled, topology)
                    .await?
            }
        };
        Ok(self.placement.insert(ProxyList::settle(location, &topology.node_rows, deciding)).clone())
    }

    /// Reads the nodes, and keeps the last schema. `previous` is this link's last result.
    async fn survey(
        &self,
        link: &mut Link,
        dialled: &Address,
        peers_columns: Arc<PeersColumns>,
        previous: Option<&Discovery>,
    ) -> Result<Discovery, LinkError> {
        let login = self.cluster.own_login();
        let route = (dialled, &self.cluster.settings, login.as_ref());
        // A node that has never been dialled counts as up, so on a new link only the dialled address is known to work.
        let known_address = |id| self.publisher.address_of(id).filter(|known| known == dialled || previous.is_some());
        let last_read = self.cluster.current_snapshot().and_then(|snapshot| snapshot.topology.clone());
        // The schema version is read before the schema, so the schema is never older than its version says.
        let (topology, local) =
            Topology::read(link, &peers_columns, route, known_address, last_read.as_deref()).await?;
        let schema = previous.map_or_else(|| self.publisher.schema(), |previous| previous.schema.clone());
        let mut discovery =
            Discovery { local, peers_columns, topology: topology.into(), schema, has_current_schema: false };
        discovery.has_current_schema =
            previous.is_some_and(|it| it.has_current_schema && it.schema_version() == discovery.schema_version());
        Ok(discovery)
    }

    /// `None` if the node cannot give the schema, and no other is left to ask. Clients are not kept waiting for it.
    async fn read_schema(
        &mut self,
        link: &mut Link,
        address: &Address,
        placement: &ProxyList,
        discovery: &Discovery,
    ) -> Result<Option<Schema>, ControlEnd> {
        self.last_read = std::mem::take(&mut self.outdated);
        let mut reading = pin!(schema_reader::read(link, discovery.schema.clone(), self.last_read.clone()));
        let outcome = match timeout(SCHEMA_WAIT, &mut reading).await {
            Ok(Ok(schema)) => Ok(schema),
            early => {
                self.publisher.publish(placement, discovery).await;
                if let Ok(failure) = early { failure } else { reading.await }
            }
        };
        let error = match outcome {
            Ok(schema) => {
                self.schemaless.remove(address);
                return Ok(Some(schema));
            }
            Err(error) => error,
        };
        warn_throttled!(node = %address, "Cannot read the schema from node {address}: {error}");
        self.schemaless.insert(address.clone());
        self.outdated = Outdated::Everything;
        let nodes = self.cluster.nodes_in_use();
        let (failed, untried): (Vec<_>, Vec<_>) =
            nodes.iter().filter(|node| !node.is_lost()).partition(|node| self.schemaless.contains(&node.address));
        match error {
            LinkError::Declined(_) if untried.is_empty() || failed.len() >= MAX_SCHEMALESS => Ok(None),
            error => Err(error.into()),
        }
    }

    fn knows_of_nearer_node(&self, address: &Address) -> bool {
        let nearby = self.cluster.nodes_in_use();
        let too_far = nearby.iter().all(|node| node.address != *address) && nearby.iter().any(|node| !node.is_lost());
        if too_far {
            info!(node = %address, "Node {address} is in another data center; moving the control connection");
        }
        too_far
    }

    /// Returns after an event, a request to look again, or a heartbeat's time.
    async fn wait_for_change(&mut self, link: &mut Link) -> Result<Change, LinkError> {
        let mut change = Change::default();
        let mut until = Instant::now() + HEARTBEAT;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(until) => break,
                () = self.cluster.look_again.notified() => break,
                heard = link.until_event() => heard?,
            }
            self.note_events(link, &mut change);
            until = until.min(Instant::now() + DEBOUNCE);
        }
        change.schema_version = link.schema_version().await?;
        self.note_events(link, &mut change);
        Ok(change)
    }

    fn note_events(&mut self, link: &mut Link, change: &mut Change) {
        if std::mem::take(&mut link.has_dropped_events) {
            warn_throttled!(
                "The control node sent an event over 8 KiB, or too many at once; reading the cluster again"
            );
            (change.schema, change.nodes) = (true, true);
            self.note_missed_events();
        }
        for event in link.events.drain(..) {
            let is_schema = event.kind == EventKind::Schema;
            change.schema |= is_schema;
            change.nodes |= !is_schema;
            if is_schema {
                self.outdated.add(event.changed_table());
                self.last_schema_event = Some(Instant::now());
            }
        }
    }
}

fn pass_on(cluster: &Cluster, events: &[Event]) {
    let hides_nodes = matches!(cluster.settings.scope, Scope::Cluster { .. });
    let dropped = events.iter().filter(|event| event.is_drop()).filter_map(Event::changed_table);
    cluster.services.statements.forget_forms(cluster.id, dropped);
    for event in events {
        if let (Some(("DOWN" | "UP", address)), Some(snapshot)) = (event.changed_node(), cluster.current_snapshot()) {
            let address = snapshot.topology.as_ref().map_or(address.into(), |it| it.dialled_at(address));
            snapshot.node_at(&address).inspect(|node| node.suspected.notify_one());
        }
        if event.kind == EventKind::Schema {
            cluster.widely_prepared.clear();
        }
        if event.kind == EventKind::Schema || !hides_nodes {
            cluster.notify(Notice::Event(Arc::new(event.clone())));
        }
    }
}

#[derive(Default)]
struct Change {
    nodes: bool,
    schema: bool,
    schema_version: Option<Vec<u8>>,
}

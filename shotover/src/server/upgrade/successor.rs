//! The new process's side of an upgrade.

use super::channel::{Channel, STEP_TIMEOUT, UpgradeListener};
use super::{Commit, FORMAT, Receipt, SavedStatement, UpgradeMessage, UpgradeRequest, UpgradeResponse};
use crate::cluster::{ClusterMemory, RunningCluster};
use crate::migrate::Side;
use crate::net::ports::Ports;
use crate::prepared::{Cache, Definition, Prepared};

use crate::server::Server;
use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;
use tracing::{info, warn};

/// How long to wait for a control connection to a cluster that the predecessor is connected to.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(10);

/// The process that this one is to replace. It serves on until `replace` is called.
pub(crate) struct Predecessor<'a> {
    path: &'a Path,
    duration: Duration,
    /// The predecessor's offer to move its clients, or the reason that it made none.
    offer: Result<Offer, NoOffer>,
}

#[derive(Debug, thiserror::Error)]
enum NoOffer {
    #[error("{0}")]
    Refused(String),
    #[error("it cannot move them")]
    NotUnderstood,
}

struct Offer {
    channel: Channel,
    clusters: Vec<ClusterMemory>,
    flipped_switches: Vec<(NonZeroU16, bool)>,
}

/// An upgrade in which the predecessor has stopped accepting, and is about to send its clients.
pub(crate) struct Upgrade {
    channel: Channel,
    duration: Duration,
}

impl<'a> Predecessor<'a> {
    /// Finds the process that listens at `path`, if any, and inherits its ports and what it knows of its clusters.
    /// That process may still be finishing its own upgrade, which can take `duration`.
    pub async fn find(path: &'a Path, duration: Duration, ports: &Ports) -> Result<Option<Self>> {
        UpgradeListener::check(path)?;
        let Some(channel) = Channel::connect(path)? else { return Ok(None) };
        channel.say(&UpgradeRequest::SendListeningSockets).await?;
        match channel.receive(STEP_TIMEOUT.saturating_add(duration)).await? {
            (UpgradeResponse::SendListeningSockets, sockets) => ports.inherit(sockets),
            (UpgradeResponse::Error(why), _) => bail!("the running process refused: {why}"),
            _ => bail!("the running process answered something else"),
        }
        ports.set_accepting(false);
        let Some(channel) = Channel::connect(path)? else {
            ports.set_accepting(true);
            return Ok(None);
        };
        channel.say(&UpgradeRequest::Upgrade { format: FORMAT }).await?;
        let offer = match channel.receive(STEP_TIMEOUT).await {
            Ok((UpgradeResponse::Offer { clusters, flipped_switches }, _)) => {
                Ok(Offer { channel, clusters, flipped_switches })
            }
            Ok((UpgradeResponse::Error(why), _)) => Err(NoOffer::Refused(why)),
            _ => Err(NoOffer::NotUnderstood),
        };
        Ok(Some(Self { path, duration, offer }))
    }

    /// What the predecessor knows of its clusters.
    pub fn memories(&self) -> &[ClusterMemory] {
        self.offer.as_ref().map_or(&[], |offer| &offer.clusters)
    }

    /// Tells the predecessor to stop accepting, so call it only when ready to serve. Returns `None` if the
    /// predecessor keeps its clients, to close them gradually.
    pub async fn replace(self, server: &Server) -> Result<Option<Upgrade>> {
        let Self { path, duration, offer } = self;

        let Offer { channel, clusters, flipped_switches } = match offer {
            Ok(offer) => offer,
            Err(why) => {
                warn!("Taking over the ports but not the clients of the running process: {why}");
                return request_gradual_shutdown(path, duration).await.map(|()| None);
            }
        };
        for (port, tee_leads) in flipped_switches {
            let switch = server.launched.switches.iter().find(|switch| switch.port() == Some(port));
            switch.inspect(|switch| switch.set_leader(if tee_leads { Side::Tee } else { Side::Regular }));
        }
        warm_up(&server.launched.clusters, &clusters).await?;
        channel.say(&Commit { duration }).await?;
        let (UpgradeMessage::Batch { statements: first, .. }, _) = channel.receive(STEP_TIMEOUT).await? else {
            bail!("the running process sent no statements");
        };
        first.into_iter().for_each(|statement| remember(statement, &server.services.statements));
        channel.say(&Receipt(Vec::new())).await?;
        Ok(Some(Upgrade { channel, duration }))
    }
}

impl Upgrade {
    /// Serves the predecessor's clients as they arrive, and returns after the last batch.
    pub async fn adopt_clients(self, server: &Server) -> Result<()> {
        let (sources, statements) = (&server.sources, &server.services.statements);
        let mut adopted = 0;
        loop {
            let (message, sockets) = self.channel.receive(STEP_TIMEOUT.saturating_add(self.duration)).await?;
            let UpgradeMessage::Batch { statements: new, clients } = message else { break };
            ensure!(clients.len() == sockets.len(), "a batch lacks some of its sockets");
            new.into_iter().for_each(|statement| remember(statement, statements));
            // No socket is touched before the receipt is sent, since until then the predecessor may take it back.
            self.channel.say(&Receipt(clients.iter().map(|(source, _)| sources.can_adopt(*source)).collect())).await?;
            for ((source, snapshot), socket) in clients.into_iter().zip(sockets) {
                adopted += usize::from(sources.adopt(source, socket, snapshot));
            }
        }
        info!("Took over {adopted} clients from the old process");
        Ok(())
    }
}

async fn request_gradual_shutdown(path: &Path, duration: Duration) -> Result<()> {
    let Some(channel) = Channel::connect(path)? else { return Ok(()) };
    channel.say(&UpgradeRequest::GradualShutdown { duration }).await?;
    match channel.receive(STEP_TIMEOUT).await.context("the running process did not agree to shut down")? {
        (UpgradeResponse::Error(why), _) => bail!("the running process refused to shut down: {why}"),
        _ => Ok(()),
    }
}

/// Waits for control connections, so that no client misses an event by moving. Fails if a cluster that the
/// predecessor reaches is out of reach, since the upgrade would turn a mistake in the files into an outage.
async fn warm_up(own: &[Arc<RunningCluster>], followed: &[ClusterMemory]) -> Result<()> {
    let warming = own.iter().map(async |running| {
        let (cluster, name) = (&running.cluster, running.cluster.name());
        let Some(before) = followed.iter().find(|followed| followed.name == name) else { return Ok(()) };

        let is_connected = !before.is_connected || timeout(WARM_UP_TIMEOUT, cluster.until_connected()).await.is_ok();
        // A borrowed login may have gone stale under the predecessor's open connection.
        ensure!(is_connected || cluster.awaits_login(), "cannot reach {name}, although the running process can");
        Ok(())
    });
    try_join_all(warming).await.map(drop)
}

/// Caches a statement of the predecessor's. Each cluster is asked to prepare it when it is first executed.
fn remember(statement: SavedStatement, statements: &Cache) {
    let prepared = Prepared::new(Definition::new(&statement.text, statement.prepared_in.as_deref()));
    prepared.set_shape(statement.shape);
    prepared.settle_markers(statement.markers);
    if statement.is_retyped {
        prepared.mark_retyped();
    }
    if statement.is_reshaped {
        prepared.mark_reshaped();
    }
    statements.insert(&statement.id, &Arc::new(prepared));
}

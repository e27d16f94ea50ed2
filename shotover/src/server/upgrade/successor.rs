//! The new process's side of an upgrade.

use super::channel::{Channel, ChannelError, START_TIMEOUT, STEP_TIMEOUT};
use super::moving::{receive_clients, send_clients};
use super::{Begin, FORMAT, UpgradeRequest, UpgradeResponse};
use crate::cluster::ClusterMemory;
use crate::migrate::Side;
use crate::net::ports::Ports;
use crate::server::Server;
use crate::server::stop::Stop;
use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, getrlimit};
use std::future::pending;
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

/// A process that is dying can hang up a moment before it stops listening.
const MAX_TRIES: usize = 3;
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// How long clients have to move back to the predecessor, or else to be closed.
const RETURN_TIME: Duration = Duration::from_secs(5);
/// The least that a process needs besides its clients' sockets.
const SPARE_DESCRIPTORS: u64 = 24;

/// The process that this one is to replace. It serves on until `replace` is called.
pub(crate) struct Predecessor {
    path: PathBuf,
    duration: Duration,
    /// The predecessor's offer to move its clients, or the reason that it made none.
    offer: Result<Offer, String>,
}

struct Offer {
    channel: Channel,
    clusters: Vec<ClusterMemory>,
    flipped_switches: Vec<(NonZeroU16, bool)>,
}

/// Which process an upgrade has left serving.
pub(crate) enum Verdict {
    /// This one. The predecessor exits when the channel is dropped.
    Serving(Option<Channel>),
    /// The predecessor, with the failure unless this process was asked to stop.
    Withdrawn(Result<()>),
}

impl Predecessor {
    /// Finds the process that listens at `path`, if any, and inherits its ports and what it knows of its clusters.
    pub async fn find(path: &Path, duration: Duration, ports: &Ports) -> Result<Option<Self>> {
        match ask(path, &UpgradeRequest::SendListeningSockets).await? {
            None => return Ok(None),
            Some((_, UpgradeResponse::SendListeningSockets, sockets)) => ports.inherit(sockets),
            Some((_, UpgradeResponse::Error(why), _)) => bail!("the running process refused: {why}"),
            Some(_) => bail!("the running process answered something else"),
        }
        let offer = match ask(path, &UpgradeRequest::Upgrade { format: FORMAT }).await {
            Ok(None) => return Ok(None),
            Ok(Some((channel, UpgradeResponse::Offer { clusters, flipped_switches, clients }, _))) => {
                let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
                ensure!(
                    clients as u64 + SPARE_DESCRIPTORS <= limit,
                    "the running process has {clients} clients, too many for this one's limit of {limit} open files"
                );
                Ok(Offer { channel, clusters, flipped_switches })
            }
            Ok(Some((_, UpgradeResponse::Error(why), _))) => Err(why),
            Err(error) if !matches!(error.downcast_ref(), Some(ChannelError::Closed | ChannelError::NotUnderstood)) => {
                return Err(error);
            }
            _ => Err("it cannot move them".into()),
        };
        ports.set_accepting(false);
        Ok(Some(Self { path: path.into(), duration, offer }))
    }

    /// What the predecessor knows of its clusters.
    pub fn memories(&self) -> &[ClusterMemory] {
        self.offer.as_ref().map_or(&[], |offer| &offer.clusters)
    }

    /// Takes the predecessor's place, so call it only when ready to serve. `on_accepting` is called when this process
    /// begins to accept clients. An error means that nothing has changed.
    pub(in crate::server) async fn replace(
        self,
        server: &Server,
        stop: &Stop,
        on_accepting: impl FnOnce(),
    ) -> Result<Verdict> {
        let Self { path, duration, offer } = self;
        let Offer { channel, flipped_switches, .. } = match offer {
            Ok(offer) => offer,
            Err(why) => {
                warn!("Taking over the ports but not the clients of the running process: {why}");
                let answer = ask(&path, &UpgradeRequest::GradualShutdown { duration }).await;
                if let Some((_, UpgradeResponse::Error(why), _)) =
                    answer.context("the running process did not agree to shut down")?
                {
                    bail!("the running process refused to shut down: {why}");
                }
                server.ports.set_accepting(true);
                on_accepting();
                return Ok(Verdict::Serving(None));
            }
        };
        for (port, tee_leads) in flipped_switches {
            let tee = server.launched.tees.iter().find(|tee| tee.port_number() == Some(port));
            tee.inspect(|tee| tee.mirror.set_leader(if tee_leads { Side::Tee } else { Side::Regular }));
        }
        server.ports.set_accepting(true);
        on_accepting();
        let upgrading = async {
            channel.say(&Begin { duration }).await?;
            // Only the predecessor may call the upgrade off. If it has stalled, this process serves meanwhile.
            receive_clients(&channel, server, Duration::MAX).await
        };
        let outcome = match stop.or(upgrading).await {
            Some(Ok(())) => return Ok(Verdict::Serving(Some(channel))),
            outcome => outcome.unwrap_or(Ok(())),
        };
        drop(channel);
        if withdraw(&path, server, stop).await {
            return Ok(Verdict::Withdrawn(outcome));
        }
        info!("The old process has gone, so this one serves");
        server.ports.set_accepting(true);
        Ok(Verdict::Serving(None))
    }
}

/// Gives the clients back, and returns `true`, unless the predecessor is gone.
async fn withdraw(path: &Path, server: &Server, stop: &Stop) -> bool {
    server.ports.set_accepting(false);
    let channel = loop {
        match ask(path, &UpgradeRequest::Withdraw).await {
            Ok(Some((channel, ..))) => break channel,
            Ok(None) => return false,
            Err(_) if stop.is_asked() => return true,
            Err(_) => sleep(RETRY_AFTER).await,
        }
    };
    if let Err(failure) = send_clients(&channel, server, Instant::now() + RETURN_TIME, pending()).await {
        warn!("Could not give every client back to the old process: {failure:#}");
    }
    true
}

/// A process's counters end with it, so the one that goes on serving counts its last losses.
pub(in crate::server) async fn report_lost_writes(path: &Path, lost: Vec<(String, u64)>) {
    drop(tokio::time::timeout(STEP_TIMEOUT, ask(path, &UpgradeRequest::LostWrites(lost))).await);
}

/// Makes one request on a new connection. `None` if no process listens at `path`.
async fn ask(path: &Path, request: &UpgradeRequest) -> Result<Option<(Channel, UpgradeResponse, Vec<OwnedFd>)>> {
    for _ in 0..MAX_TRIES {
        let Some(channel) = Channel::connect(path)? else { return Ok(None) };
        let answer = async {
            channel.say(request).await?;
            channel.receive(START_TIMEOUT).await
        };
        match answer.await {
            Err(ChannelError::Closed) => sleep(RETRY_AFTER).await,
            answer => return Ok(Some(answer.map(|(response, sockets)| (channel, response, sockets))?)),
        }
    }
    Err(ChannelError::Closed.into())
}

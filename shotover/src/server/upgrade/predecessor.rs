//! The old process's side of an upgrade.

use super::channel::{Channel, ChannelError, START_TIMEOUT, STEP_TIMEOUT};
use super::moving::{MIN_MOVE_TIME, receive_clients, send_clients};
use super::{Begin, FORMAT, UpgradeRequest, UpgradeResponse, tell_systemd};
use crate::migrate::Side;
use crate::server::Server;
use crate::server::stop::Stop;
use anyhow::Result;
use std::time::Duration;
use tokio::time::{Instant, timeout};
use tracing::info;

/// Answers one upgrade request. If this process was replaced, returns the deadline for closing its last clients.
pub(in crate::server) async fn answer(channel: Channel, server: &Server, stop: &Stop) -> Result<Option<Instant>> {
    match channel.receive(STEP_TIMEOUT).await.map(|(request, _)| request) {
        Ok(UpgradeRequest::SendListeningSockets) => {
            channel.send(&UpgradeResponse::SendListeningSockets, &server.ports.duplicate_all()?).await?;
        }
        Ok(UpgradeRequest::GradualShutdown { duration }) => {
            channel.say(&UpgradeResponse::GradualShutdown).await?;
            return Ok(Some(after(duration)));
        }
        Ok(UpgradeRequest::Upgrade { format: FORMAT }) => return serve_upgrade(&channel, server, stop).await,
        Ok(UpgradeRequest::Upgrade { format }) => {
            channel.say(&UpgradeResponse::Error(format!("it has upgrade format {FORMAT}, not {format}"))).await?;
        }
        Ok(UpgradeRequest::Withdraw) => {
            channel.say(&UpgradeResponse::StillServing).await?;
            stop.or(receive_clients(&channel, server, STEP_TIMEOUT)).await.transpose()?;
        }
        Ok(UpgradeRequest::LostWrites(lost)) => {
            for (label, count) in lost {
                server
                    .launched
                    .tees
                    .iter()
                    .find(|tee| tee.mirror.label == label)
                    .inspect(|tee| tee.mirror.count_stopped(count));
            }
            channel.say(&UpgradeResponse::Noted).await?;
        }
        Err(error) => {
            if let ChannelError::NotUnderstood = error {
                drop(channel.say(&UpgradeResponse::Error(error.to_string())).await);
            }
            return Err(error.into());
        }
    }
    Ok(None)
}

/// The instant `duration` from now, capped at a year so that the clock cannot overflow.
fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(365 * 86_400))
}

async fn serve_upgrade(channel: &Channel, server: &Server, stop: &Stop) -> Result<Option<Instant>> {
    let Server { ports, launched, sources, .. } = server;
    let (clusters, successor) = (launched.probed_memories().await, channel.other_process()?);
    let flipped = launched.tees.iter().filter(|tee| tee.mirror.leader() != tee.configured);
    let flipped_switches =
        flipped.filter_map(|tee| Some((tee.port_number()?, tee.mirror.leader() == Side::Tee))).collect();
    channel.say(&UpgradeResponse::Offer { clusters, flipped_switches, clients: sources.client_count() }).await?;
    let Some((Begin { duration }, _)) = stop.or(channel.receive(START_TIMEOUT)).await.transpose()? else {
        return Ok(None);
    };

    info!("Handing over to a new process");
    let deadline = after(duration.max(MIN_MOVE_TIME));
    send_clients(channel, server, deadline, stop.until_asked()).await.inspect_err(|_| ports.set_accepting(true))?;
    tell_systemd(successor);
    // The successor hangs up once it listens for the next upgrade.
    drop(timeout(STEP_TIMEOUT, channel.until_closed()).await);
    Ok(Some(deadline))
}

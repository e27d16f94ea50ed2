//! The old process's side of an upgrade.

use super::channel::{Channel, STEP_TIMEOUT};
use super::{Commit, FORMAT, Receipt, SavedStatement, UpgradeMessage, UpgradeRequest, UpgradeResponse};

use crate::migrate::Side;
use crate::prepared::Cache;
use crate::seam::HashSet;
use crate::server::Server;
use crate::source::{MoveOutcome, MovingClient};
use anyhow::{Result, bail, ensure};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tracing::info;

const MAX_CLIENTS_PER_BATCH: usize = 128;
/// A batch is closed at this size, so that its receipt can come in time and its copies stay small.
const MAX_BYTES_PER_BATCH: usize = 1 << 20;
/// Kept short, since neither process serves a batch's clients while its receipt is awaited.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(5);
/// Even with no time to drain, clients get this long to move.
const MIN_MOVE_TIME: Duration = Duration::from_secs(1);

/// Answers one upgrade request. If this process was replaced, returns the deadline for closing its last clients.
pub(crate) async fn answer(channel: Channel, server: &Server) -> Result<Option<Instant>> {
    let request = channel.receive(RECEIPT_TIMEOUT).await.map(|(request, _)| request);
    match request {
        Ok(UpgradeRequest::SendListeningSockets) => {
            channel.send(&UpgradeResponse::SendListeningSockets, &server.ports.duplicate_all()?).await?;
            Ok(None)
        }
        Ok(UpgradeRequest::GradualShutdown { duration }) => {
            channel.say(&UpgradeResponse::GradualShutdown).await?;
            Ok(Some(after(duration)))
        }
        Ok(UpgradeRequest::Upgrade { format: FORMAT }) => serve_upgrade(&channel, server).await.map(Some),
        Ok(UpgradeRequest::Upgrade { format }) => {
            channel.say(&UpgradeResponse::Error(format!("it has upgrade format {FORMAT}, not {format}"))).await?;
            Ok(None)
        }
        Err(error) => {
            drop(channel.say(&UpgradeResponse::Error(error.to_string())).await);
            Err(error)
        }
    }
}

/// The instant `duration` from now, capped at a year so that the clock cannot overflow.
fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(365 * 86_400))
}

async fn serve_upgrade(channel: &Channel, server: &Server) -> Result<Instant> {
    let Server { ports, workers, launched, services, .. } = server;
    let flipped = launched.switches.iter().filter(|switch| switch.leader() != switch.configured());
    let flipped_switches = flipped.filter_map(|switch| Some((switch.port()?, switch.leader() == Side::Tee))).collect();
    channel.say(&UpgradeResponse::Offer { clusters: launched.memories(), flipped_switches }).await?;
    let (Commit { duration }, _) = channel.receive(STEP_TIMEOUT).await?;

    info!("Handing over to a new process");
    ports.set_accepting(false);
    let (sender, moving_clients) = mpsc::unbounded_channel();
    workers.each_source(move |source| source.move_clients(sender.clone())).await;
    let deadline = after(duration.max(MIN_MOVE_TIME));
    let moved = move_clients(channel, moving_clients, &services.statements, deadline).await;
    workers.each_source(|source| source.stop_moving_clients()).await;
    let moved = moved.inspect_err(|_| ports.set_accepting(true))?;
    info!("Moved {moved} clients to the new process");
    Ok(deadline)
}

/// Sends clients in batches, and returns how many were taken. A dropped `MovingClient` stays with this process.
async fn move_clients(
    channel: &Channel,
    mut moving_clients: mpsc::UnboundedReceiver<MovingClient>,
    statements: &Cache,
    deadline: Instant,
) -> Result<usize> {
    let (mut batch, mut sent_ids, mut moved) = (Vec::new(), HashSet::default(), 0);
    // The first batch is empty. It carries the statements, and shows that the successor is listening.
    loop {
        let (mut clients, mut sockets, mut outcomes) = (Vec::new(), Vec::new(), Vec::new());
        for MovingClient { source, snapshot, socket, outcome } in batch.drain(..) {
            clients.push((source, snapshot));
            sockets.push(socket);
            outcomes.push(outcome);
        }
        let statements = unsent_statements(statements, &mut sent_ids);
        channel.send(&UpgradeMessage::Batch { statements, clients }, &sockets).await?;
        let (Receipt(taken), _) =
            channel.receive(if sockets.is_empty() { STEP_TIMEOUT } else { RECEIPT_TIMEOUT }).await?;
        ensure!(taken.len() == outcomes.len(), "a receipt does not match its batch");
        for (outcome, is_taken) in outcomes.into_iter().zip(taken) {
            moved += usize::from(is_taken);
            let _ = outcome.send(if is_taken { MoveOutcome::Taken } else { MoveOutcome::Refused });
        }
        tokio::select! {
            biased;
            () = sleep_until(deadline) => break,
            // Each client that has yet to move holds a sender, so none left means none to come.
            first = moving_clients.recv() => match first {
                Some(first) => batch = fill_batch(first, &mut moving_clients),
                None => break,
            },

            () = channel.until_closed() => bail!("the new process has gone"),
        }
    }
    channel.say(&UpgradeMessage::Done).await?;
    Ok(moved)
}

fn fill_batch(first: MovingClient, waiting: &mut mpsc::UnboundedReceiver<MovingClient>) -> Vec<MovingClient> {
    let (mut bytes, mut batch) = (first.snapshot.size(), vec![first]);
    while batch.len() < MAX_CLIENTS_PER_BATCH
        && bytes < MAX_BYTES_PER_BATCH
        && let Ok(moving) = waiting.try_recv()
    {
        bytes += moving.snapshot.size();
        batch.push(moving);
    }
    batch
}

fn unsent_statements(statements: &Cache, sent_ids: &mut HashSet<(Vec<u8>, Option<u64>)>) -> Vec<SavedStatement> {
    let unsent =
        statements.entries().into_iter().filter(|(id, it)| sent_ids.insert((id.clone(), it.markers().flatten())));
    let statements = unsent.map(|(id, prepared)| SavedStatement {
        id,
        text: prepared.definition.text.clone(),
        prepared_in: prepared.definition.prepared_in.as_deref().map(String::from),
        markers: prepared.markers().flatten(),
        is_retyped: prepared.is_retyped(),
        shape: prepared.shape(),
        is_reshaped: prepared.is_reshaped(),
    });
    statements.collect()
}

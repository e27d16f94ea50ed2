//! The old process's side of an upgrade.

use super::channel::{Channel, PATIENCE};
use super::{Commit, FORMAT, Receipt, Request, Response, Shipment, Statement};

use crate::migrate::Side;
use crate::prepared::Cache;
use crate::seam::HashSet;
use crate::server::Server;
use crate::source::{Parcel, Verdict};
use anyhow::{Result, bail, ensure};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tracing::info;

const CLIENTS_PER_BATCH: usize = 128;
/// A batch is closed at this size, so that its receipt can come in time and its copies stay small.
const BYTES_PER_BATCH: usize = 1 << 20;
/// The clients of a batch are served by nobody while its receipt is due.
const RECEIPT_PATIENCE: Duration = Duration::from_secs(5);
/// Even with no time to drain, clients get this long to move.
const SHORTEST_MOVE: Duration = Duration::from_secs(1);

/// Answers one request. If this process has been replaced, returns by when its last clients must be closed.
pub(crate) async fn answer(channel: Channel, server: &Server) -> Result<Option<Instant>> {
    let request = channel.receive(RECEIPT_PATIENCE).await.map(|(request, _)| request);
    match request {
        Ok(Request::SendListeningSockets) => {
            channel.send(&Response::SendListeningSockets, &server.ports.duplicate_all()?).await?;
            Ok(None)
        }
        Ok(Request::GradualShutdown { duration }) => {
            channel.say(&Response::GradualShutdown).await?;
            Ok(Some(after(duration)))
        }
        Ok(Request::TakeOver { format: FORMAT }) => hand_over(&channel, server).await.map(Some),
        Ok(Request::TakeOver { format }) => {
            channel.say(&Response::Error(format!("it has hand-over format {FORMAT}, not {format}"))).await?;
            Ok(None)
        }
        Err(error) => {
            drop(channel.say(&Response::Error(error.to_string())).await);
            Err(error)
        }
    }
}

/// No later than in a year, so that no duration can overflow the clock.
fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(365 * 86_400))
}

async fn hand_over(channel: &Channel, server: &Server) -> Result<Instant> {
    let Server { ports, workers, launched, services, .. } = server;
    let flipped = launched.switches.iter().filter(|switch| switch.leader() != switch.configured());
    let flipped_switches = flipped.filter_map(|switch| Some((switch.port()?, switch.leader() == Side::Tee))).collect();
    channel.say(&Response::Offer { clusters: launched.memories(), flipped_switches }).await?;
    let (Commit { duration }, _) = channel.receive(PATIENCE).await?;

    info!("Handing over to a new process");
    ports.set_accepting(false);
    let (sender, parcels) = mpsc::unbounded_channel();
    workers.each_source(move |source| source.move_clients(sender.clone())).await;
    let deadline = after(duration.max(SHORTEST_MOVE));
    let moved = move_clients(channel, parcels, &services.statements, deadline).await;
    workers.each_source(|source| source.stop_moving_clients()).await;
    let moved = moved.inspect_err(|_| ports.set_accepting(true))?;
    info!("Moved {moved} clients to the new process");
    Ok(deadline)
}

/// Dropping a parcel gives its client back to this process.
async fn move_clients(
    channel: &Channel,
    mut parcels: mpsc::UnboundedReceiver<Parcel>,
    statements: &Cache,
    deadline: Instant,
) -> Result<usize> {
    let (mut batch, mut sent_ids, mut moved) = (Vec::new(), HashSet::default(), 0);
    // The first batch is empty. It carries the statements, and shows that the successor is listening.
    loop {
        let (mut clients, mut sockets, mut verdicts) = (Vec::new(), Vec::new(), Vec::new());
        for Parcel { source, baggage, socket, verdict } in batch.drain(..) {
            clients.push((source, baggage));
            sockets.push(socket);
            verdicts.push(verdict);
        }
        let statements = unsent_statements(statements, &mut sent_ids);
        channel.send(&Shipment::Batch { statements, clients }, &sockets).await?;
        let (Receipt(taken), _) = channel.receive(if sockets.is_empty() { PATIENCE } else { RECEIPT_PATIENCE }).await?;
        ensure!(taken.len() == verdicts.len(), "a receipt does not match its batch");
        for (verdict, is_taken) in verdicts.into_iter().zip(taken) {
            moved += usize::from(is_taken);
            let _ = verdict.send(if is_taken { Verdict::Taken } else { Verdict::Refused });
        }
        tokio::select! {
            biased;
            // Each client that has yet to move holds a sender, so none left means none to come.
            first = parcels.recv() => match first {
                Some(first) => batch = fill_batch(first, &mut parcels),
                None => break,
            },
            () = sleep_until(deadline) => break,
            () = channel.until_closed() => bail!("the new process has gone"),
        }
    }
    channel.say(&Shipment::Done).await?;
    Ok(moved)
}

fn fill_batch(first: Parcel, waiting: &mut mpsc::UnboundedReceiver<Parcel>) -> Vec<Parcel> {
    let (mut bytes, mut batch) = (first.baggage.size(), vec![first]);
    while batch.len() < CLIENTS_PER_BATCH
        && bytes < BYTES_PER_BATCH
        && let Ok(parcel) = waiting.try_recv()
    {
        bytes += parcel.baggage.size();
        batch.push(parcel);
    }
    batch
}

fn unsent_statements(statements: &Cache, sent_ids: &mut HashSet<(Vec<u8>, Option<u64>)>) -> Vec<Statement> {
    let unsent =
        statements.entries().into_iter().filter(|(id, it)| sent_ids.insert((id.clone(), it.markers().flatten())));
    let statements = unsent.map(|(id, prepared)| Statement {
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

//! Moves statements and clients from one process to the other: to the successor, or back if that withdraws.

use super::channel::{Channel, ChannelError, STEP_TIMEOUT};
use super::{Receipt, SavedStatement, UpgradeMessage};
use crate::prepared::{Cache, Definition, Journal, Prepared};
use crate::server::Server;
use crate::source::{Mover, MovingClient};
use anyhow::{Result, ensure};
use futures_util::future::{FusedFuture, FutureExt, select};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

const MAX_CLIENTS_PER_BATCH: usize = 64;
/// A batch is closed at this size, so that its receipt can come in time and its copies stay small.
const MAX_BYTES_PER_BATCH: usize = 1 << 20;
/// What a statement takes in a batch, apart from its text.
const BYTES_PER_STATEMENT: usize = 256;
/// An empty batch this often shows whether the other process is still running.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// However little time there is, clients get this long to move.
pub(super) const MIN_MOVE_TIME: Duration = Duration::from_secs(1);

/// Stops accepting, sends each client that can move, and closes the others one by one. It ends at `deadline` at the
/// latest, or soon after `hurry` is ready. After a failure, the clients that are left are served as before.
pub(super) async fn send_clients(
    channel: &Channel,
    server: &Server,
    deadline: Instant,
    hurry: impl Future<Output = ()>,
) -> Result<()> {
    server.ports.set_accepting(false);
    let mut sender = Sender { channel, journal: server.services.statements.journal() };
    let sending = async {
        let (late, hurried) = (pin!(sleep_until(deadline)), pin!(hurry.then(|()| sleep(MIN_MOVE_TIME))));
        let mut time_is_up = select(late, hurried).map(drop).fuse();
        // The statements go first, while every client is still served.
        sender.send_batch(Vec::new()).await?;
        let (mover, mut moving) = Mover::new();
        server.workers.each_source(move |source| source.move_clients(&mover)).await;
        let mut moved = 0;
        while let Some(first) = sender.wait_for(moving.recv(), &mut time_is_up).await?.flatten() {
            moved += sender.send_batch(fill_batch(first, &mut moving)).await?;
        }
        drop(moving);
        info!("Moved {moved} clients to the other process");
        if !time_is_up.is_terminated() {
            let duration = deadline.saturating_duration_since(Instant::now());
            let dismissing = server.workers.await_each_source(move |source| source.dismiss_clients(duration));
            sender.wait_for(dismissing, &mut time_is_up).await?;
        }
        channel.say(&UpgradeMessage::Done).await?;
        channel.receive::<Receipt>(STEP_TIMEOUT).await?;
        Ok(())
    };
    let outcome = sending.await;
    server.workers.each_source(|source| source.stop_moving_clients()).await;
    outcome
}

struct Sender<'a> {
    channel: &'a Channel,
    journal: Journal<'a>,
}

impl Sender<'_> {
    /// Waits for `event` while the other process keeps answering. `None` if the time is up first.
    async fn wait_for<T>(
        &mut self,
        event: impl Future<Output = T>,
        mut time_is_up: impl Future<Output = ()> + Unpin,
    ) -> Result<Option<T>> {
        let mut event = pin!(event);
        loop {
            tokio::select! {
                biased;
                () = &mut time_is_up => return Ok(None),
                outcome = &mut event => return Ok(Some(outcome)),
                () = self.channel.until_closed() => return Err(ChannelError::Closed.into()),
                () = sleep(HEARTBEAT) => self.send_batch(Vec::new()).await?,
            };
        }
    }

    /// Sends `batch`, after the statements that its clients may have prepared. Returns how many were taken.
    async fn send_batch(&mut self, batch: Vec<MovingClient>) -> Result<usize> {
        let (mut statements, mut bytes) = (Vec::new(), 0);
        for (id, prepared) in self.journal.take() {
            if bytes >= MAX_BYTES_PER_BATCH {
                self.exchange(std::mem::take(&mut statements), Vec::new()).await?;
                bytes = 0;
            }
            bytes += prepared.definition.text.len() + BYTES_PER_STATEMENT;
            statements.push(SavedStatement::of(id, &prepared));
        }
        self.exchange(statements, batch).await
    }

    async fn exchange(&self, statements: Vec<SavedStatement>, batch: Vec<MovingClient>) -> Result<usize> {
        let (clients, sockets): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|client| ((client.source, client.snapshot), client.socket)).unzip();
        self.channel.send(&UpgradeMessage::Batch { statements, clients }, &sockets).await?;
        let (Receipt(is_taken), _) = self.channel.receive(STEP_TIMEOUT).await?;
        ensure!(is_taken.len() == sockets.len(), "a receipt does not match its batch");
        let taken = sockets.into_iter().zip(is_taken).filter(|(_, is_taken)| *is_taken);
        Ok(taken.map(|(socket, _)| socket.give_away()).count())
    }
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

/// Serves the other process's clients as they arrive, and returns once the last receipt is sent. Cancel safe.
pub(super) async fn receive_clients(channel: &Channel, server: &Server, max_wait: Duration) -> Result<()> {
    let (sources, mut adopted) = (&server.sources, 0);
    while let (UpgradeMessage::Batch { statements, clients }, sockets) = channel.receive(max_wait).await? {
        ensure!(clients.len() == sockets.len(), "a batch lacks some of its sockets");
        statements.into_iter().for_each(|statement| statement.restore(&server.services.statements));
        // No socket is touched before the receipt is sent, since until then the other process may take it back.
        channel.say(&Receipt(clients.iter().map(|(source, _)| sources.can_adopt(*source)).collect())).await?;
        for ((source, snapshot), socket) in clients.into_iter().zip(sockets) {
            adopted += usize::from(sources.adopt(source, socket, snapshot));
        }
    }
    // Let the caller see a stop signal that came meanwhile: a process that commits and then stops leaves none serving.
    yield_now().await;
    channel.say(&Receipt(Vec::new())).await?;
    info!("Took over {adopted} clients from the other process");
    Ok(())
}

impl SavedStatement {
    fn of(id: Vec<u8>, prepared: &Prepared) -> Self {
        Self {
            id,
            text: prepared.definition.text.clone(),
            prepared_in: prepared.definition.prepared_in.as_deref().map(String::from),
            markers: prepared.markers().flatten(),
            is_retyped: prepared.is_retyped(),
            shape: prepared.shape(),
            is_reshaped: prepared.is_reshaped(),
        }
    }

    /// Each cluster is asked to prepare the statement when it is first executed.
    fn restore(self, statements: &Cache) {
        let prepared = Prepared::new(Definition::new(&self.text, self.prepared_in.as_deref()));
        prepared.settle_markers(self.markers);
        // A statement that comes back is in the cache already.
        let (_, cached) = statements.insert(&self.id, &Arc::new(prepared));
        cached.set_shape(self.shape);
        if self.is_retyped {
            cached.mark_retyped();
        }
        if self.is_reshaped {
            cached.mark_reshaped();
        }
    }
}

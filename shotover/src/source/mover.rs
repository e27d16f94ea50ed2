//! Passes clients from the workers to the control thread, on their way to another process.

use super::snapshot::ClientSnapshot;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// A client's unsent replies and unhandled requests are copied for the move, so only this much is on its way at once.
const MAX_MOVING_BYTES: usize = 16 << 20;

/// Each client that has yet to move holds a clone.
#[derive(Clone)]
pub(crate) struct Mover {
    clients: mpsc::UnboundedSender<MovingClient>,
    room: Arc<Semaphore>,
}

pub(crate) struct MovingClient {
    /// The address that the client's source listens on.
    pub source: SocketAddr,
    pub snapshot: ClientSnapshot,
    pub socket: LentSocket,
}

/// The client's own socket, since a copy of each would need twice the descriptors. Dropping this gives it back.
pub(crate) struct LentSocket(Option<(OwnedFd, oneshot::Sender<OwnedFd>)>);

impl Mover {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<MovingClient>) {
        let (clients, receiver) = mpsc::unbounded_channel();
        (Self { clients, room: Arc::new(Semaphore::new(MAX_MOVING_BYTES)) }, receiver)
    }

    pub(super) async fn room_for(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.room.clone().acquire_many_owned(bytes.min(MAX_MOVING_BYTES) as u32).await.ok()
    }

    /// Returns the socket, unless the other process has taken the client.
    pub(super) async fn offer(self, source: SocketAddr, snapshot: ClientSnapshot, socket: OwnedFd) -> Option<OwnedFd> {
        let (lender, returned) = oneshot::channel();
        drop(self.clients.send(MovingClient { source, snapshot, socket: LentSocket(Some((socket, lender))) }));
        drop(self);
        returned.await.ok()
    }
}

impl LentSocket {
    /// Closes this process's descriptor, now that the other process has its own.
    pub fn give_away(mut self) {
        self.0 = None;
    }
}

impl AsFd for LentSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("present until dropped").0.as_fd()
    }
}

impl Drop for LentSocket {
    fn drop(&mut self) {
        if let Some((socket, lender)) = self.0.take() {
            drop(lender.send(socket));
        }
    }
}

//! The one task that drives a client's socket.

use super::client::Client;
use super::departure::Departure;
use super::input::{Input, SHORT_TURN};
use super::opening::open;
use super::state::Phase;
use crate::net::{READ_BUFFER, Socket, tls, yield_to_others};
use crate::seam::DetachedStream;
use shotover_cql::protocol::decoder::UnhandledInput;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::timeout;
use tracing::debug;

/// The most bytes of unsent replies that a client may take with it to a successor.
const MAX_CARRIED_BYTES: usize = 16 << 20;
/// How often reading may stop and go on in one turn. A client can cause a stop with every few requests.
const MAX_ROUNDS: u8 = 4;
const LINGER: Duration = Duration::from_secs(1);

/// Serves a client until it closes or moves. The rare steps are boxed, to keep each connection's future small.
pub(super) async fn run(client: &Rc<Client>, stream: DetachedStream, unhandled: Option<Box<UnhandledInput>>) {
    let Some((socket, welcome)) = Box::pin(open(client, stream, unhandled.is_some())).await else { return };
    let mut connection =
        ClientConnection { socket, input: Input::new(client, welcome, unhandled.map(|unhandled| *unhandled)) };
    loop {
        match poll_fn(|cx| connection.poll_turn(cx)).await {
            Ok(Stop::ReadyToMove) => match Box::pin(connection.offer_to_successor()).await {
                Some(kept) => connection = kept,
                None => return,
            },
            Ok(Stop::CutOff) => return,
            Ok(Stop::Drained) => return Box::pin(connection.linger()).await,
            Err(error) => {
                return debug!(client = %client.address(), "Lost client {}: {}", client.address(), tls::explain(&error));
            }
        }
    }
}

enum Stop {
    /// The client is to move to a successor, and has nothing in flight.
    ReadyToMove,
    /// The client is to be closed, and has been sent all its replies.
    Drained,
    CutOff,
}

struct ClientConnection<'a> {
    socket: Socket,
    input: Input<'a>,
}

impl ClientConnection<'_> {
    /// Writes replies and reads requests. Ready when the client is to be closed or moved.
    fn poll_turn(&mut self, cx: &mut Context) -> Poll<io::Result<Stop>> {
        let client = self.input.client;
        client.signal().clear();
        let mut rounds = 0;
        let is_flushed = loop {
            // Replies go first: they are what a client is waiting for, and sending them may lift the watermark.
            let is_flushed = client.flush(cx, &mut self.socket)?;
            if !client.may_read() {
                break is_flushed;
            }
            rounds += 1;
            if rounds > MAX_ROUNDS {
                yield_to_others(cx);
                break is_flushed;
            }
            let unsent = client.unsent();
            let was_stopped = self.read(cx)?;
            if !was_stopped {
                break if client.unsent() > unsent { client.flush(cx, &mut self.socket)? } else { is_flushed };
            }
        };
        if client.is_idle() {
            self.input.shrink();
        }
        if client.is_logging_in() {
            self.watch_for_hang_up(cx)?;
        }
        let is_answered = client.in_flight() == 0;

        let stop = match client.phase() {
            Phase::Closed => Stop::CutOff,
            Phase::Draining | Phase::ReadClosed if is_answered && is_flushed => Stop::Drained,
            Phase::Open if is_answered && client.is_moving() && client.unsent() <= MAX_CARRIED_BYTES => {
                Stop::ReadyToMove
            }
            _ => {
                client.signal().register(cx);
                return Poll::Pending;
            }
        };
        Poll::Ready(Ok(stop))
    }

    /// Reads and handles requests. Returns `true` if it stopped early, with no wake-up arranged for further input.
    fn read(&mut self, cx: &mut Context) -> io::Result<bool> {
        let Self { socket, input } = self;
        if (input.is_interrupted || input.turn() == 0) && input.take_in(&[]).is_break() {
            return Ok(true);
        }
        let turn @ 1.. = input.turn() else { return Ok(false) };
        match socket.read_a_turn(cx, turn, |bytes| input.take_in(bytes)) {
            Ok(stop) => Ok(stop.is_some()),
            // The client may have closed only its own half, and still be waiting for replies.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                input.client.stop_reading();
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    /// Fails once a client that waits for its login has left, so that its check holds up no other.
    #[cold]
    fn watch_for_hang_up(&mut self, cx: &mut Context) -> io::Result<()> {
        let Self { socket, input } = self;
        while input.held() < SHORT_TURN && socket.poll_read(cx, SHORT_TURN, |bytes| input.keep(bytes))?.is_ready() {}
        Ok(())
    }

    /// Offers the client to the successor. Unless it is taken, it is returned, to be served as if nothing had happened.
    async fn offer_to_successor(mut self) -> Option<Self> {
        let client = self.input.client;
        let Departure::Moving { to, .. } = client.depart(Departure::Stays) else { return Some(self) };
        let room = to.room_for(client.unsent() + self.input.held()).await;
        if client.phase() != Phase::Open {
            return Some(self);
        }
        let snapshot = client.snapshot(self.input.unhandled());
        let refused = to.offer(client.source().address, snapshot, self.socket.into_descriptor().ok()?).await;
        drop(room);
        Some(Self { socket: Socket::from_descriptor(refused?).ok()?, input: self.input })
    }

    /// Ends the stream, then discards input: a close with unread input sends a reset, which can lose the last replies.
    async fn linger(&mut self) {
        let Self { socket, input } = self;
        if !matches!(timeout(LINGER, socket.shut_down()).await, Ok(Ok(()))) {
            return;
        }
        loop {
            let discarding = async { while poll_fn(|cx| socket.poll_read(cx, READ_BUFFER, |_| ())).await.is_ok() {} };
            if timeout(LINGER, discarding).await.is_ok() || !input.client.is_reading_the_rest(socket) {
                return;
            }
        }
    }
}

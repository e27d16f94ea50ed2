//! The one task that drives a client's socket.

use super::Accepted;
use super::client::{Client, Phase, Stage, WATERMARK};
use super::handshake::Welcome;
use crate::message::budget::{self, Charge};
use crate::net::{Socket, tls};
use crate::protocol::decoder::{Decoder, Flow};
use crate::protocol::envelope::{Framing, Header};
use crate::throttle::warn_throttled;
use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tracing::debug;

/// How much of a client's input is handled before the worker's other sockets get their turn.
const TURN: usize = 64 << 10;
/// A client that has not logged in cannot make the proxy hold more than this.
const LARGEST_HANDSHAKE_BODY: usize = 128 << 10;
/// When memory is tight, a request that has piled up more than this is refused before the rest arrives.
const LARGEST_PARTIAL_WHEN_TIGHT: usize = 256 << 10;
const LINGER: Duration = Duration::from_secs(1);

pub(super) async fn run(client: &Rc<Client>, Accepted { stream, slot, .. }: Accepted) {
    // Boxed, so that an open connection does not carry the state of its opening and closing around.
    let outcome = match Box::pin(open(client, stream)).await {
        Some(mut connection) => match poll_fn(|cx| connection.poll_turn(cx)).await {
            Ok(()) if client.phase.get() != Phase::Closed => Box::pin(linger(&mut connection.socket)).await,
            outcome => outcome,
        },
        None => Ok(()),
    };
    if let Err(error) = outcome {
        debug!("Lost client {}: {}", client.address, tls::explain(&error));
    }
    drop(slot);
}

/// `None` if TLS failed, or the client was closed meanwhile.
async fn open(client: &Rc<Client>, stream: std::net::TcpStream) -> Option<Connection<'_>> {
    let mut opening = pin!(async {
        let stream = TcpStream::from_std(stream)?;
        let socket = match &client.source.settings.tls {
            Some(acceptor) => Socket::Tls(Box::new(acceptor.accept(stream).await?.into())),
            None => Socket::Plain(stream),
        };
        Ok((socket, client.source.sink.greeting().await))
    });
    let opened: io::Result<_> = poll_fn(|cx| {
        client.signal.register(cx);
        if client.phase.get() == Phase::Open { opening.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) }
    })
    .await?;
    let (socket, welcome) = opened.inspect_err(|error| report_failed_opening(client, error)).ok()?;
    let input = Input {
        client,
        welcome,
        decoder: Decoder::new(LARGEST_HANDSHAKE_BODY),
        framing: Framing::Bare,
        is_interrupted: false,
        partial: Charge::default(),
    };
    Some(Connection { socket, input })
}

fn report_failed_opening(client: &Client, error: &io::Error) {
    // A health check connects and hangs up.
    if error.kind() == io::ErrorKind::InvalidData {
        warn_throttled!("Refused client {}: {}", client.address, tls::explain(error));
    } else {
        debug!("Lost client {} before its first request: {error}", client.address);
    }
}

/// Closing a socket that has unread input resets it, which can destroy the last replies on their way.
async fn linger(socket: &mut Socket) -> io::Result<()> {
    let discarding = async {
        socket.shut_down().await?;
        while poll_fn(|cx| socket.poll_read(cx, TURN, |_| ())).await.is_ok() {}
        Ok(())
    };
    tokio::time::timeout(LINGER, discarding).await.unwrap_or(Ok(()))
}

struct Connection<'a> {
    socket: Socket,
    input: Input<'a>,
}

impl Connection<'_> {
    /// Writes and reads. Ready when the connection is over.
    fn poll_turn(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let client = self.input.client;
        client.signal.clear();
        let is_flushed = loop {
            // Replies go first: they are what a client is waiting for, and sending them may lift the watermark.
            let is_flushed = self.send(cx)?;
            if !self.input.may_read() {
                break is_flushed;
            }
            let unsent = client.out.borrow().unsent();
            let was_stopped = self.read(cx)?;
            if !was_stopped {
                break if client.out.borrow().unsent() > unsent { self.send(cx)? } else { is_flushed };
            }
        };
        if !client.quiet_for.get().is_zero() {
            self.input.decoder.shrink();
        }
        let is_done = client.phase.get() != Phase::Open && is_flushed && client.in_flight.get() == 0;
        if is_done || client.phase.get() == Phase::Closed {
            return Poll::Ready(Ok(()));
        }
        client.signal.register(cx);
        Poll::Pending
    }

    /// Whether everything has been written.
    fn send(&mut self, cx: &mut Context) -> io::Result<bool> {
        let client = self.input.client;
        let mut out = client.out.borrow_mut();
        let written = out.written();
        let sent = self.socket.poll_send(cx, &mut out)?;
        if out.written() != written {
            client.unsent.set(out.unsent());
            client.quiet_for.take();
        }
        Ok(sent.is_ready())
    }

    /// Whether it stopped for a reason of the client's, with no wake-up arranged for further input.
    fn read(&mut self, cx: &mut Context) -> io::Result<bool> {
        let Self { socket, input } = self;
        if input.is_interrupted && input.take_in(&[]).is_break() {
            return Ok(true);
        }
        match socket.read_a_turn(cx, TURN, |bytes| input.take_in(bytes)) {
            Ok(stop) => Ok(stop.is_some()),
            // It may have closed only its own half, and still be waiting for replies.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                input.client.advance_to(Phase::Deaf);
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }
}

/// A client's bytes on their way to becoming requests.
struct Input<'a> {
    client: &'a Rc<Client>,
    welcome: Welcome,
    decoder: Decoder,
    framing: Framing,
    /// The decoder was paused, and may hold whole requests.
    is_interrupted: bool,
    partial: Charge,
}

impl Input<'_> {
    #[inline]
    fn may_read(&self) -> bool {
        let client = self.client;
        client.phase.get() <= Phase::Draining && !client.is_paused.get() && client.out.borrow().unsent() <= WATERMARK
    }

    fn take_in(&mut self, bytes: &[u8]) -> ControlFlow<()> {
        if self.is_interrupted {
            self.follow_handshake();
        }
        let (client, welcome, now) = (self.client, &self.welcome, Instant::now());
        client.quiet_for.take();
        let flow = self.decoder.feed(bytes, |header, body| client.handle(header, body, welcome, now));
        self.is_interrupted = flow != Ok(Flow::Continue);
        if let Err(error) = flow {
            client.refuse_framing(error, welcome);
        } else if self.decoder.held() > LARGEST_PARTIAL_WHEN_TIGHT
            && budget::is_tight()
            && let Some(header) = self.decoder.abandon()
        {
            client.refuse_for_memory(header);
        }
        self.partial.set(self.decoder.held());
        if self.is_interrupted || !self.may_read() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Each step of a handshake pauses the decoder, so that what follows is read by the new rules.
    fn follow_handshake(&mut self) {
        let state = self.client.state.borrow();
        if std::mem::replace(&mut self.framing, state.framing) != state.framing {
            self.decoder.set_framing(state.framing);
        }
        if let Stage::Ready(_) = state.stage {
            let limit = self.client.source.settings.limits.max_request_bytes.get();
            self.decoder.set_max_body(limit.saturating_sub(Header::LENGTH));
        }
    }
}

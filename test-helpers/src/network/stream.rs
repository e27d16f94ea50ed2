//! One simulated connection, which behaves as TCP does: in order, with a window, and with resets.

use super::Network;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

/// A writer waits while this much is unread.
const WINDOW: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Connection {
    /// By the side that writes to it.
    pipes: [Pipe; 2],
    is_reset: bool,
}

#[derive(Default)]
struct Pipe {
    /// Each with when it arrives. An empty one is the end of the stream.
    chunks: VecDeque<(Instant, Vec<u8>)>,
    unread: usize,
    is_shut: bool,
    has_no_reader: bool,
    /// Its reader has answered a write with a reset. What that side wrote before can still be read.
    is_broken: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

fn wake(waiting: &mut Option<Waker>) {
    if let Some(waker) = waiting.take() {
        waker.wake();
    }
}

impl Pipe {
    fn push(&mut self, arrival: Instant, bytes: &[u8]) {
        self.unread += bytes.len();
        self.chunks.push_back((arrival, bytes.into()));
        wake(&mut self.reader);
    }

    fn shut(&mut self, arrival: Instant) {
        if !std::mem::replace(&mut self.is_shut, true) {
            self.push(arrival, &[]);
        }
    }
}

impl Connection {
    pub fn reset(&mut self) {
        self.is_reset = true;
        self.pipes.iter_mut().flat_map(|pipe| [&mut pipe.reader, &mut pipe.writer]).for_each(wake);
    }
}

pub struct Stream {
    network: Network,
    /// The address that was dialled, whose faults apply in both directions.
    server: SocketAddr,
    connection: Arc<Mutex<Connection>>,
    side: usize,
    resets_on_drop: bool,
    next_arrival: Mutex<Pin<Box<Sleep>>>,
}

/// One time in four, less than all.
fn some_of(length: usize) -> usize {
    if length > 1 && fastrand::u8(..4) == 0 { fastrand::usize(1..length) } else { length }
}

impl Stream {
    pub(super) fn pair(network: &Network, server: SocketAddr) -> (Stream, Stream) {
        let connection = Arc::<Mutex<Connection>>::default();
        let end = |side| Stream {
            network: network.clone(),
            server,
            connection: connection.clone(),
            side,
            resets_on_drop: false,
            next_arrival: Box::pin(sleep_until(Instant::now())).into(),
        };
        (end(0), end(1))
    }

    pub(super) fn connection(&self) -> Weak<Mutex<Connection>> {
        Arc::downgrade(&self.connection)
    }

    pub fn reset_on_drop(&mut self) {
        self.resets_on_drop = true;
    }

    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        poll_fn(|cx| self.poll_arrived(cx, |pipe| io::Read::read(&mut &pipe.chunks[0].1[..], buffer))).await?
    }

    /// Calls `read` once the first chunk of the incoming pipe has arrived.
    fn poll_arrived<T>(&self, cx: &mut Context, read: impl FnOnce(&mut Pipe) -> T) -> Poll<io::Result<T>> {
        let mut connection = self.connection.lock().unwrap();
        if connection.is_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        let pipe = &mut connection.pipes[1 - self.side];
        pipe.reader = Some(cx.waker().clone());
        let Some(&(arrival, _)) = pipe.chunks.front() else { return Poll::Pending };
        if arrival > Instant::now() {
            let mut timer = self.next_arrival.lock().unwrap();
            timer.as_mut().reset(arrival);
            ready!(timer.as_mut().poll(cx));
        }
        Poll::Ready(Ok(read(pipe)))
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.poll_arrived(cx, |pipe| {
            let chunk = &mut pipe.chunks[0].1;
            let count = some_of(chunk.len().min(buffer.remaining()));
            buffer.put_slice(chunk.drain(..count).as_slice());
            if count > 0 && chunk.is_empty() {
                pipe.chunks.pop_front();
            }
            pipe.unread -= count;
            wake(&mut pipe.writer);
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Connection { pipes, is_reset } = &mut *self.connection.lock().unwrap();
        let pipe = &mut pipes[self.side];
        if *is_reset || pipe.is_broken || pipe.is_shut {
            let kind = if pipe.is_shut { io::ErrorKind::BrokenPipe } else { io::ErrorKind::ConnectionReset };
            return Poll::Ready(Err(kind.into()));
        }
        // The first write after the other end has closed seems to succeed.
        if pipe.has_no_reader || bytes.is_empty() {
            pipe.is_broken = pipe.has_no_reader;
            return Poll::Ready(Ok(bytes.len()));
        }
        if pipe.unread == WINDOW {
            pipe.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let taken = &bytes[..some_of(bytes.len().min(WINDOW - pipe.unread))];
        self.network.note_sent(self.server, taken);
        pipe.push(self.network.arrival_at(self.server), taken);
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.connection.lock().unwrap().pipes[self.side].shut(self.network.arrival_at(self.server));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut connection = self.connection.lock().unwrap();
        connection.pipes[self.side].shut(self.network.arrival_at(self.server));
        let incoming = &mut connection.pipes[1 - self.side];
        incoming.has_no_reader = true;
        wake(&mut incoming.writer);
        if self.resets_on_drop {
            connection.reset();
        }
    }
}

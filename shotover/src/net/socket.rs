//! A TCP connection, with or without TLS, that owns no read buffer.

use super::read_buffer::ReadBuffer;
use crate::seam::{self, TcpStream};
use rustix::io::Errno;
use shotover_cql::protocol::encoder::Encoder;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_rustls::TlsStream;

pub(crate) enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Socket {
    /// Reads up to `most` bytes and lends them to `consume`. The end of the stream is `UnexpectedEof`.
    #[inline]
    pub fn poll_read<T>(
        &mut self,
        cx: &mut Context,
        most: usize,
        consume: impl FnOnce(&[u8]) -> T,
    ) -> Poll<io::Result<T>> {
        let mut storage = ReadBuffer::take();
        let mut buffer = ReadBuf::new(&mut storage.space()[..most]);
        let read = match self {
            Self::Plain(stream) => Pin::new(stream).poll_read(cx, &mut buffer),
            Self::Tls(stream) => Pin::new(stream).poll_read(cx, &mut buffer),
        };
        let length = buffer.filled().len();
        read.map(|read| match (read, length) {
            (Err(error), _) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            (_, 0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")),
            _ => Ok(storage.lend(length, consume)),
        })
    }

    /// Reads until the socket is empty, `consume` breaks off, or the task has had its turn. Unless it
    /// breaks off or fails, the task is woken when there is more.
    #[inline]
    pub fn read_a_turn<B>(
        &mut self,
        cx: &mut Context,
        most: usize,
        mut consume: impl FnMut(&[u8]) -> ControlFlow<B>,
    ) -> io::Result<Option<B>> {
        let mut total = 0;
        while total < most {
            match self.poll_read(cx, most, |bytes| consume(bytes).map_continue(|()| bytes.len()))? {
                Poll::Ready(ControlFlow::Continue(count)) => total += count,
                Poll::Ready(ControlFlow::Break(reason)) => return Ok(Some(reason)),
                Poll::Pending => return Ok(None),
            }
        }
        yield_to_others(cx);
        Ok(None)
    }

    /// Writes `out`, and is ready once the kernel has all of it.
    #[inline]
    pub fn poll_send(&mut self, cx: &mut Context, out: &mut Encoder) -> Poll<io::Result<()>> {
        while out.unsent() > 0 {
            match ready!(self.writer().poll_write(cx, out.next_bytes()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => out.advance(written),
            }
        }
        self.writer().poll_flush(cx)
    }

    /// Holds written bytes back, for 200 ms at most, so that they leave with the end of the stream.
    pub fn cork(&self) {
        // If corking fails, the bytes only leave a little sooner.
        let _ = seam::cork(self.tcp());
    }

    /// The bytes that the kernel holds. They fall as the other end reads, long before another write is taken.
    pub fn unacknowledged(&self) -> i32 {
        seam::unacknowledged(self.tcp()).unwrap_or(0)
    }

    /// Takes a plain socket out of the runtime, for another process.
    pub fn into_descriptor(self) -> io::Result<OwnedFd> {
        match self {
            Self::Plain(stream) => seam::release_stream(stream),
            Self::Tls(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    pub fn from_descriptor(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(Self::Plain(seam::attach(seam::inherit_stream(descriptor)?)?))
    }

    fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }

    pub async fn shut_down(&mut self) -> io::Result<()> {
        self.writer().shutdown().await
    }

    #[inline]
    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Send + Unpin)> {
        match self {
            Self::Plain(stream) => Pin::new(stream),
            Self::Tls(stream) => Pin::new(stream),
        }
    }
}

/// Has the task polled again. Unlike a plain wake, this puts it behind sockets that have become ready meanwhile.
pub(crate) fn yield_to_others(cx: &mut Context) {
    let _pending = pin!(tokio::task::yield_now()).poll(cx);
}

/// Whether this process ran out of descriptors or memory, which says nothing about the other end.
pub(crate) fn is_out_of_resources(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
}

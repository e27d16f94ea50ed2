//! The operating system's sockets, threads and calendar.

#![expect(clippy::disallowed_methods, reason = "this is the one place for them")]

use jiff::Timestamp;
use rustix::ioctl::{Getter, Opcode, ioctl};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::oneshot;
use uuid::Uuid;

pub(crate) use foldhash::fast::RandomState as HashSeed;
pub(crate) use tokio::net::{TcpListener, TcpStream};

/// A connection that belongs to no runtime, and so can pass to another thread.
pub(crate) type DetachedStream = std::net::TcpStream;

/// The listen queue has room for a whole fleet of applications reconnecting at once. The kernel may allow less.
const BACKLOG: u32 = 4096;

pub(crate) async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((host, port)).await?.collect())
}

pub(crate) async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit nodelay and keepalive. Keepalive finds clients that vanished without closing.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(crate) fn detach(stream: TcpStream) -> io::Result<DetachedStream> {
    stream.into_std()
}

pub(crate) fn attach(stream: DetachedStream) -> io::Result<TcpStream> {
    TcpStream::from_std(stream)
}

pub(crate) fn cork(stream: &TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_tcp_cork(stream, true)?)
}

/// How many written bytes the other end has yet to acknowledge.
#[expect(unsafe_code, reason = "no library that we use wraps this ioctl")]
pub(crate) fn unacknowledged(stream: &TcpStream) -> io::Result<i32> {
    const SIOCOUTQ: Opcode = 0x5411;
    // SAFETY: on a TCP socket, SIOCOUTQ writes one int and changes nothing.
    Ok(unsafe { ioctl(stream, Getter::<SIOCOUTQ, i32>::new()) }?)
}

pub(crate) fn duplicate(socket: &impl AsFd) -> io::Result<OwnedFd> {
    socket.as_fd().try_clone_to_owned()
}

pub(crate) fn release_stream(stream: TcpStream) -> io::Result<OwnedFd> {
    Ok(stream.into_std()?.into())
}

pub(crate) fn inherit_stream(socket: OwnedFd) -> io::Result<DetachedStream> {
    Ok(socket.into())
}

pub(crate) fn inherit_listener(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// Runs `work` on a new thread, with a runtime of its own.
pub(crate) async fn spawn_worker(
    name: String,
    stack_size: usize,
    work: impl AsyncFnOnce() + Send + 'static,
) -> io::Result<()> {
    let (started, has_started) = oneshot::channel();
    let run = move || match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
        Ok(runtime) => {
            drop(started.send(Ok(())));
            runtime.block_on(work());
        }
        Err(error) => drop(started.send(Err(error))),
    };
    std::thread::Builder::new().name(name).stack_size(stack_size).spawn(run)?;
    has_started.await.map_err(io::Error::other)?
}

/// Runs slow work where it holds up no socket. It fails if the work panics.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}

pub(crate) fn system_time() -> Timestamp {
    Timestamp::now()
}

pub(crate) fn random_uuid() -> Uuid {
    Uuid::new_v4()
}

//! The simulator's stand-ins for all that `real` has. Everything stays on the calling thread.

use jiff::Timestamp;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;
use test_helpers::network::Network;
use uuid::Uuid;

pub(crate) use foldhash::fast::FixedState as HashSeed;
pub(crate) use test_helpers::network::{Listener as TcpListener, Stream as TcpStream};

pub(crate) type DetachedStream = TcpStream;

fn network() -> Network {
    Network::current().expect("a unit test that opens a socket must run in the simulator")
}

pub(crate) async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let hosts = host.parse().map_or_else(|_| network().look_up(host), |ip| Ok(vec![ip]))?;
    Ok(hosts.into_iter().map(|ip| SocketAddr::new(ip, port)).collect())
}

pub(crate) async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    network().connect(resolve(host, port).await?[0]).await
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    network().listen(address)
}

pub(crate) fn detach(stream: TcpStream) -> io::Result<DetachedStream> {
    Ok(stream)
}

pub(crate) fn attach(stream: DetachedStream) -> io::Result<TcpStream> {
    Ok(stream)
}

/// The error for corking and file descriptors, which need a kernel and are tested with real processes.
fn needs_a_kernel<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn cork(_: &TcpStream) -> io::Result<()> {
    needs_a_kernel()
}

pub(crate) fn unacknowledged(_: &TcpStream) -> io::Result<i32> {
    needs_a_kernel()
}

pub(crate) fn duplicate<T>(_: &T) -> io::Result<OwnedFd> {
    needs_a_kernel()
}

pub(crate) fn release_stream(_: TcpStream) -> io::Result<OwnedFd> {
    needs_a_kernel()
}

pub(crate) fn inherit_stream(_: OwnedFd) -> io::Result<DetachedStream> {
    needs_a_kernel()
}

pub(crate) fn inherit_listener(_: std::net::TcpListener) -> io::Result<TcpListener> {
    needs_a_kernel()
}

pub(crate) async fn spawn_worker(_: String, _: usize, work: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
    tokio::task::spawn_local(async move { work().await });
    Ok(())
}

/// Runs `work` on this thread, after a random pause that lets other tasks run as they would in production.
pub(crate) async fn off_thread<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..5))).await;
    Ok(work())
}

/// Every simulation begins on the first day of 2030.
pub(crate) fn system_time() -> Timestamp {
    let elapsed = Network::current().map_or(Duration::ZERO, |network| network.age());
    Timestamp::from_microsecond(1_893_456_000_000_000 + elapsed.as_micros() as i64).expect("it is in range")
}

pub(crate) fn random_uuid() -> Uuid {
    test_helpers::random_uuid()
}

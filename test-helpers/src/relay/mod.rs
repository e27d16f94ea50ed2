//! A TCP relay in front of a node. It shows what the node was sent, and can make it slow or silent.
//!
//! Bytes pass unchanged, TLS included. Relays run on a thread of their own, so they outlive the
//! runtime of the test that started them.

mod tap;

pub use tap::{Received, Tap};

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use tap::{Observer, Taps};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

const CHUNK_BYTES: usize = 64 * 1024;

/// Past this many chunks held in one direction, the sender is no longer read.
const CHUNKS_HELD: usize = 1024;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("relays").enable_all().build().unwrap());

#[derive(Clone, Copy, Default)]
struct Fault {
    reply_delay: Duration,
    is_silent: bool,
}

/// A handle. The relay stops with the last one.
#[derive(Clone)]
pub struct Relay {
    address: SocketAddr,
    link: Arc<Link>,
    acceptor: Arc<Mutex<Option<Acceptor>>>,
}

struct Link {
    nodes: Vec<SocketAddr>,
    fault: watch::Sender<Fault>,
    cuts: watch::Sender<()>,
    open_connections: AtomicUsize,
    taps: Taps,
}

struct Acceptor(JoinHandle<()>);

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Relay {
    /// A relay from `address` to `node`, which refuses connections until it is opened.
    pub fn closed(address: SocketAddr, node: SocketAddr) -> Self {
        Self::new(address, &[node])
    }

    /// An open relay. Each connection goes to the next of `nodes`, as through a service address.
    pub fn start(address: SocketAddr, nodes: &[SocketAddr]) -> Self {
        let relay = Self::new(address, nodes);
        relay.open();
        relay
    }

    fn new(address: SocketAddr, nodes: &[SocketAddr]) -> Self {
        let link = Link {
            nodes: nodes.into(),
            fault: watch::Sender::default(),
            cuts: watch::Sender::default(),
            open_connections: AtomicUsize::new(0),
            taps: Taps::default(),
        };
        Self { address, link: Arc::new(link), acceptor: Arc::default() }
    }

    pub fn open(&self) {
        self.acceptor.lock().unwrap().get_or_insert_with(|| {
            let _context = RUNTIME.enter();
            let listener = std::net::TcpListener::bind(self.address).unwrap();
            listener.set_nonblocking(true).unwrap();
            Acceptor(RUNTIME.spawn(accept(TcpListener::from_std(listener).unwrap(), self.link.clone())))
        });
    }

    /// Drops all connections and refuses new ones, as a dead node's address does.
    pub async fn close(&self) {
        let acceptor = self.acceptor.lock().unwrap().take();
        if let Some(mut acceptor) = acceptor {
            acceptor.0.abort();
            let _ = (&mut acceptor.0).await;
        }
        self.cut();
    }

    /// Drops all connections, but accepts new ones.
    pub fn cut(&self) {
        self.link.cuts.send_replace(());
    }

    /// Holds each reply for `delay`, without lowering throughput.
    pub fn delay(&self, delay: Duration) {
        self.link.fault.send_modify(|fault| fault.reply_delay = delay);
    }

    /// Holds all bytes in both directions. Connections are still accepted, and requests recorded.
    pub fn silence(&self) {
        self.link.fault.send_modify(|fault| fault.is_silent = true);
    }

    /// Ends a delay or a silence, and delivers what was held.
    pub fn heal(&self) {
        self.link.fault.send_replace(Fault::default());
    }

    pub fn open_connections(&self) -> usize {
        self.link.open_connections.load(Ordering::Relaxed)
    }
}

async fn accept(listener: TcpListener, link: Arc<Link>) {
    for connection in 0.. {
        let (client, _) = listener.accept().await.expect("a relay cannot accept");
        let (link, mut cuts) = (link.clone(), link.cuts.subscribe());
        tokio::spawn(async move {
            link.open_connections.fetch_add(1, Ordering::Relaxed);
            tokio::select! {
                _ = cuts.changed() => {}
                _ = link.carry(client, connection) => {}
            }
            link.open_connections.fetch_sub(1, Ordering::Relaxed);
        });
    }
}

impl Link {
    /// Ends when either side closes.
    async fn carry(&self, mut client: TcpStream, connection: usize) -> std::io::Result<()> {
        let mut node = TcpStream::connect(self.nodes[connection % self.nodes.len()]).await?;
        client.set_nodelay(true)?;
        node.set_nodelay(true)?;
        let ((from_client, to_client), (from_node, to_node)) = (client.split(), node.split());
        let mut observer = Observer::new(connection);
        let on_request = |bytes: &[u8]| {
            observer.observe(bytes, &self.taps);
            Duration::ZERO
        };
        tokio::select! {
            ended = self.pump(from_client, to_node, on_request) => ended,
            ended = self.pump(from_node, to_client, |_| self.fault.borrow().reply_delay) => ended,
        }
    }

    /// Copies one direction. `on_read` says how long to hold each chunk.
    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        mut on_read: impl FnMut(&[u8]) -> Duration,
    ) -> std::io::Result<()> {
        let (sender, mut held) = mpsc::channel(CHUNKS_HELD);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let chunk = buffer[..length].to_vec();
                let _ = sender.send((Instant::now() + on_read(&chunk), chunk)).await;
            }
            Ok(())
        };
        let write = async {
            let mut fault = self.fault.subscribe();
            while let Some((due, chunk)) = held.recv().await {
                if due > Instant::now() {
                    tokio::time::sleep_until(due).await;
                }
                let _ = fault.wait_for(|fault| !fault.is_silent).await;
                to.write_all(&chunk).await?;
            }
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }
}

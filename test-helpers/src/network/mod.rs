//! A network in memory, for simulations that run in one thread on Tokio's paused clock.
//!
//! While a thread has one, scripted nodes and raw clients on that thread use it in place of loopback. Reads and
//! writes are cut short at random, and all chance comes from `fastrand`'s seed for the thread.

mod stream;

pub use stream::Stream;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;
use stream::Connection;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

const USUAL_LATENCY: Duration = Duration::from_millis(1);

thread_local! {
    static CURRENT: RefCell<Option<Network>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

struct State {
    began: Instant,
    hosts: u32,
    /// Where every connection comes from, if not each from a new host.
    origin: Option<Ipv4Addr>,
    listeners: BTreeMap<SocketAddr, mpsc::UnboundedSender<(Stream, SocketAddr)>>,
    /// Each with the address that was dialled.
    connections: Vec<(SocketAddr, Weak<Mutex<Connection>>)>,
    names: BTreeMap<String, Vec<IpAddr>>,
    latencies: BTreeMap<SocketAddr, Duration>,
    silent_until: BTreeMap<SocketAddr, Instant>,
    digest: DefaultHasher,
}

impl Network {
    /// Gives this thread a network, for the rest of its life.
    pub fn install() -> Network {
        let (origin, listeners, connections, names, latencies, silent_until, digest) = Default::default();
        let state = State {
            began: Instant::now(),
            hosts: 0,
            origin,
            listeners,
            connections,
            names,
            latencies,
            silent_until,
            digest,
        };
        let network = Network(Arc::new(Mutex::new(state)));
        CURRENT.set(Some(network.clone()));
        network
    }

    pub fn current() -> Option<Network> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// The simulated time since it was installed.
    pub fn age(&self) -> Duration {
        self.state().began.elapsed()
    }

    /// A hash of every byte that was sent, with where and when.
    pub fn digest(&self) -> u64 {
        self.state().digest.finish()
    }

    pub fn new_host(&self) -> Ipv4Addr {
        let mut state = self.state();
        state.hosts += 1;
        Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + state.hosts)
    }

    /// Makes `name` lead to these hosts. With none, its lookups fail.
    pub fn set_name(&self, name: &str, hosts: impl IntoIterator<Item = IpAddr>) {
        self.state().names.insert(name.into(), hosts.into_iter().collect());
    }

    pub fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let hosts = self.state().names.get(name).cloned().filter(|hosts| !hosts.is_empty());
        hosts.ok_or_else(|| io::Error::other("no such name"))
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        let mut state = self.state();
        if state.listeners.get(&address).is_some_and(|listener| !listener.is_closed()) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let (sender, backlog) = mpsc::unbounded_channel();
        state.listeners.insert(address, sender);
        Ok(Listener { address, backlog: backlog.into() })
    }

    pub async fn connect(&self, address: SocketAddr) -> io::Result<Stream> {
        sleep_until(self.arrival_at(address)).await;
        let (client, server) = Stream::pair(self, address);
        let origin = self.state().origin;
        let from = SocketAddr::from((origin.unwrap_or_else(|| self.new_host()), 50_000));
        let listener = self.state().listeners.get(&address).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
        listener.send((server, from)).map_err(|_| io::ErrorKind::ConnectionRefused)?;
        let mut state = self.state();
        state.connections.retain(|(_, connection)| connection.strong_count() > 0);
        state.connections.push((address, client.connection()));
        Ok(client)
    }

    /// From now on all connections come from one host, as those of a driver's pool do.
    pub fn connect_from_one_host(&self) {
        let host = self.new_host();
        self.state().origin = Some(host);
    }

    /// From now on, bytes to and from `address` take up to this long.
    pub fn set_latency(&self, address: SocketAddr, latency: Duration) {
        self.state().latencies.insert(address, latency);
    }

    /// For this long nothing reaches `address` or comes from it. What is sent meanwhile arrives afterwards.
    pub fn silence(&self, address: SocketAddr, duration: Duration) {
        self.state().silent_until.insert(address, Instant::now() + duration);
    }

    /// Resets each connection to `address` with this probability. The bytes on their way are lost.
    pub fn reset_connections(&self, address: SocketAddr, probability: f64) {
        let connections = self.state().connections.clone();
        for (_, connection) in connections.iter().filter(|(dialled, _)| *dialled == address) {
            if let Some(connection) = connection.upgrade().filter(|_| fastrand::f64() < probability) {
                connection.lock().unwrap().reset();
            }
        }
    }

    /// When something that is sent now, to or from `address`, arrives.
    fn arrival_at(&self, address: SocketAddr) -> Instant {
        let state = self.state();
        let latency = state.latencies.get(&address).unwrap_or(&USUAL_LATENCY);
        let arrival = Instant::now() + Duration::from_millis(fastrand::u64(..=latency.as_millis() as u64));
        state.silent_until.get(&address).map_or(arrival, |until| arrival.max(*until))
    }

    fn note_sent(&self, address: SocketAddr, bytes: &[u8]) {
        let mut state = self.state();
        (state.began.elapsed(), address, crc32fast::hash(bytes)).hash(&mut state.digest);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

/// Dropping it refuses new connections.
pub struct Listener {
    address: SocketAddr,
    backlog: tokio::sync::Mutex<mpsc::UnboundedReceiver<(Stream, SocketAddr)>>,
}

impl Listener {
    pub async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        self.backlog.lock().await.recv().await.ok_or(io::ErrorKind::NotConnected.into())
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

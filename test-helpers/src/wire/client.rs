//! A client with no policies: it sends what it is told to, and never retries or reconnects.

use super::{Compression, Decoder, Encoder, Envelope, Event, Prepared, Reply, Request};
use super::{Version, opcode};
use crate::network::Network;
use anyhow::{Context, Result, bail, ensure};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::timeout;

/// A TCP or TLS stream.
pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// How to open a [`Client`]. It can open any number of them.
#[derive(Clone)]
pub struct Connector {
    address: SocketAddr,
    version: Version,
    compression: Compression,
    login: Option<(String, String)>,
    keyspace: Option<String>,
    driver_name: Option<&'static str>,
    application: Option<&'static str>,
    tls: Option<Arc<ClientConfig>>,
    /// Sent first, ahead of any TLS.
    preamble: Vec<u8>,
    resets: bool,
    has_small_window: bool,
    max_wait: Duration,
}

impl Connector {
    pub fn version(self, version: Version) -> Connector {
        Connector { version, ..self }
    }

    pub fn compression(self, compression: Compression) -> Connector {
        Connector { compression, ..self }
    }

    pub fn login(self, username: &str, password: &str) -> Connector {
        Connector { login: Some((username.into(), password.into())), ..self }
    }

    /// Ends the handshake with a USE.
    /// Begins each connection with these bytes, as a load balancer does with its PROXY header.
    pub fn preamble(self, bytes: impl Into<Vec<u8>>) -> Connector {
        Connector { preamble: bytes.into(), ..self }
    }

    pub fn keyspace(self, keyspace: &str) -> Connector {
        Connector { keyspace: Some(keyspace.into()), ..self }
    }

    pub fn driver_name(self, name: &'static str) -> Connector {
        Connector { driver_name: Some(name), ..self }
    }

    pub fn application(self, name: &'static str) -> Connector {
        Connector { application: Some(name), ..self }
    }

    /// The server's certificate must name the IP address dialled.
    pub fn tls(self, config: impl Into<Arc<ClientConfig>>) -> Connector {
        Connector { tls: Some(config.into()), ..self }
    }

    /// Dropping the client resets its connection, where it would otherwise close it.
    pub fn resetting(self) -> Connector {
        Connector { resets: true, ..self }
    }

    /// How long any one read or write may take: a minute unless set.
    pub fn max_wait(self, max_wait: Duration) -> Connector {
        Connector { max_wait, ..self }
    }

    /// Keeps the kernel from taking megabytes that the client has not read, as it otherwise does on loopback.
    pub fn small_window(self) -> Connector {
        Connector { has_small_window: true, ..self }
    }

    /// Connects and completes the handshake.
    pub async fn connect(&self) -> Result<Client> {
        let mut client = self.open().await?;
        if client.startup(self.compression).await?.ok()?.opcode() == opcode::AUTHENTICATE {
            let (username, password) = self.login.as_ref().context("the server wants a login")?;
            client.call(Request::login(username, password)).await?.body_of(opcode::AUTH_SUCCESS)?;
        }
        if let Some(keyspace) = &self.keyspace {
            client.call(format!("USE \"{keyspace}\"")).await?.set_keyspace()?;
        }
        Ok(client)
    }

    /// Connects, with TLS if asked for, and sends no CQL.
    pub async fn open(&self) -> Result<Client> {
        let socket = timeout(self.max_wait, self.dial()).await.context("connecting timed out")?;
        Ok(Client {
            socket: socket.with_context(|| format!("connecting to {}", self.address))?,
            version: self.version,
            driver_name: self.driver_name,
            application: self.application,
            max_wait: self.max_wait,
            encoder: Encoder::default(),
            decoder: Decoder::default(),
            last_stream: 0,
            events: VecDeque::new(),
        })
    }

    async fn dial(&self) -> Result<Box<dyn Socket>> {
        if let Some(network) = Network::current() {
            assert!(self.tls.is_none(), "TLS is tested with real sockets");
            let mut stream = network.connect(self.address).await?;
            if self.resets {
                stream.reset_on_drop();
            }
            return Ok(Box::new(stream));
        }
        let socket = if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if self.has_small_window {
            socket.set_recv_buffer_size(4 << 10)?;
            socket2::SockRef::from(&socket).set_tcp_mss(1460)?;
        }
        let mut tcp = socket.connect(self.address).await?;
        tcp.set_nodelay(true)?;
        tcp.write_all(&self.preamble).await?;
        if self.resets {
            tcp.set_zero_linger()?;
        }
        let Some(config) = self.tls.clone() else { return Ok(Box::new(tcp)) };
        let name = ServerName::from(self.address.ip());
        Ok(Box::new(tokio_rustls::TlsConnector::from(config).connect(name, tcp).await?))
    }
}

/// An ERROR is a [`Reply`] like any other. `Err` means that the connection failed or fell silent.
pub struct Client {
    socket: Box<dyn Socket>,
    version: Version,
    driver_name: Option<&'static str>,
    application: Option<&'static str>,
    max_wait: Duration,
    encoder: Encoder,
    decoder: Decoder,
    last_stream: i16,
    events: VecDeque<Event>,
}

impl Client {
    /// Starts from v4 with no compression, login or TLS.
    pub fn to(address: SocketAddr) -> Connector {
        Connector {
            address,
            version: Version::V4,
            compression: Compression::None,
            login: None,
            keyspace: None,
            driver_name: None,
            application: None,
            tls: None,
            preamble: Vec::new(),
            resets: false,
            has_small_window: false,
            max_wait: Duration::from_secs(60),
        }
    }

    pub async fn connect(address: SocketAddr) -> Result<Client> {
        Client::to(address).connect().await
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Sends STARTUP and, unless it is refused, switches to the framing agreed.
    pub async fn startup(&mut self, compression: Compression) -> Result<Reply> {
        let options = [
            ("COMPRESSION", compression.name()),
            ("DRIVER_NAME", self.driver_name),
            ("APPLICATION_NAME", self.application),
        ];
        let options: Vec<_> = options.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        // Before v5 the answer itself may be compressed.
        self.decoder.start(Version::V4, compression);
        let reply = self.call(Request::startup(&options)).await?;
        if reply.opcode() != opcode::ERROR {
            self.encoder.start(self.version, compression);
            self.decoder.start(self.version, compression);
        }
        Ok(reply)
    }

    /// Sends a request and waits for the next reply, which must be on its stream.
    pub async fn call(&mut self, request: impl Into<Request>) -> Result<Reply> {
        let stream = self.send(request).await?;
        let reply = self.receive().await?;
        ensure!(reply.stream() == stream, "expected a reply on stream {stream}, got {reply:?}");
        Ok(reply)
    }

    pub async fn prepare(&mut self, text: &str) -> Result<Prepared> {
        self.call(Request::prepare(text)).await?.prepared()
    }

    /// Sends all the requests in one write, and returns their replies in the same order.
    pub async fn pipeline(&mut self, requests: impl IntoIterator<Item = impl Into<Request>>) -> Result<Vec<Reply>> {
        let streams: Vec<i16> = requests.into_iter().map(|request| self.queue(request)).collect();
        self.flush().await?;
        let mut replies = HashMap::new();
        for _ in &streams {
            let reply = self.receive().await?;
            if let Some(first) = replies.insert(reply.stream(), reply) {
                bail!("a second reply after {first:?}");
            }
        }
        let take = |stream| replies.remove(stream).with_context(|| format!("no reply on {stream}"));
        streams.iter().map(take).collect()
    }

    /// Sends a request without waiting, and returns its stream.
    pub async fn send(&mut self, request: impl Into<Request>) -> Result<i16> {
        let stream = self.queue(request);
        self.flush().await?;
        Ok(stream)
    }

    /// Adds a request to the next write. Streams count from 1 to 32,767 and start again.
    pub fn queue(&mut self, request: impl Into<Request>) -> i16 {
        self.last_stream = self.last_stream % i16::MAX + 1;
        self.queue_envelope(&request.into().encode(self.version, self.last_stream));
        self.last_stream
    }

    pub fn queue_envelope(&mut self, envelope: &Envelope) {
        self.encoder.push(envelope.header, &envelope.body);
    }

    /// For lying about a length, or for tampering with bytes before they are flushed.
    pub fn encoder(&mut self) -> &mut Encoder {
        &mut self.encoder
    }

    /// Sends bytes as they are, after whatever is queued.
    pub async fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.encoder.output().extend_from_slice(bytes);
        self.flush().await
    }

    pub async fn flush(&mut self) -> Result<()> {
        let bytes = std::mem::take(self.encoder.output());
        let write = async {
            self.socket.write_all(&bytes).await?;
            self.socket.flush().await
        };
        Ok(timeout(self.max_wait, write).await.context("the server stopped reading")??)
    }

    /// Ends the client's half of the connection. Replies can still be read.
    pub async fn close_output(&mut self) -> Result<()> {
        Ok(self.socket.shutdown().await?)
    }

    /// The next reply on any stream. Events are set aside for [`Client::event`].
    pub async fn receive(&mut self) -> Result<Reply> {
        self.receive_or_closed().await?.context("the connection was closed")
    }

    /// The next reply, or `None` when the server closes the connection first. Cancel safe.
    pub async fn receive_or_closed(&mut self) -> Result<Option<Reply>> {
        loop {
            match self.read().await? {
                Some(reply) if reply.opcode() == opcode::EVENT => {
                    self.events.push_back(reply.event()?);
                }
                other => return Ok(other),
            }
        }
    }

    /// Waits for the server to close the connection, and returns the replies that came first.
    pub async fn until_closed(&mut self) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        while let Some(reply) = self.receive_or_closed().await? {
            replies.push(reply);
        }
        Ok(replies)
    }

    /// The oldest event not yet taken, waiting for one if need be.
    pub async fn event(&mut self) -> Result<Event> {
        match self.events.pop_front() {
            Some(event) => Ok(event),
            None => self.read().await?.context("the connection was closed")?.event(),
        }
    }

    /// The events that arrived among replies so far.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.events.drain(..).collect()
    }

    /// For a caller that drives the connection itself once the handshake is done.
    pub fn into_parts(self) -> (Box<dyn Socket>, Encoder, Decoder) {
        (self.socket, self.encoder, self.decoder)
    }

    async fn read(&mut self) -> Result<Option<Reply>> {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        loop {
            if let Some(envelope) = self.decoder.next_envelope()? {
                return Reply::parse(envelope.into_owned()).map(Some);
            }
            let read = timeout(self.max_wait, self.socket.read_buf(self.decoder.input())).await;
            match read.with_context(|| format!("no reply within {:?}", self.max_wait))? {
                Ok(0) => return Ok(None),
                Ok(_) => {}
                Err(error) => match error.kind() {
                    BrokenPipe | ConnectionReset | UnexpectedEof => return Ok(None),
                    _ => return Err(error.into()),
                },
            }
        }
    }
}

//! A link is a connection to a node that one task has to itself, with one request in flight at a time.
//!
//! Discovery, probes and login checks use links directly. A shared connection starts as one, for its handshake.

mod certificate;
mod dial;
mod error;

pub(super) use dial::dial;
pub(super) use error::LinkError;

use super::Settings;
use super::liveness::{self, Silence, Verdict};
use crate::message::Login;
use crate::net::{Address, READ_BUFFER, Socket};
use dial::Certificate;
use shotover_cql::protocol::decoder::{Decoder, Flow};
use shotover_cql::protocol::encoder::Encoder;
use shotover_cql::protocol::envelope::{EVENT_STREAM, Framing, Header, Opcode, Version};
use shotover_cql::protocol::event::Event;
use shotover_cql::protocol::handshake::{Greeting, startup_body};
use shotover_cql::protocol::presence::{PROBE, Presence};
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::request::query_body;
use shotover_cql::protocol::table::Table;
use shotover_cql::protocol::wire::Writer;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;
use tokio::time::Instant;
use tokio::time::timeout;

/// How long a node that is alive may take over one of the proxy's own requests.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The protocol's own limit on a body.
const MAX_REPLY_BYTES: usize = 256 << 20;

pub(super) struct Link {
    socket: Socket,
    decoder: Decoder,
    out: Encoder,
    version: Version,
    /// Each request takes a new stream id, so that a reply sent twice is not taken for the next request's.
    last_stream: i16,
    /// The stream of the request in flight, if any.
    request: Option<i16>,
    heartbeat: Option<i16>,
    /// Whether the handshake is done. Until then, a node refuses heartbeats.
    is_ready: bool,
    /// The authenticator class that the node named, if it asked for a login.
    pub authenticator: Option<String>,

    /// The events that have arrived. The owner of a registered link takes them after each call.
    pub events: Vec<Event>,
}

impl Link {
    /// Connects without STARTUP, so the link can only send OPTIONS. For anything else, use `start`.
    pub async fn connect(address: &Address, settings: &Settings, version: Version) -> Result<Self, LinkError> {
        Ok(Self::over(dial::socket(address, settings, Certificate::Presented).await?, version))
    }

    /// Connects to a sibling. The link can only be used for `presence`.
    pub async fn to_sibling(address: SocketAddr, settings: &Settings) -> Result<Self, LinkError> {
        let stream = dial(&address.into(), settings.connect_timeout).await?;
        Ok(Self::over(Socket::Plain(stream), PROBE.version))
    }

    fn over(socket: Socket, version: Version) -> Self {
        Self {
            socket,
            decoder: Decoder::new(MAX_REPLY_BYTES),
            out: Encoder::default(),
            version,
            last_stream: 0,
            request: None,
            heartbeat: None,
            is_ready: false,
            authenticator: None,
            events: Vec::new(),
        }
    }

    pub async fn presence(&mut self) -> Result<Presence, LinkError> {
        // A sibling recognises a probe by its stream id.
        self.last_stream = PROBE.stream - 1;
        Ok(Presence::of(&self.expect(PROBE.opcode, &[], Opcode::SUPPORTED).await?))
    }

    /// A link that is ready for queries.
    pub async fn open(
        address: &Address,
        settings: &Settings,
        version: Version,
        login: Option<&Login>,
    ) -> Result<Self, LinkError> {
        let mut link = Self::start(address, settings, version).await?;
        if link.asks_for_login() {
            link.log_in(login).await?;
        }
        Ok(link)
    }

    /// A link that is past STARTUP, and has no role that the sink's clients may not have.
    pub async fn start(address: &Address, settings: &Settings, version: Version) -> Result<Self, LinkError> {
        match &settings.tls {
            Some(connector) if connector.has_certificate() => {
                Box::pin(certificate::start(connector, address, settings, version)).await
            }
            _ => Self::connect(address, settings, version).await?.started().await,
        }
    }

    /// What a client would be told on this link. A node takes OPTIONS before STARTUP and after the login, so
    /// until then it is asked on another connection.
    pub async fn greeting(&mut self, address: &Address, settings: &Settings) -> Result<Greeting, LinkError> {
        let supported = match self.is_ready {
            true => self.supported().await?,
            false => Self::connect(address, settings, self.version).await?.supported().await?,
        };
        Greeting::from_supported(&supported, self.authenticator.clone()).map_err(LinkError::garbage)
    }

    pub async fn supported(&mut self) -> Result<Reply<'static>, LinkError> {
        self.expect(Opcode::OPTIONS, &[], Opcode::SUPPORTED).await
    }

    pub fn asks_for_login(&self) -> bool {
        !self.is_ready
    }

    /// Sends STARTUP.
    pub async fn started(mut self) -> Result<Self, LinkError> {
        let reply = self.call(Opcode::STARTUP, &startup_body()).await?;
        self.authenticator = match reply.opcode {
            Opcode::READY => None,
            Opcode::AUTHENTICATE => {
                Some(reply.message().and_then(|mut body| body.string()).map_err(LinkError::garbage)?.to_owned())
            }
            _ => return Err(LinkError::unexpected(reply)),
        };
        let framing = Framing::after_startup(self.version, None);
        self.decoder.set_framing(framing);
        self.out.set_framing(framing);
        self.is_ready = self.authenticator.is_none();
        Ok(self)
    }

    /// Returns the node's AUTH_SUCCESS.
    pub async fn log_in(&mut self, login: Option<&Login>) -> Result<Reply<'static>, LinkError> {
        let token = Writer::default().bytes(Some(login.ok_or(LinkError::LoginNeeded)?.token())).finish();
        let reply = self.call(Opcode::AUTH_RESPONSE, &token).await?;
        match reply.opcode {
            Opcode::AUTH_SUCCESS => {
                self.is_ready = true;
                Ok(reply)
            }
            Opcode::AUTH_CHALLENGE => Err(LinkError::Inconclusive("logins of several steps are not supported".into())),
            _ => Err(match LinkError::unexpected(reply) {
                LinkError::Declined(reply) => LinkError::LoginUndecided(reply),
                LinkError::LoginRejected(reply, _) => LinkError::LoginRejected(reply, login.cloned()),
                error => error,
            }),
        }
    }

    pub async fn use_keyspace(&mut self, keyspace: &str) -> Result<(), LinkError> {
        let text = format!("USE \"{}\"", keyspace.replace('"', "\"\""));
        self.expect(Opcode::QUERY, &query_body(self.version, &text), Opcode::RESULT).await.map(drop)
    }

    pub async fn select(&mut self, text: &str) -> Result<Table, LinkError> {
        let rows = self.expect(Opcode::QUERY, &query_body(self.version, text), Opcode::RESULT).await?;
        rows.to_table().map_err(LinkError::garbage)
    }

    pub async fn schema_version(&mut self) -> Result<Option<Vec<u8>>, LinkError> {
        let table = self.select("SELECT schema_version FROM system.local").await?;
        Ok(table.records().next().and_then(|local| local.bytes("schema_version").map(Vec::from)))
    }

    pub async fn expect(&mut self, opcode: Opcode, body: &[u8], wanted: Opcode) -> Result<Reply<'static>, LinkError> {
        let reply = self.call(opcode, body).await?;
        if reply.opcode == wanted { Ok(reply) } else { Err(LinkError::unexpected(reply)) }
    }

    /// Waits until `events` is not empty. Cancel safe.
    pub async fn until_event(&mut self) -> Result<(), LinkError> {
        while self.events.is_empty() {
            if self.exchange_bytes().await?.is_some() {
                return Err(LinkError::garbage("a reply to nothing"));
            }
        }
        Ok(())
    }

    /// The link's socket and decoder, and the last stream id that it used.
    pub fn into_parts(self) -> (Socket, Decoder, i16) {
        (self.socket, self.decoder, self.last_stream)
    }

    fn push(&mut self, opcode: Opcode, body: &[u8]) -> i16 {
        self.last_stream = self.last_stream.checked_add(1).unwrap_or(1);
        self.out.push(Header::request(self.version, self.last_stream, opcode), body);
        self.last_stream
    }

    /// Sends a request and waits for its reply. Not cancel safe: cancelling leaves the link unusable.
    async fn call(&mut self, opcode: Opcode, body: &[u8]) -> Result<Reply<'static>, LinkError> {
        self.request = Some(self.push(opcode, body));
        let (started, mut silence, mut reply) = (Instant::now(), Silence::default(), None);
        while started.elapsed() < REQUEST_TIMEOUT {
            match timeout(liveness::CHECK_EVERY, self.exchange_bytes()).await {
                Ok(received) => (silence, reply) = (Silence::default(), reply.or(received?)),
                // Hashing a password is slow by design, so silence over one proves nothing.
                Err(_) => match silence.check(opcode != Opcode::AUTH_RESPONSE, Instant::now()) {
                    Verdict::Dead => return Err(LinkError::silent()),
                    Verdict::NeedsHeartbeat if self.is_ready && self.heartbeat.is_none() => {
                        self.heartbeat = Some(self.push(Opcode::OPTIONS, &[]));
                    }
                    Verdict::NeedsHeartbeat | Verdict::Alive => {}
                },
            }
            if let Some(reply) = reply.take_if(|_| self.heartbeat.is_none()) {
                return Ok(reply);
            }
        }
        Err(LinkError::Inconclusive(format!("it did not answer {opcode} within {} s", REQUEST_TIMEOUT.as_secs())))
    }

    /// Sends what is waiting and reads once. Returns the reply to the request, if that completed it.
    async fn exchange_bytes(&mut self) -> Result<Option<Reply<'static>>, LinkError> {
        let Self { socket, decoder, out, request, heartbeat, events, .. } = self;
        let mut outcome = Ok(None);
        let mut take_in = |bytes: &[u8]| {
            decoder.feed(bytes, |header, body| {
                match (header.stream, body.map(|body| Reply::received(header, body))) {
                    (_, Err(error)) => outcome = Err(LinkError::garbage(error)),
                    (id, _) if Some(id) == *heartbeat => *heartbeat = None,
                    // An event of an unknown kind is dropped.
                    (EVENT_STREAM, Ok(event)) => events.extend(Event::read(&event)),
                    // 4.1 puts some errors on stream 0. Here they can only be about our one request.
                    (id, Ok(reply))
                        if header.is_response
                            && request.is_some_and(|own| id == own || id == 0 && reply.opcode == Opcode::ERROR) =>
                    {
                        (outcome, *request) = (Ok(Some(reply.to_owned())), None);
                    }
                    _ => outcome = Err(LinkError::garbage("a reply to nothing")),
                }
                if outcome.is_ok() { Flow::Continue } else { Flow::Pause }
            })
        };
        let framed = poll_fn(|cx| match socket.poll_send(cx, out) {
            // The other end of a TLS connection says why it hung up in an alert, which only a read can find.
            Poll::Ready(Err(error)) => socket.poll_read(cx, READ_BUFFER, |_| ()).map(|read| read.and(Err(error))),
            _ => socket.poll_read(cx, READ_BUFFER, &mut take_in),
        });
        framed.await?.map_err(LinkError::garbage)?;
        outcome
    }
}

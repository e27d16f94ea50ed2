//! A link is a connection to a node that one task has to itself, with one request in flight at a time.
//!
//! Discovery, probes and login checks use links directly. A shared connection starts as one, for its handshake.

mod certificate;
mod dial;
mod error;
mod handshake;

pub(super) use dial::dial;
pub(super) use error::LinkError;

use super::Settings;
use super::liveness::{Progress, SILENCE_TIMEOUT, Silence};
use crate::net::{READ_BUFFER, Socket};
use shotover_cql::protocol::decoder::{Decoder, Flow};
use shotover_cql::protocol::encoder::Encoder;
use shotover_cql::protocol::envelope::{EVENT_STREAM, Header, Opcode, Version};
use shotover_cql::protocol::event::Event;
use shotover_cql::protocol::parameters::Options;
use shotover_cql::protocol::presence::{PROBE, ProbeAnswer};
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::request::{query_body, query_body_with};
use shotover_cql::protocol::table::Table;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;
use tokio::time::Instant;
use tokio::time::timeout;

/// How long a node that is alive may take over one of the proxy's own requests.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// A node busy with a slow query still answers a heartbeat, and so is not taken for silent.
const HEARTBEAT_AFTER: Duration = Duration::from_secs(1);
/// The protocol's own limit on a body.
const MAX_REPLY_BYTES: usize = 256 << 20;
/// An event holds a few names, and is copied for every client that is registered.
const MAX_EVENT_BYTES: usize = 8 << 10;
const MAX_WAITING_EVENTS: usize = 4096;
const PAGE_SIZE: i32 = 5000;

type EventListener = dyn Fn(&[Event]) + Send + Sync;

pub(super) struct Link {
    socket: Socket,
    decoder: Decoder,
    out: Encoder,
    pub version: Version,
    /// The quickest answer so far.
    pub round_trip: Duration,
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
    /// Is shown events as soon as they arrive, even in the middle of a long series of calls.
    pub on_events: Option<Box<EventListener>>,
    /// Whether an event was dropped, because it was too large or too many were waiting.
    pub has_dropped_events: bool,
    progress: Progress,
    has_progressed: bool,
}

impl Link {
    /// Connects to a sibling. The link can only be used for `probe`.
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
            round_trip: REQUEST_TIMEOUT,
            last_stream: 0,
            request: None,
            heartbeat: None,
            is_ready: false,
            authenticator: None,
            events: Vec::new(),
            on_events: None,
            has_dropped_events: false,
            progress: Progress::default(),
            has_progressed: false,
        }
    }

    pub async fn probe(&mut self) -> Result<ProbeAnswer, LinkError> {
        // A sibling recognises a probe by its stream id.
        self.last_stream = PROBE.stream - 1;
        ProbeAnswer::read(&self.expect(PROBE.opcode, &[], Opcode::SUPPORTED).await?).map_err(LinkError::garbage)
    }

    pub async fn select(&mut self, text: &str) -> Result<Table, LinkError> {
        let rows = self.expect(Opcode::QUERY, &query_body(self.version, text), Opcode::RESULT).await?;
        rows.to_table().map_err(LinkError::garbage)
    }

    /// One page of rows, undecoded. `after` is the page before it.
    pub async fn select_page(&mut self, text: &str, after: Option<&[u8]>) -> Result<Reply<'static>, LinkError> {
        let options = Options { page_size: Some(PAGE_SIZE), paging_state: after, ..Options::default() };
        self.expect(Opcode::QUERY, &query_body_with(self.version, text, options), Opcode::RESULT).await
    }

    pub async fn schema_version(&mut self) -> Result<Option<Vec<u8>>, LinkError> {
        let table = self.select("SELECT schema_version FROM system.local").await?;
        Ok(table.records().next().and_then(|local| local.bytes("schema_version").map(Vec::from)))
    }

    pub async fn expect(&mut self, opcode: Opcode, body: &[u8], wanted: Opcode) -> Result<Reply<'static>, LinkError> {
        let reply = self.call(opcode, body).await?;
        if reply.opcode == wanted { Ok(reply) } else { Err(LinkError::unexpected(reply)) }
    }

    /// Waits until an event has arrived, or been dropped. Cancel safe.
    pub async fn until_event(&mut self) -> Result<(), LinkError> {
        while self.events.is_empty() && !self.has_dropped_events {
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
            if let Ok(received) = timeout(CHECK_EVERY, self.exchange_bytes()).await {
                reply = reply.or(received?);
            }
            match std::mem::take(&mut self.has_progressed) {
                true => silence = Silence::default(),
                // Hashing a password is slow by design, so silence over one proves nothing.
                false if opcode == Opcode::AUTH_RESPONSE => {}
                false => match silence.extend(CHECK_EVERY, Instant::now()) {
                    length if length > SILENCE_TIMEOUT => return Err(LinkError::Silent),
                    length if length >= HEARTBEAT_AFTER && self.is_ready && self.heartbeat.is_none() => {
                        self.heartbeat = Some(self.push(Opcode::OPTIONS, &[]));
                    }
                    _ => {}
                },
            }
            if let Some(reply) = reply.take_if(|_| self.heartbeat.is_none()) {
                self.round_trip = self.round_trip.min(started.elapsed());
                return Ok(reply);
            }
        }
        Err(LinkError::Inconclusive(format!("it did not answer {opcode} within {} s", REQUEST_TIMEOUT.as_secs())))
    }

    /// Sends what is waiting and reads once. Returns the reply to the request, if that completed it.
    async fn exchange_bytes(&mut self) -> Result<Option<Reply<'static>>, LinkError> {
        let Self { socket, decoder, out, request, heartbeat, has_dropped_events, .. } = self;
        let (mut outcome, mut length, mut has_envelope, mut events) = (Ok(None), 0, false, Vec::new());
        let mut take_in = |bytes: &[u8]| {
            length = bytes.len();
            decoder.feed(bytes, |header, body| {
                has_envelope = true;
                match (header.stream, body.map(|body| Reply::received(header, body))) {
                    (_, Err(error)) => outcome = Err(LinkError::garbage(error)),
                    (id, _) if Some(id) == *heartbeat => *heartbeat = None,
                    (EVENT_STREAM, Ok(it)) if it.body.len() > MAX_EVENT_BYTES => *has_dropped_events = true,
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
        if let Some(listener) = self.on_events.as_ref().filter(|_| !events.is_empty()) {
            listener(&events);
        }
        let room = MAX_WAITING_EVENTS - self.events.len();
        self.has_dropped_events |= events.len() > room;
        self.events.extend(events.into_iter().take(room));
        self.has_progressed = self.progress.is_made_by(length, has_envelope);
        if self.decoder.partial().is_some_and(|(it, length)| it.stream == EVENT_STREAM && length > MAX_EVENT_BYTES) {
            self.decoder.abandon();
            self.has_dropped_events = true;
        }
        outcome
    }
}

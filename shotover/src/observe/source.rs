//! What happens between a source and its clients.

use super::clients::{ClientLabel, DriverInfo, Group};
use super::description::Shape;
use super::histogram::{Buckets, Histogram};
use super::registry::Timing;
use super::sampler::Stratum;
use super::statements::{self, Sample};
use super::tally::{Own, PerThread, Tally};
use super::{Counter, Gauge, Samples, SharedNow};
use crate::message::{CheckedRequest, Login, SessionIdentity};
use shotover_cql::protocol::envelope::{Header, Version};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use std::cell::{OnceCell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

/// A request is always sampled if it is this slow, is as large as `NOTABLY_LARGE`, or failed.
const NOTABLY_SLOW_MS: u64 = 100;
const NOTABLY_LARGE: usize = 256 << 10;

pub(crate) struct SourceMeter {
    pub name: String,
    cells: PerThread<Cells>,
    pub connections: Gauge,
    pub connection_limit: Gauge,
    opened: Counter,
    pub accept_failures: Counter,
    pub listen_failures: Counter,
    replying: Timing,
    samples: Arc<Samples>,
}

#[derive(Default)]
struct Cells {
    latency: Buckets,
    request_bytes: Tally,
    reply_bytes: Tally,
    /// Errors that came out of the chain.
    failures: Tally,
    /// Errors sent to clients, by code: those from the chain, and the source's own refusals.
    errors: [Tally; ErrorCode::NAMES.len()],
}

impl SourceMeter {
    pub(super) fn new(name: &str, samples: Arc<Samples>) -> Self {
        let labels = &[("source", name)];
        let (counter, gauge) =
            (|name, help| Counter::new(name, help, labels), |name, help| Gauge::new(name, help, labels));
        let replying = "From reading a reply to encoding it for the client. Sampled.";
        Self {
            samples,
            name: name.into(),
            cells: PerThread::new(),
            connections: gauge("shotover_client_connections", "Open client connections."),
            connection_limit: gauge("shotover_client_connections_limit", "The source's connection_limit."),
            opened: counter("connections_opened", "Clients accepted."),
            accept_failures: counter("shotover_connections_accept_failures_count", "Failed accepts."),
            listen_failures: counter("shotover_listener_create_failures_count", "Failures to reopen the port."),
            replying: Timing::new("shotover_sink_to_source_latency_seconds", replying, labels),
        }
    }

    /// The time from reading the last byte of a request to reading its reply.
    pub fn latency(&self) -> Histogram {
        Histogram::of(self.cells.iter().map(|cells| &cells.latency))
    }

    pub fn request_bytes(&self) -> u64 {
        self.cells.sum(|cells| &cells.request_bytes)
    }

    pub fn reply_bytes(&self) -> u64 {
        self.cells.sum(|cells| &cells.reply_bytes)
    }

    pub fn failures(&self) -> u64 {
        self.cells.sum(|cells| &cells.failures)
    }

    /// The errors sent to clients, by the name of their code.
    pub fn errors(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ErrorCode::NAMES.iter().enumerate().map(|(index, (_, name))| (*name, self.cells.sum(|it| &it.errors[index])))
    }
}

/// One client connection, from being accepted to being closed.
pub(crate) struct ClientMeter {
    source: Arc<SourceMeter>,
    cells: Own<Cells>,
    ip: IpAddr,
    /// What the client said in STARTUP. It moves to `group` once the connection is ready.
    introduction: RefCell<Option<Box<DriverInfo>>>,
    group: OnceCell<Arc<Group>>,
}

impl ClientMeter {
    pub fn new(source: Arc<SourceMeter>, address: SocketAddr) -> Self {
        source.opened.increment();
        source.connections.add(1);
        Self {
            cells: source.cells.keep_own(),
            source,
            ip: address.ip().to_canonical(),
            introduction: RefCell::default(),
            group: OnceCell::new(),
        }
    }

    pub fn set_address(&mut self, address: SocketAddr) {
        self.ip = address.ip().to_canonical();
    }

    pub fn moved_to(&self, source: Arc<SourceMeter>) -> Self {
        source.connections.add(1);
        Self {
            cells: source.cells.keep_own(),
            source,
            ip: self.ip,
            introduction: Some(self.introduction().into()).into(),
            group: OnceCell::new(),
        }
    }

    pub fn started(&self, version: Version, introduction: DriverInfo) {
        let labels = [("version", &*format!("v{}", version as u8))];
        Counter::new("shotover_client_protocol_version_count", "STARTUP messages from clients.", &labels).increment();
        self.introduction.replace(Some(introduction.into()));
    }

    /// What the client said in STARTUP, for the new process to give `started` after an upgrade.
    pub fn introduction(&self) -> DriverInfo {
        let in_group = self.group.get().map(|group| &group.who.introduction);
        in_group.or(self.introduction.borrow().as_deref()).cloned().unwrap_or_default()
    }

    /// Puts the connection on the status page.
    pub fn ready(&self, identity: &SessionIdentity) {
        self.group(identity);
    }

    #[inline]
    fn group(&self, identity: &SessionIdentity) -> &Group {
        self.group.get_or_init(|| {
            let role = identity.login().and_then(Login::role);
            let introduction = *self.introduction.take().unwrap_or_default();
            let who = ClientLabel::new(&self.source.name, self.ip, role, identity.version(), introduction);
            self.source.samples.clients.join(who)
        })
    }

    /// Counts a reply that the source made itself, before any chain, if it is an error. `role` is the one that the
    /// client is trying to log in as.
    pub fn answered_at_source(&self, request: Header, role: Option<&str>, reply: &Reply) {
        let Some(error) = reply.as_error() else { return };
        self.cells.errors[error.code.index()].add(1);
        let who = match self.group.get().inspect(|group| group.errors.add(1)) {
            Some(group) => group.who.clone(),
            None => ClientLabel::new(&self.source.name, self.ip, role, request.version, self.introduction()),
        };
        self.source.samples.errors.record(error.code, request.opcode, who, None);
    }

    #[inline]
    pub fn answered(&self, request: &CheckedRequest, reply: &Reply) {
        let (cells, group) = (&*self.cells, self.group(&request.session().identity));
        let (took, error) = (SharedNow::since(request.received()), reply.as_error().map(|error| error.code));
        let bytes = request.body().len() + reply.body.len();
        cells.latency.record(took, 1);
        cells.request_bytes.add(request.body().len() as u64);
        cells.reply_bytes.add(reply.body.len() as u64);
        group.requests.add(1);
        if let Some(code) = error {
            cells.failures.add(1);
            cells.errors[code.index()].add(1);
            group.errors.add(1);
        }
        let is_slow = took.millis() >= NOTABLY_SLOW_MS || self.source.samples.slow_log.wants(took.millis());
        let is_notable = error.is_some() || is_slow || bytes >= NOTABLY_LARGE;
        let weight = if is_notable { Some(1) } else { Stratum::Statement(likeness(request)).take() };
        if let Some(weight) = weight {
            self.look_closely(
                request,
                &Sample { who: &group.who, took: took.duration(), bytes, error, weight, is_notable },
            );
        }
    }

    #[cold]
    fn look_closely(&self, request: &CheckedRequest, sample: &Sample) {
        let now = SharedNow::now();
        self.source.replying.record(now.elapsed(), sample.weight);
        let (samples, shape) = (&self.source.samples, Shape::of(request));
        if let Some(code) = sample.error {
            samples.errors.record(
                code,
                request.header().opcode,
                sample.who.clone(),
                shape.as_ref().map(|it| (it, request)),
            );
        }
        if let Some(shape) = shape.filter(|_| request.being_prepared().is_none()) {
            samples.statements.record(shape, request, sample);
            samples.slow_log.consider(request, sample, now);
        }
    }
}

impl Drop for ClientMeter {
    fn drop(&mut self) {
        self.source.connections.add(-1);
    }
}

#[inline]
fn likeness(request: &CheckedRequest) -> usize {
    request.statements().next().map_or(0, statements::likeness)
}

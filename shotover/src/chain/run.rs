//! Passes a request along a chain.

use super::request::TooLargeToEdit;
use super::tasks::{self, Tasks};
use super::{Error, Request, Response, Stage, StageFactory, Target};
use crate::message::{Call, Login, Notice, Outage, Sink, SinkFactory, Undiscovered, WorkerSinks};
use crate::observe::TransformMeter;
use crate::throttle::warn_throttled;
use futures_util::future::{FutureExt, LocalBoxFuture, ready};
use shotover_cql::protocol::envelope::{Opcode, Version};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::handshake::Greeting;
use shotover_cql::protocol::reply::Reply;
use std::cell::{Cell, OnceCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tokio::time::Instant;

/// What each worker makes its own chain from.
#[derive(Clone)]
pub(crate) struct ChainFactory {
    /// The transforms in order, each with the name of its type.
    pub stages: Vec<(&'static str, StageFactory)>,
    pub sink: SinkFactory,
    /// The transforms' own tasks, which end when this factory's clones and all their chains have been dropped.
    pub background: Vec<Arc<JoinSet<()>>>,
}

impl ChainFactory {
    pub fn start(&self, sinks: &mut WorkerSinks) -> ChainTail {
        self.ending_in((self.sink)(sinks), sinks)
    }

    pub fn ending_in(&self, sink: Rc<dyn Sink>, sinks: &mut WorkerSinks) -> ChainTail {
        let stages = self.stages.iter().map(|(kind, stage)| (stage(sinks), TransformMeter::new(kind))).collect();
        let chain = WorkerChain { stages, sink, tasks: OnceCell::new(), _background: self.background.clone() };
        ChainTail { chain: Rc::new(chain), position: 0 }
    }

    pub fn into_sink(self) -> SinkFactory {
        if self.stages.is_empty() { self.sink } else { Arc::new(move |sinks| Rc::new(self.start(sinks))) }
    }
}

/// One worker's chain. Each call in flight holds it, and so finishes on the chain that it started on.
struct WorkerChain {
    stages: Vec<(Box<dyn Stage>, TransformMeter)>,
    sink: Rc<dyn Sink>,
    tasks: OnceCell<Rc<Tasks>>,
    _background: Vec<Arc<JoinSet<()>>>,
}

impl WorkerChain {
    #[inline]
    fn first_to_want(&self, request: &Request, from: usize) -> Option<usize> {
        (from..self.stages.len()).find(|&position| self.stages[position].0.wants(request))
    }

    async fn see_through(self: Rc<Self>, call: Call, request: Request, first: usize) {
        let (reached_sink, began, (stage, meter)) = (Cell::new(false), tasks::now(), &self.stages[first]);
        let next = Next { chain: &self, position: first + 1, reached_sink: &reached_sink };
        let outcome = unless_it_panics(stage.call(request, next)).await;
        meter.record(tasks::now().duration_since(began), outcome.is_err());
        let reply = outcome.map_or_else(|error| failure(&call.request, reached_sink.get(), &error), |it| it.reply);
        call.answer(reply);
    }
}

/// A chain, or what is left of it after some transform. Unlike a [`Next`], it can outlive a call.
#[derive(Clone)]
pub(crate) struct ChainTail {
    chain: Rc<WorkerChain>,
    position: usize,
}

impl ChainTail {
    /// Runs `request` down the chain. A transform's failure becomes the error that a client would get.
    pub async fn answer(&self, request: Request) -> Response {
        let (original, reached_sink) = (request.inner.clone(), Cell::new(false));
        let next = Next { chain: &self.chain, position: self.position, reached_sink: &reached_sink };
        let outcome = unless_it_panics(next.run(request)).await;
        outcome.unwrap_or_else(|error| Response::new(failure(&original, reached_sink.get(), &error)))
    }

    async fn greeter(&self) -> Result<Rc<dyn Sink>, Undiscovered> {
        for asking in self.chain.stages[self.position..].iter().filter_map(|(stage, _)| stage.greeter()) {
            if let Some(greeter) = asking.await? {
                return Ok(greeter);
            }
        }
        Ok(self.chain.sink.clone())
    }

    /// Polls `work` now, and from then on beside the chain's calls.
    pub fn detach(&self, work: impl Future<Output = ()> + 'static) {
        let tasks = self.chain.tasks.get_or_init(Tasks::new).clone();
        let running = tasks.clone();
        tasks.start(work.map(move |()| drop(running)), tasks::now());
    }
}

fn unless_it_panics(
    call: impl Future<Output = Result<Response, Error>>,
) -> impl Future<Output = Result<Response, Error>> {
    AssertUnwindSafe(call).catch_unwind().map(|outcome| outcome.unwrap_or_else(|_| Err(PANICKED.into())))
}

/// What a client is told of a panic. The panic's own message may quote a value, so it goes only to the log.
const PANICKED: &str = "a transform panicked";

#[cold]
fn failure(request: &crate::message::CheckedRequest, reached_sink: bool, error: &Error) -> Reply<'static> {
    if error.is::<TooLargeToEdit>() && !reached_sink {
        return Reply::error(ErrorCode::INVALID, error).unrun();
    }
    warn_throttled!("A transform failed a request: {error}");
    let message = format_args!("Internal shotover error: {error}");
    if reached_sink && request.may_write() {
        request.outcome_unknown(message)
    } else {
        Reply::error(ErrorCode::SERVER, message).unrun()
    }
}

/// The rest of the chain: the transforms after this one, and then the sink.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    chain: &'a Rc<WorkerChain>,
    position: usize,
    reached_sink: &'a Cell<bool>,
}

impl Next<'_> {
    /// Sends a request on and waits for its response. It may be called any number of times, or never.
    ///
    /// An error from Cassandra is an `Ok` response: see [`Response::error`]. `Err` is a later transform's failure.
    pub async fn run(self, mut request: Request) -> Result<Response, Error> {
        let Some(position) = self.chain.first_to_want(&request, self.position) else {
            // What a transform sends after the first request may depend on that one having run.
            request.inner.outlives_client |= self.reached_sink.replace(true);
            let (call, reply) = Call::awaited(request.inner, Some(request.client));
            if call.is_abandoned() {
                call.abandon()
            } else {
                self.chain.sink.submit(call, tasks::now())
            }
            return Ok(Response::new(reply.await));
        };
        let (began, (stage, meter)) = (tasks::now(), &self.chain.stages[position]);
        if stage.reads_rows() {
            request.inner.ask_for_metadata();
        }
        let outcome = stage.call(request, Next { position: position + 1, ..self }).await;
        meter.record(tasks::now().duration_since(began), outcome.is_err());
        outcome
    }

    /// The request's [targets](Request::targets), each with the Murmur3 token of the one partition that it names.
    ///
    /// A scan has no token, nor has a statement whose key is a list or an expression. Only CassandraSinkCluster knows
    /// the tables' keys: see [`Setup::require_tokens`](super::Setup::require_tokens). It waits only while the
    /// proxy is first reading the schema.
    pub async fn tokens<'r>(self, request: &'r Request) -> Vec<(Target<'r>, Option<i64>)> {
        if let Some(discovery) = self.chain.sink.discovery(request.inner.session.identity.login()) {
            discovery.await;
        }
        let mut found = Vec::new();
        for statement in request.statements() {
            let first = found.len();
            found.extend(statement.targets().map(|target| (target, None)));
            // A read or a write has one target. Whatever has more has no token.
            let mut tokens = found[first..].iter_mut().map(|(_, token)| token);
            statement.inner.each_part(request.inner.version(), |part| {
                if let Some(token) = tokens.next() {
                    *token = self.chain.sink.token(part);
                }
            });
        }
        found
    }

    /// Keeps the rest of the chain beyond this call. The request then counts as having reached the sink.
    pub(crate) fn into_tail(self) -> ChainTail {
        self.reached_sink.set(true);
        ChainTail { chain: self.chain.clone(), position: self.position }
    }
}

impl Sink for ChainTail {
    fn submit(&self, mut call: Call, now: Instant) {
        let chain = &self.chain;
        let view = |call: &Call| Request { inner: call.request.clone(), client: call.recipient() };
        let first = catch_unwind(AssertUnwindSafe(|| {
            let first = chain.first_to_want(&view(&call), self.position)?;
            Some((first, chain.stages[first].0.reads_rows()))
        }));
        match first {
            Ok(None) => chain.sink.submit(call, now),
            Ok(Some((first, reads_rows))) => {
                // Set the flag before the request is cloned, after which changing it would cost a copy.
                if reads_rows {
                    call.request.ask_for_metadata();
                }
                let request = view(&call);
                chain.tasks.get_or_init(Tasks::new).start(chain.clone().see_through(call, request, first), now);
            }
            Err(_) => {
                let reply = failure(&call.request, false, &PANICKED.into());
                call.answer(reply);
            }
        }
    }

    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, Undiscovered>> {
        Box::pin(async {
            let greeter = self.greeter().await?;
            let mut greeting = greeter.greeting().await?;
            // A driver keeps the version that it settled on, so that must not change with the greeter.
            if !Rc::ptr_eq(&greeter, &self.chain.sink)
                && let Some(Ok(own)) = self.chain.sink.greeting().now_or_never()
                && own.highest_version != greeting.highest_version
            {
                Arc::make_mut(&mut greeting).highest_version = own.highest_version;
            }
            Ok(greeting)
        })
    }

    fn check_login(&self, login: Login) -> LocalBoxFuture<'static, Reply<'static>> {
        let chain = self.clone();
        Box::pin(async move {
            match chain.greeter().await {
                Ok(greeter) => greeter.check_login(login).await,
                Err(cause) => Reply::error(ErrorCode::OVERLOADED, cause),
            }
        })
    }

    fn notices(&self) -> broadcast::Receiver<Notice> {
        let stages = self.chain.stages[self.position..].iter();
        stages.rfold(self.chain.sink.notices(), |from_below, (stage, _)| stage.notices(from_below))
    }

    fn outage(&self) -> Option<Outage> {
        let stages = self.chain.stages[self.position..].iter();
        stages.rfold(self.chain.sink.outage(), |below, (stage, _)| stage.outage(below))
    }
}

/// Stands behind a terminal transform, and greets clients as a cluster without logins would.
pub(crate) struct NoSink(broadcast::Sender<Notice>);

impl NoSink {
    pub fn factory() -> SinkFactory {
        Arc::new(|_| Rc::new(Self(broadcast::Sender::new(1))))
    }
}

impl Sink for NoSink {
    fn submit(&self, call: Call, _: Instant) {
        call.answer(Reply::error(ErrorCode::SERVER, "Internal shotover error: the chain ended without an answer"));
    }

    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, Undiscovered>> {
        let greeting =
            Greeting { cql_versions: vec!["3.4.7".into()], highest_version: Version::V5, authenticator: None };
        ready(Ok(Arc::new(greeting))).boxed_local()
    }

    fn check_login(&self, _: Login) -> LocalBoxFuture<'static, Reply<'static>> {
        let no_token = (-1_i32).to_be_bytes();
        ready(Reply::new(Opcode::AUTH_SUCCESS, no_token.into())).boxed_local()
    }

    fn notices(&self) -> broadcast::Receiver<Notice> {
        self.0.subscribe()
    }
}

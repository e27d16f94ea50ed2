//! Passes a request along a chain.

use super::tasks::Tasks;
use super::{Error, Request, Response, Sink, SinkFactory, Stage, StageFactory};
use crate::cluster::Notice;
use crate::message::{Call, Login};
use crate::protocol::envelope::{Opcode, Version};
use crate::protocol::error::ErrorCode;
use crate::protocol::handshake::Greeting;
use crate::protocol::reply::Reply;
use crate::throttle::warn_throttled;
use futures_util::future::{FutureExt, LocalBoxFuture, ready};
use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;
use tokio::sync::broadcast;
use tokio::task::JoinSet;

/// What each worker makes its own chain from.
#[derive(Clone)]
pub(crate) struct ChainFactory {
    pub stages: Vec<StageFactory>,
    pub sink: SinkFactory,
    /// The transforms' own tasks, which end when the last copy is dropped.
    pub background: Vec<Arc<JoinSet<()>>>,
}

impl ChainFactory {
    pub fn links(&self) -> Rc<Links> {
        let stages = self.stages.iter().map(|stage| stage()).collect();
        Rc::new(Links { stages, sink: (self.sink)(), tasks: Tasks::new(), _background: self.background.clone() })
    }

    pub fn into_sink(self) -> SinkFactory {
        if self.stages.is_empty() { self.sink } else { Arc::new(move || Rc::new(Chain(self.links()))) }
    }
}

/// One worker's chain. Each call in flight holds it, and so finishes on the chain that it started on.
pub(crate) struct Links {
    stages: Vec<Box<dyn Stage>>,
    pub sink: Rc<dyn Sink>,
    pub tasks: Rc<Tasks>,
    _background: Vec<Arc<JoinSet<()>>>,
}

impl Links {
    #[inline]
    fn first_to_want(&self, request: &Request, from: usize) -> Option<usize> {
        (from..self.stages.len()).find(|&position| self.stages[position].wants(request))
    }

    /// Runs a request through the whole chain, as its sub-chains are run by Tee.
    pub async fn answer(&self, request: Request) -> Response {
        let (original, reached_sink) = (request.inner.clone(), Cell::new(false));
        let running = Next { links: self, position: 0, reached_sink: &reached_sink }.run(request);
        match AssertUnwindSafe(running).catch_unwind().await.unwrap_or_else(|_| Err(PANICKED.into())) {
            Ok(response) => response,
            Err(error) => Response::new(failure(&original, reached_sink.get(), &error)),
        }
    }

    async fn see_through(self: Rc<Self>, call: Call, request: Request, first: usize) {
        let reached_sink = Cell::new(false);
        let next = Next { links: &self, position: first + 1, reached_sink: &reached_sink };
        let mut running = self.stages[first].call(request, next);
        let outcome = poll_fn(|cx| {
            catch_unwind(AssertUnwindSafe(|| running.as_mut().poll(cx)))
                .unwrap_or_else(|_| Poll::Ready(Err(PANICKED.into())))
        });
        let reply =
            outcome.await.map_or_else(|error| failure(&call.request, reached_sink.get(), &error), |it| it.reply);
        call.answer(reply);
    }
}

/// The panic's own message is in the log. It may quote a value, which the client is not owed.
const PANICKED: &str = "a transform panicked";

#[cold]
fn failure(request: &crate::message::Request, reached_sink: bool, error: &Error) -> Reply<'static> {
    warn_throttled!("A transform failed a request: {error}");
    let message = format_args!("Internal shotover error: {error}");
    if reached_sink && request.may_write() {
        Reply::write_timeout(request.consistency(), message)
    } else {
        Reply::error(ErrorCode::SERVER, message)
    }
}

/// The rest of the chain: the transforms after this one, and then the sink.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    links: &'a Links,
    position: usize,
    reached_sink: &'a Cell<bool>,
}

impl Next<'_> {
    /// Sends a request on and waits for its response. It may be called any number of times, or never.
    ///
    /// An error from Cassandra is an `Ok` response: see [`Response::error`]. `Err` is a later transform's failure.
    pub async fn run(self, mut request: Request) -> Result<Response, Error> {
        let Some(position) = self.links.first_to_want(&request, self.position) else {
            self.reached_sink.set(true);
            let (call, reply) = Call::awaited(request.inner);
            self.links.sink.submit(call, Instant::now());
            return Ok(Response::new(reply.await));
        };
        let stage = &self.links.stages[position];
        if stage.reads_rows() {
            request.inner.ask_for_metadata();
        }
        stage.call(request, Next { position: position + 1, ..self }).await
    }
}

struct Chain(Rc<Links>);

impl Sink for Chain {
    fn submit(&self, mut call: Call, now: Instant) {
        let links = &self.0;
        let view = |call: &Call| Request { inner: call.request.clone(), client: call.recipient() };
        let first = catch_unwind(AssertUnwindSafe(|| {
            let first = links.first_to_want(&view(&call), 0)?;
            Some((first, links.stages[first].reads_rows()))
        }));
        match first {
            Ok(None) => links.sink.submit(call, now),
            Ok(Some((first, reads_rows))) => {
                // Before the request is shared, when this would cost a copy.
                if reads_rows {
                    call.request.ask_for_metadata();
                }
                let request = view(&call);
                links.tasks.start(links.clone().see_through(call, request, first));
            }
            Err(_) => {
                let reply = failure(&call.request, false, &PANICKED.into());
                call.answer(reply);
            }
        }
    }

    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, String>> {
        self.0.sink.greeting()
    }

    fn check_login(&self, login: Login) -> LocalBoxFuture<'static, Reply<'static>> {
        self.0.sink.check_login(login)
    }

    fn notices(&self) -> broadcast::Receiver<Notice> {
        self.0.sink.notices()
    }
}

/// Stands behind a terminal transform, and greets clients as a cluster without logins would.
pub(crate) struct DeadEnd(broadcast::Sender<Notice>);

impl DeadEnd {
    pub fn factory() -> SinkFactory {
        Arc::new(|| Rc::new(Self(broadcast::Sender::new(1))))
    }
}

impl Sink for DeadEnd {
    fn submit(&self, call: Call, _: Instant) {
        call.answer(Reply::error(ErrorCode::SERVER, "Internal shotover error: the chain ended without an answer"));
    }

    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, String>> {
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

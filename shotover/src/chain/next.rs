//! Passes a request along a chain.
//!
//! The futures here are kept small. Their memory has left the processor's cache by the time of the reply, and fetching it
//! again is much of what a call costs.

use super::awaiter::Awaiter;
use super::failure::{self, PANICKED};
use super::holding::pass_on;
use super::steps::{Step, WorkerChain};
use super::tasks;
use super::{ChainTail, Error, Request, Response, StageFuture, Target};
use crate::message::{Call, CheckedRequest};
use crate::observe::SharedNow;
use futures_util::FutureExt;
use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use tokio::time::Instant;

/// The rest of the chain: the transforms after this one, and then the sink.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    walk: &'a Walk<'a>,
    position: usize,
}

impl<'a> Next<'a> {
    /// Sends a request on and waits for its response. It may be called any number of times, or never.
    ///
    /// An error from Cassandra is an `Ok` response: see [`Response::error`]. `Err` is a later transform's failure.
    #[inline]
    pub fn run(self, request: Request) -> impl Future<Output = Result<Response, Error>> + use<'a> {
        Running::new(self, Some(request))
    }

    /// The request's [targets](Request::targets), each with the Murmur3 token of the one partition that it names.
    ///
    /// A scan has no token, nor has a statement whose key is a list or an expression. Only CassandraSinkCluster knows
    /// the tables' keys: see [`Setup::require_tokens`](super::Setup::require_tokens). It waits only while the
    /// proxy is first reading the schema.
    pub async fn tokens<'r>(self, request: &'r Request) -> Vec<(Target<'r>, Option<i64>)> {
        if let Some(discovery) = self.walk.chain.sink.discovery(request.inner.session().identity.login()) {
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
                    *token = self.walk.chain.sink.token(part);
                }
            });
        }
        found
    }

    /// Keeps the rest of the chain beyond this call. The request then counts as having reached the sink.
    pub(crate) fn into_tail(self) -> ChainTail {
        self.walk.reached_sink.set(true);
        ChainTail { chain: self.walk.chain.clone(), position: self.position }
    }
}

/// Answers `call`, which the transform at `first` wants.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(super) fn see_through(chain: Rc<WorkerChain>, call: Call, first: usize) -> impl Future<Output = ()> {
    async move {
        let walk = Walk::new(&chain);
        let mut running = Running::new(Next { walk: &walk, position: first }, None);
        running.call_stage(first, Request { inner: call.request.clone() });
        let outcome = AssertUnwindSafe(&mut running).catch_unwind().await.unwrap_or_else(|_| {
            running.finish(true);
            Err(PANICKED.into())
        });
        drop(running);
        pass_on(walk.response(&call.request, outcome), call);
    }
}

/// One request's way along a chain.
pub(super) struct Walk<'a> {
    chain: &'a Rc<WorkerChain>,
    reached_sink: Cell<bool>,
}

impl<'a> Walk<'a> {
    pub fn new(chain: &'a Rc<WorkerChain>) -> Self {
        Self { chain, reached_sink: Cell::new(false) }
    }

    pub async fn answer(self, request: Request, position: usize) -> Response {
        let original = request.inner.clone();
        let outcome = AssertUnwindSafe(Next { walk: &self, position }.run(request)).catch_unwind().await;
        self.response(&original, outcome.unwrap_or_else(|_| Err(PANICKED.into())))
    }

    #[inline]
    fn response(&self, request: &CheckedRequest, outcome: Result<Response, Error>) -> Response {
        outcome.unwrap_or_else(|error| Response::new(failure::reply(request, self.reached_sink.get(), &error)))
    }
}

/// A request that is passed on when this is first polled. The fields are set in place, which for an enum they cannot be.
struct Running<'a> {
    next: Next<'a>,
    unsent: Option<Request>,
    in_stage: Option<StageFuture<'a>>,
    began: Option<(&'a Step, Instant)>,
    in_sink: Option<Rc<Awaiter>>,
}

impl Future for Running<'_> {
    type Output = Result<Response, Error>;

    /// This recurs for each transform, so its frame is kept small where it would not be optimized.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        if let Some(request) = self.unsent.take() {
            self.send(request);
        }
        if let Some(future) = &mut self.in_stage {
            let outcome = ready!(future.as_mut().poll(cx));
            self.finish(outcome.is_err());
            return Poll::Ready(outcome);
        }
        let chain = self.next.walk.chain;
        Awaiter::poll(&mut self.get_mut().in_sink, cx, chain).map(Ok)
    }
}

impl<'a> Running<'a> {
    #[inline]
    fn new(next: Next<'a>, unsent: Option<Request>) -> Self {
        Self { next, unsent, in_stage: None, began: None, in_sink: None }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send(&mut self, mut request: Request) {
        let Some((position, reads_rows)) = self.next.walk.chain.first_to_want(&request, self.next.position) else {
            return self.call_sink(request);
        };
        if reads_rows {
            request.inner.ask_for_metadata();
        }
        self.call_stage(position, request);
    }

    #[inline]
    fn call_stage(&mut self, position: usize, request: Request) {
        let step = &self.next.walk.chain.steps[position];
        self.began = Some((step, tasks::now()));
        step.stage.call(request, Next { position: position + 1, ..self.next }, &step.boxes, &mut self.in_stage);
    }

    #[inline(never)]
    fn call_sink(&mut self, mut request: Request) {
        let Walk { chain, reached_sink } = self.next.walk;
        // What a transform sends after the first request may depend on that one having run.
        if reached_sink.replace(true) {
            request.inner.outlive_client();
        }
        let call = Call::new(request.inner, self.in_sink.insert(Awaiter::new()).clone());
        if call.is_abandoned() { call.abandon() } else { chain.sink.submit(call, tasks::now()) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn finish(&mut self, has_failed: bool) {
        if let (Some(future), Some((step, began))) = (self.in_stage.take(), self.began) {
            step.boxes.keep(future);
            step.meter.record(SharedNow::since(began), has_failed);
        }
    }
}

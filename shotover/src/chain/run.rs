//! Makes a worker's chain, and lets a source take it for a sink.

use super::failure::{self, PANICKED};
use super::next::{Walk, see_through};
use super::steps::{Step, WorkerChain};
use super::tasks::{self, Tasks};
use super::{Boxes, Request, Response, StageFactory};
use crate::message::{Call, Login, LoginAttempt, Notice, Outage, Sink, SinkFactory, Undiscovered, WorkerSinks};
use crate::observe::TransformMeter;
use futures_util::future::{FutureExt, LocalBoxFuture, ready};
use shotover_cql::protocol::envelope::{Opcode, Version};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::handshake::Greeting;
use shotover_cql::protocol::presence::Introduction;
use shotover_cql::protocol::reply::Reply;
use std::cell::OnceCell;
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
        let step = |(kind, make): &(&str, StageFactory)| Step {
            stage: make(sinks),
            meter: TransformMeter::new(kind),
            boxes: Boxes::new(),
        };
        let steps = self.stages.iter().map(step).collect();
        let chain = WorkerChain { steps, sink, tasks: OnceCell::new(), _background: self.background.clone() };
        ChainTail { chain: Rc::new(chain), position: 0 }
    }

    pub fn into_sink(self) -> SinkFactory {
        if self.stages.is_empty() { self.sink } else { Arc::new(move |sinks| Rc::new(self.start(sinks))) }
    }
}

/// A chain, or what is left of it after some transform. Unlike a [`Next`](super::Next), it can outlive a call.
#[derive(Clone)]
pub(crate) struct ChainTail {
    pub(super) chain: Rc<WorkerChain>,
    pub(super) position: usize,
}

impl ChainTail {
    /// Runs `request` down the chain. A transform's failure becomes the error that a client would get.
    pub async fn answer(&self, request: Request) -> Response {
        Walk::new(&self.chain).answer(request, self.position).await
    }

    async fn greeter(&self) -> Result<Rc<dyn Sink>, Undiscovered> {
        for asking in self.chain.steps[self.position..].iter().filter_map(|step| step.stage.greeter()) {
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
        tasks.start(|| work.map(move |()| drop(running)), tasks::now());
    }
}

impl Sink for ChainTail {
    fn submit(&self, mut call: Call, now: Instant) {
        let chain = &self.chain;
        let first = catch_unwind(AssertUnwindSafe(|| {
            chain.first_to_want(&Request { inner: call.request.clone() }, self.position)
        }));
        match first {
            Ok(None) => chain.sink.submit(call, now),
            Ok(Some((first, reads_rows))) => {
                // Set the flag before the request is cloned, after which changing it would cost a copy.
                if reads_rows {
                    call.request.ask_for_metadata();
                }
                chain.tasks.get_or_init(Tasks::new).start(|| see_through(chain.clone(), call, first), now);
            }
            Err(_) => {
                let reply = failure::reply(&call.request, false, &PANICKED.into());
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

    fn review_login(&self, mut attempt: LoginAttempt) -> Option<Reply<'static>> {
        let mut refusal = None;
        for step in self.chain.steps[self.position..].iter().rev() {
            let heard = catch_unwind(AssertUnwindSafe(|| step.stage.on_login(&attempt)));
            if let Err(cause) = heard.unwrap_or_else(|_| Err(PANICKED.into())) {
                attempt.error_name = Some(ErrorCode::OVERLOADED.name());
                refusal = Some(Reply::error(ErrorCode::OVERLOADED, cause));
            }
        }
        refusal
    }

    fn notices(&self) -> broadcast::Receiver<Notice> {
        let steps = self.chain.steps[self.position..].iter();
        steps.rfold(self.chain.sink.notices(), |from_below, step| step.stage.notices(from_below))
    }

    fn introduction(&self) -> Option<Introduction> {
        self.chain.sink.introduction()
    }

    fn outage(&self) -> Option<Outage> {
        let steps = self.chain.steps[self.position..].iter();
        steps.rfold(self.chain.sink.outage(), |below, step| step.stage.outage(below))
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

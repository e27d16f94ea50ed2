//! Calls that do more than pass one request on, in front of a sink that answers when it is told to.

use super::{ChainFactory, ChainTail, NoSink, StageFactory};
use crate::message::{Call, Login, Notice, Sink, Undiscovered, WorkerSinks};
use crate::testing::Client;
use crate::{Error, Next, Request, Response, Setup, Transform};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesOrdered, TryStreamExt};
use shotover_cql::protocol::handshake::Greeting;
use shotover_cql::protocol::reply::Reply;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{broadcast, mpsc};
use tokio::task::LocalSet;
use tokio::time::{Instant, timeout};

/// Does what the request's text says.
struct Obedient;

impl Transform for Obedient {
    type Config = ();

    fn new((): (), _: &mut Setup) -> Result<Self, Error> {
        Ok(Self)
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        match request.text() {
            "fan out" => {
                let runs = ["a", "b", "c"].map(|text| async { next.run(request.new_query(text, [])?).await });
                let responses: Vec<_> = FuturesOrdered::from_iter(runs).try_collect().await?;
                Ok(Response::invalid(String::from_iter(responses.iter().map(message))))
            }
            "give up" => {
                let response = timeout(Duration::from_secs(1), next.run(request.new_query("late", [])?)).await;
                response.unwrap_or_else(|_| Ok(Response::invalid("gave up")))
            }
            "panic later" => next.run(request.new_query("panic", [])?).await,
            "panic" => panic!("a secret"),
            _ => next.run(request).await,
        }
    }
}

struct Held(mpsc::UnboundedSender<Call>);

impl Sink for Held {
    fn submit(&self, call: Call, _: Instant) {
        drop(self.0.send(call));
    }

    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, Undiscovered>> {
        unreachable!("no client connects")
    }

    fn check_login(&self, _: Login) -> LocalBoxFuture<'static, Reply<'static>> {
        unreachable!("no client connects")
    }

    fn notices(&self) -> broadcast::Receiver<Notice> {
        unreachable!("no client connects")
    }
}

struct Rig {
    chain: ChainTail,
    held: mpsc::UnboundedReceiver<Call>,
}

impl Rig {
    async fn run(test: impl AsyncFnOnce(Self)) {
        let stage: StageFactory = Arc::new(|_| Box::new(Arc::new(Obedient)));
        let factory =
            ChainFactory { stages: vec![("Obedient", stage); 2], sink: NoSink::factory(), background: Vec::new() };
        let (sender, held) = mpsc::unbounded_channel();
        let chain = factory.ending_in(Rc::new(Held(sender)), &mut WorkerSinks::default());
        let finished = LocalSet::new().run_until(timeout(Duration::from_secs(60), test(Self { chain, held }))).await;
        finished.expect("a call was never woken");
    }

    /// Gives the message of the error that comes back.
    fn send(&self, text: &str) -> impl Future<Output = String> + use<> {
        let (call, reply) = Call::awaited(Client::default().query(text).inner);
        self.chain.submit(call, Instant::now());
        async { message(&Response::new(reply.await)).into() }
    }

    async fn next_held(&mut self) -> Call {
        self.held.recv().await.expect("the chain holds the sender")
    }
}

fn message(response: &Response) -> &str {
    response.error().expect("every answer here is an error").1
}

/// Answers with the request's own text, borrowed as a node's bytes are.
fn echo(call: Call) {
    let reply = Response::invalid(Request { inner: call.request.clone() }.text()).into_reply();
    call.answer(Reply { body: (&*reply.body).into(), ..reply });
}

#[tokio::test(start_paused = true)]
async fn requests_that_one_call_runs_at_once_each_get_their_own_response() {
    Rig::run(async |mut rig| {
        let answer = rig.send("fan out");
        let calls = [rig.next_held().await, rig.next_held().await, rig.next_held().await];
        calls.into_iter().rev().for_each(echo);
        assert_eq!(answer.await, "abc");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn reused_memory_shows_a_call_nothing_of_an_earlier_one() {
    Rig::run(async |mut rig| {
        assert_eq!(rig.send("give up").await, "gave up");
        let mut late = Some(rig.next_held().await);
        for text in ["a longer text than the next", "short", &"large".repeat(200), "last"] {
            let answer = rig.send(text);
            late.take().into_iter().for_each(echo);
            echo(rig.next_held().await);
            assert_eq!(answer.await, text);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_one_request() {
    Rig::run(async |mut rig| {
        for text in ["panic", "panic later"] {
            assert_eq!(rig.send(text).await, "Internal shotover error: a transform panicked");
        }
        let answer = rig.send("next");
        echo(rig.next_held().await);
        assert_eq!(answer.await, "next");
    })
    .await;
}

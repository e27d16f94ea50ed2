//! The client whose small reads are timed.

use anyhow::{Context, Result};
use std::time::{Duration, Instant};
use test_helpers::rig::served;
use test_helpers::wait;
use test_helpers::wire::Connector;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Habit {
    Reads,
    Connects,
}

impl Habit {
    pub fn label(self) -> &'static str {
        match self {
            Self::Reads => "Reads",
            Self::Connects => "Connects and reads",
        }
    }
}

pub struct Neighbour(mpsc::UnboundedSender<oneshot::Sender<Result<Duration>>>);

impl Neighbour {
    /// Returns once it has been served.
    pub async fn start(habit: Habit, connector: Connector, thread: &Handle) -> Self {
        let (questions, mut asked) = mpsc::unbounded_channel::<oneshot::Sender<_>>();
        thread.spawn(async move {
            let mut client = loop {
                match connector.connect().await {
                    Ok(client) => break client,
                    Err(_) if asked.is_closed() => return,
                    Err(_) => sleep(PAUSE).await,
                }
            };
            let mut slowest = Ok(Duration::ZERO);
            while !asked.is_closed() {
                let began = Instant::now();
                let read = async {
                    if habit == Habit::Connects {
                        client = connector.connect().await?;
                    }
                    served(&mut client).await
                };
                let outcome = read.await;
                slowest = outcome.and(slowest).map(|slowest| began.elapsed().max(slowest));
                if let Ok(question) = asked.try_recv() {
                    drop(question.send(std::mem::replace(&mut slowest, Ok(Duration::ZERO))));
                }
                sleep(PAUSE).await;
            }
        });
        let neighbour = Self(questions);
        wait::until_ok("the neighbour to be served", async || neighbour.take_slowest().await).await;
        neighbour
    }

    /// The slowest read since the last call. It fails if any read did.
    pub async fn take_slowest(&self) -> Result<Duration> {
        let (question, answer) = oneshot::channel();
        self.0.send(question).ok().context("the neighbour has stopped")?;
        answer.await?.context("the neighbour was not served")
    }
}

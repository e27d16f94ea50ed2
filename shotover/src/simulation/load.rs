//! Applications that keep a proxy busy.

use anyhow::Result;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;
use test_helpers::scripted::READ;
use test_helpers::wire::{Connector, code};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};

#[derive(Clone, Copy)]
pub(super) enum Pace {
    InFlight(usize),
    /// This many each 10 ms, whether or not earlier ones are answered.
    Steady(usize),
}

/// One connection that reads random keys until it is dropped.
pub(super) struct Application {
    pace: Rc<RefCell<Pace>>,
    began: Instant,
    replies: Rc<RefCell<Vec<Answered>>>,
    _task: JoinSet<()>,
}

/// When a reply came, and how long it took. `None` if it was OVERLOADED.
type Answered = (Instant, Option<Duration>);

/// What became of the requests of some stretch of time. Latencies are in milliseconds.
#[derive(Debug)]
pub(super) struct Figures {
    pub per_second: f64,
    pub refused: usize,
    pub median: u128,
    pub p99: u128,
}

impl Application {
    pub async fn start(connector: Connector, name: &'static str, pace: Pace) -> Result<Self> {
        let mut client = connector.application(name).connect().await?;
        let read = client.prepare(READ).await?;
        let (pace, replies, mut task) = (Rc::new(RefCell::new(pace)), Rc::<RefCell<Vec<_>>>::default(), JoinSet::new());
        let (shared_pace, shared_replies) = (pace.clone(), replies.clone());
        task.spawn_local(async move {
            let (mut sent, mut ticks) = (BTreeMap::new(), interval(Duration::from_millis(10)));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let is_tick = tokio::select! {
                    biased;
                    _ = ticks.tick() => true,
                    reply = client.receive() => {
                        let reply = reply.unwrap();
                        let took = Instant::elapsed(&sent.remove(&reply.stream()).unwrap());
                        let took = (reply.error_code() != Some(code::OVERLOADED)).then(|| reply.rows().map(|_| took));
                        shared_replies.borrow_mut().push((Instant::now(), took.transpose().unwrap()));
                        false
                    }
                };
                let due = match *shared_pace.borrow() {
                    Pace::InFlight(count) => count.saturating_sub(sent.len()),
                    Pace::Steady(count) => count * usize::from(is_tick),
                };
                for _ in 0..due {
                    sent.insert(client.queue(read.execute().value(fastrand::i32(..))), Instant::now());
                }
                client.flush().await.unwrap();
            }
        });
        Ok(Self { pace, began: Instant::now(), replies, _task: task })
    }

    pub fn set(&self, pace: Pace) {
        self.pace.replace(pace);
    }

    /// `seconds` count from the application's start.
    pub fn during(&self, seconds: Range<u64>) -> Figures {
        let replies = self.replies.borrow();
        let replies = replies.iter().filter(|(at, _)| seconds.contains(&(*at - self.began).as_secs()));
        let mut latencies = Vec::from_iter(replies.clone().filter_map(|(_, took)| Some(took.as_ref()?.as_millis())));
        latencies.sort();
        let quantile = |percent| latencies.get(latencies.len() * percent / 100).copied().unwrap_or(u128::MAX);
        Figures {
            per_second: latencies.len() as f64 / (seconds.end - seconds.start) as f64,
            refused: replies.filter(|(_, took)| took.is_none()).count(),
            median: quantile(50),
            p99: quantile(99),
        }
    }
}

//! Runs a real [`Server`](crate::server::Server), scripted nodes and raw clients in one thread, on a paused clock.
//!
//! Time jumps to the next timer whenever no task can run, and every choice comes from one seed, so a minute of
//! timeouts takes milliseconds and any run can be replayed. `seam` is what makes the proxy's own code fit.
//! `scenarios` are stories with known endings. `random` makes stories up, and checks the invariants after each.

mod history;
mod load;
mod proxy;
mod random;
mod scenarios;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use history::History;
use std::panic::AssertUnwindSafe;
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::traffic::setting;
use tokio::runtime::{Builder, LocalOptions};

type Rig = test_helpers::rig::Rig<proxy::Simulator>;

/// On a paused clock a test that hangs would otherwise run for ever.
const MAX_SIMULATED_TIME: Duration = Duration::from_secs(3600);

struct Run {
    seed: u64,
    outcome: Result<()>,
    history: History,
    /// Of every byte on the network, with its time.
    digest: u64,
    simulated: Duration,
}

/// It gets a thread of its own, so that no buffer or counter of an earlier run can change it.
fn run(seed: u64, test: impl AsyncFnOnce() -> Result<()> + Send) -> Run {
    let simulation = async move || {
        fastrand::seed(seed);
        let network = Network::install();
        history::begin();
        let test = tokio::time::timeout(MAX_SIMULATED_TIME, AssertUnwindSafe(test()).catch_unwind()).await;
        let outcome = match test {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(anyhow!("the test panicked")),
            Err(_) => Err(anyhow!("the test hung")),
        };
        Run { seed, outcome, history: history::end(), digest: network.digest(), simulated: network.age() }
    };

    let runtime =
        || Builder::new_current_thread().enable_time().start_paused(true).build_local(LocalOptions::default());
    std::thread::scope(|scope| scope.spawn(|| runtime().unwrap().block_on(simulation())).join().unwrap())
}

impl Run {
    fn assert_passed(&self) {
        if let Err(failure) = &self.outcome {
            let failure = format!("{failure:#}");
            panic!("{}\nSEED={} failed: {failure}", self.history.story_of(&failure), self.seed);
        }
    }
}

/// Runs a scenario. `SEED=n` gives it other latencies and other cuts between reads and writes.
fn simulate(test: impl AsyncFnOnce() -> Result<()> + Send) {
    run(setting("SEED").unwrap_or(0), test).assert_passed();
}

//! The two clusters, as the walks of one command or of one proxy's repairs share them.

use super::pace::Pace;
use crate::cluster::{Backoff, Transient};
use crate::migrate::records::Control;
use crate::migrate::side::Side;
use crate::migrate::state::{Holder, State};
use anyhow::Result;
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Work is given up when it has failed for this long without a success.
const RETRY_FOR: Duration = Duration::from_secs(300);

pub(in crate::migrate) struct Pair {
    pub state: Rc<State>,
    pub leader: Side,
    pub holder: Holder,
    pub pace: Rc<Pace>,
    /// The most seconds by which any write is known to have reached a cluster late.
    pub longest_lag: Cell<u32>,
    /// The failure that is being waited out, if there is one.
    pub trouble: Cell<Option<String>>,
    /// When the migration began, in microseconds since 1970.
    pub(super) started: i64,
    /// Whether the new cluster leads, or has led.
    pub(super) has_switched: bool,
}

impl Pair {
    pub fn new(state: Rc<State>, control: &Control, leader: Side, pace: Pace) -> Rc<Self> {
        let (holder, (longest_lag, trouble)) = (Holder::new(state.clone(), leader), Default::default());
        let (started, has_switched) = (control.started, leader == Side::Tee || control.leader.is_some());
        Rc::new(Self { state, leader, holder, pace: pace.into(), longest_lag, trouble, started, has_switched })
    }

    pub fn note_lag(&self, seconds: u32) {
        self.longest_lag.update(|longest| longest.max(seconds));
    }

    /// Runs `work` until it succeeds, or fails in a way that will not pass.
    pub async fn retrying<T>(&self, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let (began, mut backoff) = (Instant::now(), Backoff::up_to(Duration::from_secs(5)));
        loop {
            match work().await {
                Err(error) if error.is::<Transient>() && began.elapsed() < RETRY_FOR => {
                    self.trouble.set(Some(format!("{error:#}")))
                }
                outcome => return outcome,
            }
            sleep(backoff.next_pause()).await;
        }
    }
}

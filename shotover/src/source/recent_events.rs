//! The last events, for clients that could not yet hear them.

use shotover_cql::protocol::event::Event;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// This outlasts a client's move in an upgrade, and a driver's first queries.
const KEPT_FOR: Duration = Duration::from_secs(10);
const MAX_KEPT: usize = 1024;

#[derive(Default)]
pub(super) struct RecentEvents(RefCell<VecDeque<(Instant, Arc<Event>)>>);

impl RecentEvents {
    pub fn push(&self, event: Arc<Event>) {
        let mut recent = self.0.borrow_mut();
        if recent.len() == MAX_KEPT {
            recent.pop_front();
        }
        recent.push_back((Instant::now(), event));
    }

    /// Visits each with when it came, the oldest first.
    pub fn each(&self, visit: impl Fn(Instant, &Event)) {
        self.0.borrow().iter().filter(|(at, _)| at.elapsed() < KEPT_FOR).for_each(|(at, event)| visit(*at, event));
    }
}

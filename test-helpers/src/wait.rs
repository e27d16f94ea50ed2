//! Polls a condition, and fails the test if it does not come true in time.

use std::fmt::Debug;
use std::time::Duration;
use tokio::time::Instant;

/// Long enough for a busy machine. A passing test never waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(120);

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// Waits until `check` is true. `what` completes "timed out waiting for ...".
pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let mut deadline = Deadline::after(TIMEOUT);
    while !check().await {
        assert!(deadline.pause().await, "timed out waiting for {what}");
    }
}

/// Waits until `attempt` succeeds. On a timeout its last error is shown.
pub async fn until_ok<T, E: Debug>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let mut deadline = Deadline::after(TIMEOUT);
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => assert!(deadline.pause().await, "timed out waiting for {what}: {error:?}"),
        }
    }
}

/// The pacing of a polling loop, for one that needs its own limit or its own failure.
pub struct Deadline {
    end: Instant,
    pause: Duration,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self { end: Instant::now() + limit, pause: FIRST_PAUSE }
    }

    /// Sleeps a little longer than last time. False once the deadline has passed.
    pub async fn pause(&mut self) -> bool {
        if Instant::now() >= self.end {
            return false;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = MAX_PAUSE.min(self.pause * 2);
        true
    }
}

//! One worker's connections to a node that have failed or are slow to open, although the node is up.
//!
//! The cause may concern one login or one keyspace, so only the pool that needs the connection goes round the node.

use super::lane::Lane;
use crate::cluster::backoff::Backoff;
use crate::cluster::link::LinkError;
use crate::message::{CheckedRequest, SessionIdentity};
use crate::seam::HashMap;
use std::cell::{Cell, RefCell};
use std::time::Duration;
use tokio::time::Instant;

/// A connection that fails again within this time of a retry waits longer for the next.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

/// Names one of a worker's connections to the node.
pub(super) type PoolLane = (SessionIdentity, Lane);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Login,
    Keyspace,
    Other,
}

impl From<&LinkError> for Cause {
    fn from(error: &LinkError) -> Self {
        match error {
            LinkError::KeyspaceRefused(_) => Self::Keyspace,
            error if error.refuses_login() => Self::Login,
            _ => Self::Other,
        }
    }
}

struct Setback {
    /// `None` until the connection has failed.
    cause: Option<Cause>,
    backoff: Backoff,
    retry_at: Instant,
    /// Whether the connection is being opened again, or is slow to open. Other requests do not wait to see how it goes.
    is_opening: bool,
}

#[derive(Default)]
pub(super) struct Setbacks {
    by_connection: RefCell<HashMap<PoolLane, Setback>>,
    /// When old setbacks are next cleared out. `None` if there are none.
    tidy_at: Cell<Option<Instant>>,
}

impl Setbacks {
    /// Whether `request` has no lane to the node for now.
    #[inline]
    pub fn block(&self, request: &CheckedRequest, now: Instant) -> bool {
        self.tidy_at.get().is_some() && self.is_blocked(&needed_by(request), now)
    }

    #[inline]
    pub fn block_heavy_lane(&self, identity: &SessionIdentity, now: Instant) -> bool {
        self.tidy_at.get().is_some() && self.is_blocked(&(identity.clone(), Lane::Heavy), now)
    }

    #[cold]
    fn is_blocked(&self, connection: &PoolLane, now: Instant) -> bool {
        let mut setbacks = self.by_connection.borrow_mut();
        if self.tidy_at.get().is_some_and(|at| at <= now) {
            setbacks.retain(|_, it| it.is_opening || now < it.retry_at + REMEMBERED_FOR);
            self.tidy_at.set((!setbacks.is_empty()).then_some(now + REMEMBERED_FOR));
        }
        setbacks.get(connection).is_some_and(|it| it.is_opening || now < it.retry_at)
    }

    /// Why the connection that `request` needs last failed.
    pub fn cause(&self, request: &CheckedRequest) -> Option<Cause> {
        self.by_connection.borrow().get(&needed_by(request))?.cause
    }

    pub fn forget_cause(&self, request: &CheckedRequest) {
        self.by_connection.borrow_mut().entry(needed_by(request)).and_modify(Setback::forget_cause);
    }

    /// Notes that a connection is to be opened, and returns when it may be, if the last one failed.
    pub fn begin_opening(&self, connection: &PoolLane) -> Option<Instant> {
        let mut setbacks = self.by_connection.borrow_mut();
        let setback = setbacks.get_mut(connection)?;
        setback.is_opening = true;
        Some(setback.retry_at)
    }

    pub fn note_slow_opening(&self, connection: PoolLane) {
        self.change(connection, |setback| setback.is_opening = true);
    }

    pub fn note_opened(&self, connection: &PoolLane) {
        if let Some(setback) = self.by_connection.borrow_mut().get_mut(connection) {
            setback.forget_cause();
            setback.is_opening = false;
        }
    }

    /// Returns whether the connection had lately failed before.
    pub fn note_failure(&self, connection: PoolLane, cause: Cause) -> bool {
        self.change(connection, |setback| {
            (setback.is_opening, setback.retry_at) = (false, Instant::now() + setback.backoff.next_pause());
            setback.cause.replace(cause).is_some()
        })
    }

    /// For a node that is down, which has a backoff of its own.
    pub fn forget(&self, connection: &PoolLane) {
        self.by_connection.borrow_mut().remove(connection);
    }

    fn change<T>(&self, connection: PoolLane, change: impl FnOnce(&mut Setback) -> T) -> T {
        let (now, backoff) = (Instant::now(), Backoff::up_to(Backoff::MAX_PAUSE));
        self.tidy_at.update(|at| at.or(Some(now + REMEMBERED_FOR)));
        let first = Setback { cause: None, backoff, retry_at: now, is_opening: false };
        change(self.by_connection.borrow_mut().entry(connection).or_insert(first))
    }
}

impl Setback {
    fn forget_cause(&mut self) {
        self.cause = self.cause.and(Some(Cause::Other));
    }
}

/// The connection that `request` cannot do without. A heavy one can use the light lane.
fn needed_by(request: &CheckedRequest) -> PoolLane {
    let lane = if request.is_use() { Lane::Use } else { Lane::Light };
    (lane.identity_of(request).into_owned(), lane)
}

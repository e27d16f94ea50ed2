//! What one worker holds against a node that is up: requests that it keeps failing, and connections that will not open.

use super::lane::Lane;
use crate::cluster::backoff::Backoff;
use crate::cluster::link::LinkError;
use crate::message::{CheckedRequest, SessionIdentity};
use crate::seam::HashMap;
use std::cell::{Cell, RefCell};
use std::time::Duration;
use tokio::time::Instant;

/// A node that fails this many requests in a row is avoided, until it answers one or `AVOIDED_FOR` has passed.
const MAX_STRIKES: u8 = 5;
const AVOIDED_FOR: Duration = Duration::from_secs(1);
/// A connection that fails again within this time after a pause gets a longer one.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

/// Names one of a worker's connections to the node.
pub(super) type PoolLane = (SessionIdentity, Lane);

/// Why a pool has no connection to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Setback {
    Login,
    Keyspace,
    Other,
}

impl From<&LinkError> for Setback {
    fn from(error: &LinkError) -> Self {
        match error {
            LinkError::KeyspaceRefused(_) => Self::Keyspace,
            error if error.refuses_login() => Self::Login,
            _ => Self::Other,
        }
    }
}

struct Pause {
    cause: Setback,
    backoff: Backoff,
    until: Instant,
    has_failed: bool,
    /// Whether a connection is being opened again, or is slow to open. Other requests do not wait to see how it goes.
    is_opening: bool,
}

#[derive(Default)]
pub(super) struct Standing {
    strikes: Cell<u8>,
    is_outrun: Cell<bool>,
    struck_at: Cell<Option<Instant>>,
    pauses: RefCell<HashMap<PoolLane, Pause>>,
    /// When old pauses are next cleared out. `None` if there are no pauses.
    tidy_at: Cell<Option<Instant>>,
}

impl Standing {
    #[inline]
    pub fn note_success(&self) {
        self.strikes.set(0);
        self.is_outrun.set(false);
    }

    /// Notes that another node was first to answer a request that this one had had for longer.
    pub fn note_outrun(&self) {
        self.is_outrun.set(true);
        self.strike(Instant::now());
    }

    /// Whether the node has been outrun since it last gave a result, which shows that not every node is slow.
    pub fn is_outrun(&self) -> bool {
        self.is_outrun.get()
    }

    pub fn strike(&self, now: Instant) {
        self.strikes.update(|strikes| strikes.saturating_add(1));
        self.struck_at.set(Some(now));
    }

    #[inline]
    pub fn keeps_failing(&self, now: Instant) -> bool {
        self.strikes.get() >= MAX_STRIKES && self.struck_at.get().is_some_and(|at| now < at + AVOIDED_FOR)
    }

    /// Whether the connection for `request` in `lane` has failed too lately to be used.
    #[inline]
    pub fn is_paused(&self, request: &CheckedRequest, lane: Lane, now: Instant) -> bool {
        self.tidy_at.get().is_some() && self.has_pause(&(lane.identity_of(request).into_owned(), lane), now)
    }

    /// Whether no connection can be had for `request`.
    #[inline]
    pub fn shuts_out(&self, request: &CheckedRequest, now: Instant) -> bool {
        self.tidy_at.get().is_some() && self.has_pause(&key(request), now)
    }

    #[cold]
    fn has_pause(&self, key: &PoolLane, now: Instant) -> bool {
        let mut pauses = self.pauses.borrow_mut();
        if self.tidy_at.get().is_some_and(|at| at <= now) {
            pauses.retain(|_, pause| pause.is_opening || now < pause.until + REMEMBERED_FOR);
            self.tidy_at.set((!pauses.is_empty()).then_some(now + REMEMBERED_FOR));
        }
        pauses.get(key).is_some_and(|pause| pause.is_opening || now < pause.until)
    }

    /// Why the last connection that `request` needed failed, unless one has opened since.
    pub fn setback(&self, request: &CheckedRequest) -> Option<Setback> {
        self.pauses.borrow().get(&key(request)).map(|pause| pause.cause)
    }

    pub fn forget_cause(&self, request: &CheckedRequest) {
        self.pauses.borrow_mut().entry(key(request)).and_modify(|pause| pause.cause = Setback::Other);
    }

    /// Notes that a connection is to be opened, and returns when it may be, if the last one failed.
    pub fn begin_opening(&self, key: &PoolLane) -> Option<Instant> {
        let mut pauses = self.pauses.borrow_mut();
        let pause = pauses.get_mut(key)?;
        pause.is_opening = true;
        Some(pause.until)
    }

    pub fn note_slow_opening(&self, key: PoolLane) {
        self.change_pause(key, |pause| pause.is_opening = true);
    }

    pub fn note_opened(&self, key: PoolLane) {
        self.pauses.borrow_mut().entry(key).and_modify(|it| (it.cause, it.is_opening) = (Setback::Other, false));
    }

    /// Starts a pause. Returns whether the connection had lately failed before.
    pub fn note_failure(&self, key: PoolLane, cause: Setback) -> bool {
        self.change_pause(key, |pause| {
            (pause.cause, pause.is_opening) = (cause, false);
            pause.until = Instant::now() + pause.backoff.next_pause();
            std::mem::replace(&mut pause.has_failed, true)
        })
    }

    /// For a node that is down, which has a backoff of its own.
    pub fn forget_pause(&self, key: &PoolLane) {
        self.pauses.borrow_mut().remove(key);
    }

    fn change_pause<T>(&self, key: PoolLane, change: impl FnOnce(&mut Pause) -> T) -> T {
        let (now, backoff) = (Instant::now(), Backoff::up_to(Backoff::MAX_PAUSE));
        self.tidy_at.update(|at| at.or(Some(now + REMEMBERED_FOR)));
        let first = Pause { cause: Setback::Other, backoff, until: now, has_failed: false, is_opening: false };
        change(self.pauses.borrow_mut().entry(key).or_insert(first))
    }
}

/// The connection that `request` cannot do without. A heavy one can use the light lane.
fn key(request: &CheckedRequest) -> PoolLane {
    let lane = if request.is_use() { Lane::Use } else { Lane::Light };
    (lane.identity_of(request).into_owned(), lane)
}

//! What is in flight on one connection, by stream id.
//!
//! Stream 0 is never used: 4.1 answers on it for requests that it sheds, whichever stream they came on.
//! An *orphan* is a stream whose request has timed out. The protocol cannot cancel a request, so the id
//! stays reserved until its reply comes or the connection closes.

use super::Attempt;
use slab::Slab;

/// One id is kept back, so that there is always room for a heartbeat.
const MOST_REQUESTS: usize = i16::MAX as usize - 1;

pub(super) enum Stream {
    /// `position` is how many bytes the connection's output held before it.
    Awaited {
        attempt: Attempt,
        position: u64,
    },
    Orphan,
    Heartbeat,
}

#[derive(Default)]
pub(super) struct Streams {
    slab: Slab<Stream>,
    orphans: usize,
    has_heartbeat: bool,
}

impl Streams {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.slab.len() >= MOST_REQUESTS
    }

    /// Whether the node owes nothing at all.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    /// How many requests somebody is waiting on.
    #[inline]
    pub fn awaited(&self) -> usize {
        self.slab.len() - self.orphans - usize::from(self.has_heartbeat)
    }

    pub fn orphans(&self) -> usize {
        self.orphans
    }

    #[inline]
    pub fn next_id(&self) -> i16 {
        self.slab.vacant_key() as i16 + 1
    }

    /// Takes `next_id`.
    #[inline]
    pub fn insert(&mut self, attempt: Attempt, position: u64) {
        self.slab.insert(Stream::Awaited { attempt, position });
    }

    /// `None` if one is already out.
    pub fn reserve_heartbeat(&mut self) -> Option<i16> {
        let id = self.next_id();
        (!std::mem::replace(&mut self.has_heartbeat, true)).then(|| self.slab.insert(Stream::Heartbeat)).map(|_| id)
    }

    /// `None` if the id is not in use.
    #[inline]
    pub fn remove(&mut self, id: i16) -> Option<Stream> {
        let stream = self.slab.try_remove(usize::try_from(id).ok()?.checked_sub(1)?)?;
        match stream {
            Stream::Awaited { .. } => {}
            Stream::Orphan => self.orphans -= 1,
            Stream::Heartbeat => self.has_heartbeat = false,
        }
        Some(stream)
    }

    /// Makes orphans of the streams whose attempts are overdue, and returns those attempts.
    pub fn orphan(&mut self, is_overdue: impl Fn(&Attempt) -> bool) -> Vec<Attempt> {
        let mut overdue = Vec::new();
        for (_, stream) in &mut self.slab {
            if matches!(stream, Stream::Awaited { attempt, .. } if is_overdue(attempt))
                && let Stream::Awaited { attempt, .. } = std::mem::replace(stream, Stream::Orphan)
            {
                overdue.push(attempt);
            }
        }
        self.orphans += overdue.len();
        overdue
    }

    /// The attempts with their positions, in the order in which they were sent.
    pub fn into_attempts(self) -> Vec<(u64, Attempt)> {
        let awaited = self.slab.into_iter().filter_map(|(_, stream)| match stream {
            Stream::Awaited { attempt, position } => Some((position, attempt)),
            Stream::Orphan | Stream::Heartbeat => None,
        });
        let mut attempts: Vec<_> = awaited.collect();
        attempts.sort_by_key(|(position, _)| *position);
        attempts
    }
}

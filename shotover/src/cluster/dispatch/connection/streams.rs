//! What is in flight on one connection, by stream id.
//!
//! Stream 0 is never used: 4.1 answers on it for requests that it sheds, whichever stream they came on.
//! An *orphan* is a stream whose request has timed out. The protocol cannot cancel a request, so the id
//! stays reserved until its reply comes or the connection closes.
//!
//! Ids are taken in turn, and not as they come free. A second reply to one request then finds its stream
//! empty, where it would otherwise be given to the next client.

use crate::cluster::dispatch::Attempt;
use tokio::time::Instant;

/// One id is kept back, so that there is always room for a heartbeat.
pub(in crate::cluster::dispatch) const MAX_REQUESTS: usize = i16::MAX as usize - 1;
const MAX_SLOTS: usize = 1 << 15;
const MAX_IDLE_SLOTS: usize = 1 << 10;

pub(super) enum Stream {
    /// A request whose reply is awaited. `position` is how many bytes the connection had queued or written before it.
    Awaited {
        attempt: Attempt,
        position: u64,
    },
    Orphan,
    Heartbeat,
}

#[derive(Default)]
struct Slot {
    id: i16,
    stream: Option<Stream>,
}

#[derive(Default)]
pub(super) struct Streams {
    /// The low bits of an id are its index. The length is a power of two.
    slots: Vec<Slot>,
    used: usize,
    last_id: i16,
    /// The last id that `visit_due` has passed.
    visited_id: i16,
    orphans: usize,
    has_heartbeat: bool,
}

impl Streams {
    /// An empty table for a connection whose handshake used the ids up to `last_id`.
    pub fn after(last_id: i16) -> Self {
        Self { last_id, visited_id: last_id, ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.used
    }

    /// Whether the node owes a reply that somebody is waiting on, or one to a heartbeat.
    #[inline]
    pub fn is_owed_a_reply(&self) -> bool {
        self.used > self.orphans
    }

    /// How many requests somebody is waiting on.
    #[inline]
    pub fn awaited(&self) -> usize {
        self.used - self.orphans - usize::from(self.has_heartbeat)
    }

    pub fn orphans(&self) -> usize {
        self.orphans
    }

    /// Picks a free id, to be passed to `insert`.
    #[inline]
    pub fn next_id(&mut self) -> i16 {
        if self.used * 2 >= self.slots.len() && self.slots.len() < MAX_SLOTS {
            self.grow();
        }
        loop {
            self.last_id = id_after(self.last_id);
            if self.slot(self.last_id).stream.is_none() {
                return self.last_id;
            }
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, id: i16, stream: Stream) {
        let slot = self.slot(id);
        slot.id = id;
        slot.stream.get_or_insert(stream);
        self.used += 1;
    }

    #[inline]
    fn slot(&mut self, id: i16) -> &mut Slot {
        let index = id as usize & (self.slots.len() - 1);
        &mut self.slots[index]
    }

    /// The place of the stream with this id, unless another id has it.
    #[inline]
    fn stream(&mut self, id: i16) -> Option<&mut Option<Stream>> {
        let slot = (self.used > 0).then(|| self.slot(id))?;
        (slot.id == id).then_some(&mut slot.stream)
    }

    /// Doubles the table. No two ids collide, since those that differ in their low bits still do with one bit more.
    #[cold]
    fn grow(&mut self) {
        let larger = std::iter::repeat_with(Slot::default).take((self.slots.len() * 2).max(4)).collect();
        for Slot { id, stream } in
            std::mem::replace(&mut self.slots, larger).into_iter().filter(|it| it.stream.is_some())
        {
            *self.slot(id) = Slot { id, stream };
        }
    }

    /// Frees the table that a burst has left behind, once it is empty.
    pub fn shrink(&mut self) {
        if self.used == 0 && self.slots.len() > MAX_IDLE_SLOTS {
            self.slots = Vec::new();
        }
    }

    /// Takes a stream id for a heartbeat. `None` if a heartbeat is already in flight.
    pub fn reserve_heartbeat(&mut self) -> Option<i16> {
        let id = (!std::mem::replace(&mut self.has_heartbeat, true)).then(|| self.next_id())?;
        self.insert(id, Stream::Heartbeat);
        Some(id)
    }

    /// Frees `id` and returns its stream. `None` if the id is not in use.
    #[inline]
    pub fn remove(&mut self, id: i16) -> Option<Stream> {
        let stream = self.stream(id)?.take()?;
        self.used -= 1;
        match stream {
            Stream::Awaited { .. } => {}
            Stream::Orphan => self.orphans -= 1,
            Stream::Heartbeat => self.has_heartbeat = false,
        }
        Some(stream)
    }

    /// The attempt that waits for the reply on `id`.
    pub fn attempt(&mut self, id: i16) -> Option<&Attempt> {
        match self.stream(id)? {
            Some(Stream::Awaited { attempt, .. }) => Some(attempt),
            _ => None,
        }
    }

    /// Visits each attempt that was sent by `cutoff`, and that no earlier call has visited. Ids are taken in turn, so
    /// this needs no search.
    pub fn visit_due(&mut self, cutoff: Instant, mut visit: impl FnMut(&mut Attempt)) {
        while self.visited_id != self.last_id && self.awaited() > 0 {
            let id = id_after(self.visited_id);
            match self.stream(id) {
                Some(Some(Stream::Awaited { attempt, .. })) if attempt.sent_at > cutoff => return,
                Some(Some(Stream::Awaited { attempt, .. })) => visit(attempt),
                _ => {}
            }
            self.visited_id = id;
        }
        self.visited_id = self.last_id;
    }

    pub fn attempts_mut(&mut self) -> impl Iterator<Item = &mut Attempt> {
        self.slots.iter_mut().filter_map(|slot| match slot.stream.as_mut()? {
            Stream::Awaited { attempt, .. } => Some(attempt),
            Stream::Orphan | Stream::Heartbeat => None,
        })
    }

    /// Makes orphans of the streams whose attempts are given up, and returns those attempts.
    pub fn orphan(&mut self, is_given_up: impl Fn(&Attempt) -> bool) -> Vec<Attempt> {
        let mut given_up = Vec::new();
        for stream in self.slots.iter_mut().filter_map(|slot| slot.stream.as_mut()) {
            if matches!(stream, Stream::Awaited { attempt, .. } if is_given_up(attempt))
                && let Stream::Awaited { attempt, .. } = std::mem::replace(stream, Stream::Orphan)
            {
                given_up.push(attempt);
            }
        }
        self.orphans += given_up.len();
        given_up
    }

    /// The attempts with their positions, in the order in which they were sent.
    pub fn into_attempts(self) -> Vec<(u64, Attempt)> {
        let awaited = self.slots.into_iter().filter_map(|slot| match slot.stream? {
            Stream::Awaited { attempt, position } => Some((position, attempt)),
            Stream::Orphan | Stream::Heartbeat => None,
        });
        let mut attempts: Vec<_> = awaited.collect();
        attempts.sort_by_key(|(position, _)| *position);
        attempts
    }
}

#[inline]
fn id_after(id: i16) -> i16 {
    id.checked_add(1).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(streams: &mut Streams) -> i16 {
        let id = streams.next_id();
        streams.insert(id, Stream::Orphan);
        streams.orphans += 1;
        id
    }

    #[test]
    fn ids_go_round_before_one_is_used_again() {
        let mut streams = Streams::after(5);
        let held = take(&mut streams);
        let mut ids = Vec::new();
        for _ in 0..20_000 {
            ids.push(take(&mut streams));
            assert!(streams.remove(ids[ids.len() - 1]).is_some() && streams.remove(ids[ids.len() - 1]).is_none());
        }
        assert!(held == 6 && ids[0] == 7 && ids.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn every_id_but_zero_can_be_in_use_at_once() {
        let mut streams = Streams::after(20_000);
        let mut ids = Vec::from_iter((0..MAX_REQUESTS).map(|_| take(&mut streams)));
        ids.extend(streams.reserve_heartbeat());
        ids.sort();
        assert!(ids.iter().copied().eq(1..=i16::MAX));
        assert!([0, -1].iter().all(|&id| streams.remove(id).is_none()));
        assert!(ids.iter().all(|&id| streams.remove(id).is_some()) && streams.len() == 0);
    }
}

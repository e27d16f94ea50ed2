//! Decides which of several identical reads is sent, and when.
//!
//! A read never joins one that was already sent: a write may have finished in between, through another proxy. Those
//! that arrive while one is in flight form a group instead, whose first member is sent for them all afterwards. So every
//! response is read from the cluster after each of its requests arrived.

use crate::ReadKey;
use crate::seam::{HashMap, HashSeed};
use parking_lot::{Mutex, MutexGuard};
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, SetOnce};

/// How long a group waits for the read before it, which may be stuck on a node that would answer the group's at once.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// Responses of this size are copied one at a time, so that a large group does not stall its workers.
const LARGE_RESPONSE: usize = 32 << 10;

/// The reads in flight on all workers, by a hash of their key. There are no more of them than requests.
pub(super) struct Flights<T> {
    keys: HashSeed,
    /// About one for each core, and a power of two. More would only spread the reads over more of the processor's cache.
    shards: Vec<Mutex<Shard<T>>>,
}

struct Shard<T> {
    flights: HashMap<u64, Flight<T>>,
    last_id: u64,
}

struct Flight<T> {
    /// The id of the read that was sent last.
    newest: u64,
    waiting: Option<Arc<Group<T>>>,
}

pub(super) struct Group<T> {
    key: ReadKey<'static>,
    may_send: Notify,
    /// `None` if the leader ended with nothing to share.
    answer: SetOnce<Option<T>>,
    copying: tokio::sync::Mutex<()>,
}

pub(super) enum Joined<'a, T> {
    Leader(Leader<'a, T>),
    Follower(Arc<Group<T>>),
    /// A different read with the same hash is waiting.
    Outsider,
}

/// The duty to send a read. Dropping it lets the next group go.
pub(super) struct Leader<'a, T> {
    flights: &'a Flights<T>,
    hash: u64,
    id: u64,
    group: Option<Arc<Group<T>>>,
    is_waiting: bool,
}

impl<T> Default for Flights<T> {
    fn default() -> Self {
        let shard = |_| Mutex::new(Shard { flights: HashMap::default(), last_id: 0 });
        let count = std::thread::available_parallelism().map_or(1, |cores| cores.get().next_power_of_two());
        Self { keys: HashSeed::default(), shards: (0..count).map(shard).collect() }
    }
}

impl<T> Flights<T> {
    pub fn join(&self, key: &ReadKey) -> Joined<'_, T> {
        let hash = self.keys.hash_one(key);
        let Shard { flights, last_id } = &mut *self.shard(hash);
        *last_id += 1;
        let group = match flights.entry(hash) {
            Entry::Vacant(place) => {
                place.insert(Flight { newest: *last_id, waiting: None });
                None
            }
            Entry::Occupied(flight) => match &mut flight.into_mut().waiting {
                Some(group) if group.key == *key => return Joined::Follower(group.clone()),
                Some(_) => return Joined::Outsider,
                none => Some(none.insert(Group::new(key.to_owned())).clone()),
            },
        };
        Joined::Leader(Leader { flights: self, hash, id: *last_id, is_waiting: group.is_some(), group })
    }

    fn shard(&self, hash: u64) -> MutexGuard<'_, Shard<T>> {
        self.shards[hash as usize & (self.shards.len() - 1)].lock()
    }
}

impl<T> Group<T> {
    fn new(key: ReadKey<'static>) -> Arc<Self> {
        Arc::new(Self { key, may_send: Notify::new(), answer: SetOnce::new(), copying: Default::default() })
    }

    pub async fn answer(&self) -> Option<&T> {
        self.answer.wait().await.as_ref()
    }

    pub async fn wait_to_copy(&self, bytes: usize) {
        if bytes >= LARGE_RESPONSE {
            let _turn = self.copying.lock().await;
            tokio::task::yield_now().await;
        }
    }
}

impl<T> Leader<'_, T> {
    /// Whether no identical read was in flight, so that this one neither waits nor has followers.
    pub fn is_lone(&self) -> bool {
        self.group.is_none()
    }

    /// Returns when the read may be sent, and says whether others wait for its response. None can join after that.
    pub async fn wait_to_send(&mut self) -> bool {
        let Some(group) = &self.group else { return false };
        let _late = tokio::time::timeout(MAX_WAIT, group.may_send.notified()).await;
        self.close_group();
        self.group.as_ref().is_some_and(|group| Arc::strong_count(group) > 1)
    }

    pub fn share(self, answer: T) {
        self.group.as_ref().map(|group| group.answer.set(Some(answer)).ok());
    }

    fn close_group(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.flights.shard(self.hash).flights.insert(self.hash, Flight { newest: self.id, waiting: None });
        }
    }
}

impl<T> Drop for Leader<'_, T> {
    fn drop(&mut self) {
        self.close_group();
        self.group.as_ref().map(|group| group.answer.set(None).ok());
        if let Entry::Occupied(flight) = self.flights.shard(self.hash).flights.entry(self.hash)
            && flight.get().newest == self.id
        {
            match &flight.get().waiting {
                Some(next) => next.may_send.notify_one(),
                None => drop(flight.remove()),
            }
        }
    }
}

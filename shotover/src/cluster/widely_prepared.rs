//! Remembers which statements have been prepared on every node. Each client of a fleet prepares the same ones, and
//! only the first need cost a request to each node.

use crate::prepared::Definition;
use crate::seam::{HashSeed, HashSet};
use parking_lot::Mutex;
use std::hash::BuildHasher;

/// All are forgotten at this many, which costs each statement one more round.
const MAX_REMEMBERED: usize = 100_000;

/// Only hashes are kept. After a collision, nodes merely prepare the statement when it is first executed on them.
#[derive(Default)]
pub(super) struct WidelyPrepared {
    seed: HashSeed,
    hashes: Mutex<HashSet<u64>>,
}

impl WidelyPrepared {
    /// Returns whether the statement is new.
    pub fn insert(&self, statement: &Definition) -> bool {
        let (hash, mut hashes) = (self.seed.hash_one((&statement.text, &statement.keyspace)), self.hashes.lock());
        if hashes.len() == MAX_REMEMBERED {
            hashes.clear();
        }
        hashes.insert(hash)
    }

    /// For a change of schema, which makes nodes forget statements, and can make one valid that was not.
    pub fn clear(&self) {
        *self.hashes.lock() = HashSet::default();
    }
}

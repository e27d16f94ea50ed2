//! Keeps the follower's writes in the leader's order, wherever the order can matter.
//!
//! Most writes have timestamps that decide between them, and run side by side. Each lane is like a fair read-write
//! lock, but a request takes its place in all its lanes at once, so two cannot wait for each other.

use crate::cluster::Partition;
use crate::seam::HashMap;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::Semaphore;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum LaneKey {
    Schema,
    Table(String),
    Partition(String, i64),
}

#[derive(Default)]
struct Lane {
    entered: u64,
    finished: u64,
    /// How many had entered, up to and with the last that goes alone.
    last_alone: u64,
    /// Each is closed, which lets its waiters go, once that many have finished.
    gates: BTreeMap<u64, Arc<Semaphore>>,
}

#[derive(Default)]
pub(in crate::migrate) struct Order(Arc<Mutex<HashMap<LaneKey, Lane>>>);

/// A request's place. Those behind it may go once it is dropped.
pub(in crate::migrate) struct Turn {
    lanes: Arc<Mutex<HashMap<LaneKey, Lane>>>,
    keys: Vec<LaneKey>,
    gates: Vec<Arc<Semaphore>>,
}

impl Order {
    pub fn enter(&self, partitions: &[Partition], changes_schema: bool) -> Turn {
        let mut goes_alone = BTreeMap::from([(LaneKey::Schema, changes_schema)]);
        for Partition { table, token, depends_on_order, .. } in partitions {
            *goes_alone.entry(LaneKey::Table(table.clone())).or_default() |= *depends_on_order && token.is_none();
            if let Some(token) = token {
                *goes_alone.entry(LaneKey::Partition(table.clone(), *token)).or_default() |= depends_on_order;
            }
        }
        let (mut lanes, mut gates) = (self.0.lock(), Vec::new());
        for (key, &is_alone) in &goes_alone {
            let lane = lanes.entry(key.clone()).or_default();
            let ahead = if is_alone { lane.entered } else { lane.last_alone };
            if ahead > lane.finished {
                gates.push(lane.gates.entry(ahead).or_insert_with(|| Semaphore::new(0).into()).clone());
            }
            lane.entered += 1;
            if is_alone {
                lane.last_alone = lane.entered;
            }
        }
        Turn { lanes: self.0.clone(), keys: goes_alone.into_keys().collect(), gates }
    }
}

impl Turn {
    pub async fn wait(&self) {
        for gate in &self.gates {
            let _closed = gate.acquire().await;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut lanes = self.lanes.lock();
        for key in &self.keys {
            let Some(lane) = lanes.get_mut(key) else { continue };
            lane.finished += 1;
            lane.gates.remove(&lane.finished).inspect(|gate| gate.close());
            if lane.finished == lane.entered {
                lanes.remove(key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_go<const N: usize>(turns: [&Turn; N]) -> [bool; N] {
        turns.map(|turn| turn.gates.iter().all(|gate| gate.is_closed()))
    }

    #[test]
    fn only_what_depends_on_order_waits_or_is_waited_for() {
        let order = Order::default();
        let write = |table: &str, token, depends_on_order| {
            order.enter(&[Partition { table: table.into(), token, depends_on_order, ..Partition::default() }], false)
        };
        let (plain, append) = (write("k.t", Some(1), false), write("k.t", Some(1), true));
        let (beside, behind) = (write("k.t", Some(2), true), write("k.t", Some(1), false));
        let (truncate, after) = (write("k.t", None, true), write("k.t", Some(3), false));
        let (elsewhere, schema) = (write("k.u", Some(1), false), order.enter(&[], true));
        assert_eq!(may_go([&plain, &beside, &elsewhere]), [true; 3]);
        assert_eq!(may_go([&append, &behind, &truncate, &after, &schema]), [false; 5]);
        drop(plain);
        assert_eq!(may_go([&append, &behind]), [true, false]);
        drop((append, behind, beside));
        assert_eq!(may_go([&truncate, &after]), [true, false]);
        drop((truncate, elsewhere));
        assert_eq!(may_go([&after, &schema]), [true, false]);
        drop((after, schema));
        assert!(order.0.lock().is_empty());
    }
}

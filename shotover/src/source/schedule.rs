//! When each dismissed client is closed.
//!
//! A driver's connections are spread over the workers, and its pool must not lose two at once. So the workers share
//! one schedule, in which each pool's connections are evenly spaced.

use crate::seam::HashMap;
use parking_lot::Mutex;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

/// A client's address, and what tells its driver from the others there.
type Pool = (IpAddr, u32);

/// Gives a source's workers the same schedule, for as long as any client has a turn in it.
#[derive(Clone, Default)]
pub(crate) struct SharedSchedule(Arc<Mutex<Weak<Schedule>>>);

impl SharedSchedule {
    pub(super) fn current(&self) -> Arc<Schedule> {
        let mut current = self.0.lock();
        let schedule = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&schedule);
        schedule
    }
}

#[derive(Default)]
pub(super) struct Schedule(Mutex<HashMap<Pool, Queue>>);

/// One pool's connections.
struct Queue {
    places: Vec<Place>,
    is_sorted: bool,
    /// Keeps pools from all having their turns at the same moments.
    offset: f64,
}

/// The least used connection goes first. The Java driver prefers its oldest, so if that went first, the traffic would
/// move to the next that is to close.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    traffic: u64,
    arrival: usize,
}

impl Schedule {
    pub fn add(self: &Arc<Self>, pool: Pool, traffic: u64) -> Turn {
        let mut pools = self.0.lock();
        let queue =
            pools.entry(pool).or_insert_with(|| Queue { places: Vec::new(), is_sorted: true, offset: fastrand::f64() });
        let place = Place { traffic, arrival: queue.places.len() };
        queue.places.push(place);
        queue.is_sorted = false;
        Turn { schedule: self.clone(), pool, place }
    }
}

pub(super) struct Turn {
    schedule: Arc<Schedule>,
    pool: Pool,
    place: Place,
}

impl Turn {
    /// How far through the schedule this turn comes, from 0 to 1. It is final once every worker has added its clients.
    pub fn position(&self) -> f64 {
        let mut pools = self.schedule.0.lock();
        let queue = pools.get_mut(&self.pool).expect("no pool is removed");
        if !std::mem::replace(&mut queue.is_sorted, true) {
            queue.places.sort_unstable();
        }
        let ahead = queue.places.partition_point(|place| *place < self.place);
        (ahead as f64 + queue.offset) / queue.places.len() as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pools_connections_are_evenly_spaced_with_the_least_used_first_whichever_worker_has_them() {
        let (shared, pool, other) = (SharedSchedule::default(), ([10, 0, 0, 1].into(), 1), ([10, 0, 0, 1].into(), 2));
        let [busy, _, idle, _, also_idle, used] =
            [(pool, 900), (other, 5), (pool, 0), (other, 7), (pool, 0), (pool, 6)]
                .map(|(pool, traffic)| shared.clone().current().add(pool, traffic));
        let positions = [idle, also_idle, used, busy].each_ref().map(Turn::position);
        assert!((0.0..0.25).contains(&positions[0]), "{positions:?}");
        assert!(positions.windows(2).all(|pair| (pair[1] - pair[0] - 0.25).abs() < 1e-9), "{positions:?}");
    }

    #[test]
    fn a_schedule_is_forgotten_with_its_last_turn() {
        let shared = SharedSchedule::default();
        drop(shared.current().add(([10, 0, 0, 1].into(), 0), 0));
        assert!(shared.current().0.lock().is_empty());
    }
}

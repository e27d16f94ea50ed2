//! A node that can do only so much at once.

use super::{Fault, Rule, ScriptedCluster};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

/// A node that serves requests in order, with some number of workers that each take a fixed time.
#[derive(Clone)]
pub struct Capacity(Arc<Mutex<(usize, Duration)>>);

impl Capacity {
    pub const UNLIMITED: usize = usize::MAX;

    pub fn of(cluster: &ScriptedCluster, node: usize, workers: usize, millis: u64) -> Self {
        let capacity = Self(Arc::new(Mutex::new((workers, Duration::from_millis(millis)))));
        let (shared, mut busy_until) = (capacity.0.clone(), BinaryHeap::new());
        let rule = Rule::choose(move |received| {
            received.touches_items().then(|| {
                let ((workers, service), now) = (*shared.lock().unwrap(), Instant::now());
                let mut start = now;
                while busy_until.len() >= workers || busy_until.peek().is_some_and(|&Reverse(end)| end <= now) {
                    start = start.max(busy_until.pop().expect("one is there").0);
                }
                busy_until.push(Reverse(start + service));
                Fault::Delay(start + service - now)
            })
        });
        cluster.inject(rule.on_node(node));
        capacity
    }

    pub fn set(&self, workers: usize, millis: u64) {
        *self.0.lock().unwrap() = (workers, Duration::from_millis(millis));
    }
}

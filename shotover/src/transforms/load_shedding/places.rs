//! Shares the places in flight out among applications.
//!
//! Each application has a queue. While any request waits, each place is charged at the time that its application
//! usually holds one, divided by its weight, and a free place goes to the one that has been charged least. This is start-time fair
//! queueing (Goyal, Vin and Cheng, 1996). An application that uses less than its share does not wait at all.

use super::controller::{Admission, Controller};
use super::latencies::SLACK;
use crate::seam::{HashMap, HashSeed};
use parking_lot::Mutex;
use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, Hash};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// How long a request waits for a place while the cluster is overloaded.
const MAX_WAIT: Duration = Duration::from_millis(500);

/// One for all workers. It holds no more applications or waiters than there are requests.
#[derive(Default)]
pub(super) struct Places {
    names: HashSeed,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    controller: Controller,
    /// Those with a request in flight or waiting, by a hash of their names.
    applications: HashMap<u64, Application>,
    /// The charge and the hash of each application that has waiters.
    turns: BTreeSet<(u128, u64)>,
    /// The charge of the application that was served last. One that begins to wait starts from there.
    clock: u128,
    total_weight: u64,
    in_flight: usize,
    waiting: usize,
}

struct Application {
    weight: u64,
    charge: u128,
    /// A moving average of how long it holds a place.
    usual_time: Duration,
    in_flight: usize,
    /// Oldest first. Dropping a sender refuses its request.
    waiters: VecDeque<(Instant, oneshot::Sender<Admission>)>,
}

/// A place, or a claim to one. Dropping it gives it up.
pub(super) struct Place<'a> {
    places: &'a Places,
    application: u64,
    admission: Option<Admission>,
    claim: Option<oneshot::Receiver<Admission>>,
    is_answered: bool,
}

impl Places {
    pub fn ask(&self, names: impl Hash, weight: u64) -> Place<'_> {
        let (application, now) = (self.names.hash_one(names), crate::now());
        let mut state = self.state.lock();
        let admission = state.enter(application, weight, now);
        let claim = admission.is_none().then(|| state.enqueue(application, now));
        Place { places: self, application, admission, claim, is_answered: false }
    }

    /// Refuses the requests that have waited too long. Returns the limit, the requests in flight and those that wait.
    pub fn tick(&self) -> [usize; 3] {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.advance(now);
        if state.controller.overloaded_since().is_some_and(|since| since + MAX_WAIT <= now) {
            state.refuse_overdue(now);
        }
        [state.controller.limit(), state.in_flight, state.waiting]
    }
}

impl Place<'_> {
    pub fn is_waiting(&self) -> bool {
        self.claim.is_some()
    }

    /// False if the request is refused.
    pub async fn wait(&mut self) -> bool {
        if let Some(claim) = &mut self.claim {
            self.admission = claim.await.ok();
            self.claim = None;
        }
        self.admission.is_some()
    }

    /// Gives the place up, and lets its time count as the cluster's latency.
    pub fn release_as_answered(mut self) {
        self.is_answered = true;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let unseen = self.claim.as_mut().and_then(|claim| {
            claim.close();
            claim.try_recv().ok()
        });
        if let Some(admission) = self.admission.or(unseen) {
            let now = crate::now();
            let mut state = self.places.state.lock();
            state.release(self.application, admission, self.is_answered, now);
            state.advance(now);
        }
    }
}

impl State {
    /// `None` if the request has to wait.
    fn enter(&mut self, id: u64, weight: u64, now: Instant) -> Option<Admission> {
        let new = || Application { weight: 0, charge: 0, usual_time: SLACK, in_flight: 0, waiters: VecDeque::new() };
        let application = self.applications.entry(id).or_insert_with(new);
        self.total_weight = self.total_weight + weight - std::mem::replace(&mut application.weight, weight);

        let limit = self.controller.limit();
        let is_within_share = application.in_flight as u64 * self.total_weight < limit as u64 * weight;
        // The last bound is for very many applications that each have one request.
        let may_overtake =
            is_within_share && application.waiters.is_empty() && self.in_flight < 2 * self.controller.usual_limit();
        (self.in_flight < limit || may_overtake).then(|| self.admit(id, now))
    }

    fn admit(&mut self, id: u64, now: Instant) -> Admission {
        let is_contended = self.waiting > 0;
        self.update(id, |it| {
            it.in_flight += 1;
            it.charge += if is_contended { it.usual_time.as_nanos() * 1000 / u128::from(it.weight) } else { 0 };
        });
        self.in_flight += 1;
        self.controller.admit(self.in_flight, now)
    }

    fn enqueue(&mut self, id: u64, now: Instant) -> oneshot::Receiver<Admission> {
        let ((sender, claim), clock) = (oneshot::channel(), self.clock);
        self.waiting += 1;
        self.update(id, |application| {
            application.charge = application.charge.max(clock);
            application.waiters.push_back((now, sender));
        });
        claim
    }

    fn release(&mut self, id: u64, admission: Admission, is_answered: bool, now: Instant) {
        self.in_flight -= 1;
        self.controller.release(admission, is_answered.then_some(id), now);
        self.update(id, |application| {
            application.in_flight -= 1;
            application.usual_time = (7 * application.usual_time + (now - admission.at)) / 8;
        });
    }

    /// Moves the controller on, and gives out the places that are free.
    fn advance(&mut self, now: Instant) {
        self.controller.advance(self.in_flight, self.waiting > 0, now);
        while self.in_flight < self.controller.limit()
            && let Some(&(charge, id)) = self.turns.first()
        {
            self.clock = self.clock.max(charge);
            let admission = self.admit(id, now);
            self.waiting -= 1;
            let waiter = self.update(id, |application| application.waiters.pop_front());
            if waiter.is_none_or(|(_, sender)| sender.send(admission).is_err()) {
                self.release(id, admission, false, now);
            }
        }
    }

    fn refuse_overdue(&mut self, now: Instant) {
        for (_, id) in self.turns.clone() {
            self.waiting -= self.update(id, |Application { waiters, .. }| {
                let overdue = waiters.partition_point(|(since, _)| *since + MAX_WAIT <= now);
                waiters.drain(..overdue).count()
            });
        }
    }

    /// Changes an application, keeps its turn in step, and forgets it if it has no request left.
    fn update<T>(&mut self, id: u64, change: impl FnOnce(&mut Application) -> T) -> T {
        let application = self.applications.get_mut(&id).expect("it is kept while it has a request");
        let turn = |it: &Application| (!it.waiters.is_empty()).then_some((it.charge, id));
        let (before, result) = (turn(application), change(application));
        let (after, in_flight, weight) = (turn(application), application.in_flight, application.weight);
        if before != after {
            before.map(|turn| self.turns.remove(&turn));
            self.turns.extend(after);
        }
        if after.is_none() && in_flight == 0 {
            self.applications.remove(&id);
            self.total_weight -= weight;
        }
        result
    }
}

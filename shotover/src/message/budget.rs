//! The server's one byte budget, and how it is shared out. It covers requests and replies, wherever they are held.
//!
//! A client may hold twice as much as is still free. So greedy clients, however many, are refused before the budget is
//! spent, and one that holds less than they do is served. Switches share out their packet buffers in this way
//! (Choudhury and Hahne, "Dynamic queue length thresholds", 1998). It needs no count of clients, and no search.
//!
//! Each worker reports to the shared total in steps. While little of the budget is used, it keeps what it has freed for
//! its next requests, until its next sweep. So under a steady load the total is only read.

use crate::throttle::warn_throttled;
use std::cell::Cell;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

const STEP: isize = 64 << 10;
/// Workers keep what they free while the total is under the limit divided by this.
const AMPLE: isize = 16;
/// A client may hold this much whatever the others do.
const GUARANTEED_BYTES: usize = 16 << 10;
/// The last 32nd of the budget is kept for clients that hold no more than this.
const MODEST_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Budget {
    limit: AtomicIsize,
    used: AtomicIsize,
    count_refusal: fn(),
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(|| ())
    }
}

impl Budget {
    /// A budget with no limit, until `set_limit` gives it one.
    pub fn new(count_refusal: fn()) -> Self {
        Self { limit: isize::MAX.into(), used: 0.into(), count_refusal }
    }

    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes.try_into().unwrap_or(isize::MAX), Relaxed);
    }

    /// The bytes in use, as far as the workers have reported them.
    #[inline]
    pub fn used(&self) -> isize {
        self.used.load(Relaxed)
    }
}

/// One worker's view of the budget.
#[derive(Debug, Default)]
struct Ledger {
    budget: Arc<Budget>,
    unreported: Cell<isize>,
}

/// What one client holds of the budget.
#[derive(Debug, Default)]
pub(crate) struct Account {
    ledger: Rc<Ledger>,
    held: Cell<isize>,
}

impl Account {
    /// A worker's first account.
    pub fn new(budget: Arc<Budget>) -> Rc<Self> {
        Rc::new(Self { ledger: Rc::new(Ledger { budget, unreported: Cell::new(0) }), held: Cell::new(0) })
    }

    /// An empty account on the same worker.
    pub fn another(&self) -> Rc<Self> {
        Rc::new(Self { ledger: self.ledger.clone(), held: Cell::new(0) })
    }

    #[inline]
    pub fn limit(&self) -> isize {
        self.ledger.budget.limit.load(Relaxed)
    }

    #[inline]
    fn free(&self) -> isize {
        self.limit().saturating_sub(self.ledger.budget.used() + self.ledger.unreported.get().min(0))
    }

    /// Whether the client may hold `bytes` more. With 0, whether it may keep what it holds.
    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.allows(self.held.get(), bytes, self.free())
    }

    /// Whether a client that held nothing could take `bytes`.
    pub fn could_hold(&self, bytes: usize) -> bool {
        self.allows(0, bytes, self.free())
    }

    #[inline]
    fn allows(&self, held: isize, bytes: usize, free: isize) -> bool {
        let total = held as usize + bytes;
        let reserve = || if total > MODEST_BYTES { self.limit() / 32 } else { 0 };
        total <= GUARANTEED_BYTES || held / 2 + bytes as isize + reserve() <= free
    }

    /// Whether three quarters of the budget are used. What is merely useful, or is stuck, must then make way.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.free() < self.limit() / 4
    }

    /// Whether three quarters of the budget would be left after `bytes` for work that can be done without.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.free() - bytes as isize >= self.limit() / 4 * 3
    }

    /// Whether closing the client would free more than any client is guaranteed.
    pub fn holds_much(&self) -> bool {
        self.held.get() as usize > GUARANTEED_BYTES
    }

    /// Counts and logs that there was no room for `what`, and returns the message for the client.
    #[cold]
    pub fn refuse(&self, what: impl Display) -> String {
        (self.ledger.budget.count_refusal)();
        let why =
            format!("The client's share of the proxy's max_buffered_bytes ({}) has no room for {what}", self.limit());
        warn_throttled!("{why}");
        why
    }

    /// Brings the shared total up to date.
    pub fn report(&self) {
        self.ledger.budget.used.fetch_add(self.ledger.unreported.take(), Relaxed);
    }

    /// Charges bytes that are in memory already.
    #[inline]
    pub fn charge(self: &Rc<Self>, bytes: usize) -> Charge {
        self.add(bytes as isize);
        Charge { account: self.clone(), bytes: Cell::new(bytes) }
    }

    /// Charges `bytes` if there is room. It looks only afterwards, so that two workers cannot take the same room.
    pub fn reserve(self: &Rc<Self>, bytes: usize) -> Option<Charge> {
        let (held, charge) = (self.held.get(), self.charge(bytes));
        self.report();
        self.allows(held, bytes, self.free().saturating_add_unsigned(bytes)).then_some(charge)
    }

    #[inline]
    fn add(&self, bytes: isize) {
        let unreported = &self.ledger.unreported;
        self.held.update(|held| held + bytes);
        unreported.update(|unreported| unreported + bytes);
        if unreported.get() >= STEP || unreported.get() <= -STEP && self.ledger.budget.used() >= self.limit() / AMPLE {
            self.report();
        }
    }
}

/// Bytes that count against the budget until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    account: Rc<Account>,
    bytes: Cell<usize>,
}

impl Charge {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    #[inline]
    pub fn set(&self, bytes: usize) {
        if bytes != self.bytes() {
            self.account.add(bytes as isize - self.bytes.replace(bytes) as isize);
        }
    }
}

impl Clone for Charge {
    /// Charges the same bytes again, for a copy of the data.
    fn clone(&self) -> Self {
        self.account.charge(self.bytes.get())
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.account.add(-(self.bytes.get() as isize));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::iter::repeat_with;

    const MIB: usize = 1 << 20;

    fn worker(limit: usize) -> Rc<Account> {
        let budget = Arc::new(Budget::default());
        budget.set_limit(limit);
        Account::new(budget)
    }

    #[test]
    fn one_client_gets_two_thirds_in_pieces_or_nearly_all_at_once() {
        let client = worker(96 * MIB);
        assert_eq!(repeat_with(|| client.reserve(MIB)).map_while(|it| it).collect::<Vec<_>>().len(), 62);
        assert!(client.reserve(93 * MIB).is_some() && client.reserve(94 * MIB).is_none());
    }

    #[test]
    fn greedy_clients_leave_room_for_a_modest_one() {
        let worker = worker(64 * MIB);
        let taken = Vec::from_iter((0..1000).filter_map(|_| worker.another().reserve(MIB)));
        assert_eq!(taken.len(), 62);
        assert!(worker.another().has_room(MODEST_BYTES) && !worker.another().has_room(MIB));
    }

    #[test]
    fn a_steady_load_leaves_the_shared_total_alone_unless_it_is_a_good_part_of_the_budget() {
        for (limit, kept) in [(256 * MIB, MIB), (8 * MIB, 0)] {
            let worker = worker(limit);
            let total = || worker.ledger.budget.used() as usize;
            for _ in 0..3 {
                let batch = worker.charge(MIB);
                assert_eq!(total(), MIB);
                drop(batch);
                assert_eq!((total(), worker.free() as usize), (kept, limit));
            }
            worker.report();
            assert_eq!(total(), 0);
        }
    }

    #[test]
    fn a_little_is_allowed_even_when_the_budget_is_spent() {
        let worker = worker(MIB);
        let _spent = worker.another().charge(2 * MIB);
        assert!(worker.has_room(GUARANTEED_BYTES) && !worker.has_room(GUARANTEED_BYTES + 1));
    }
}

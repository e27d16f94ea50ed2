//! The server's one byte budget. It covers requests in flight, partial requests and unsent replies.
//!
//! Each worker reports to the shared total in steps, so the hot path touches no contended memory and the
//! total is off by less than a step per worker.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

const STEP: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Budget {
    limit: AtomicIsize,
    used: AtomicIsize,
}

impl Default for Budget {
    /// A budget with no limit, until `set_limit` gives it one.
    fn default() -> Self {
        Self { limit: isize::MAX.into(), used: 0.into() }
    }
}

impl Budget {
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
pub(crate) struct Account {
    budget: Arc<Budget>,
    unreported: Cell<isize>,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Rc<Self> {
        Rc::new(Self { budget, unreported: Cell::new(0) })
    }

    #[inline]
    pub fn limit(&self) -> isize {
        self.budget.limit.load(Relaxed)
    }

    /// Whether new requests are to be refused.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.budget.used() > self.limit()
    }

    /// Whether three quarters of the budget are used. Clients that hold much are then refused or closed.
    #[inline]
    pub fn is_tight(&self) -> bool {
        self.budget.used() > self.limit() / 4 * 3
    }

    /// Brings the shared total up to date.
    pub fn report(&self) {
        self.budget.used.fetch_add(self.unreported.take(), Relaxed);
    }

    #[inline]
    pub fn charge(self: &Rc<Self>, bytes: usize) -> Charge {
        self.add(bytes as isize);
        Charge { account: self.clone(), bytes: Cell::new(bytes) }
    }

    #[inline]
    fn add(&self, bytes: isize) {
        self.unreported.update(|unreported| unreported + bytes);
        if self.unreported.get().unsigned_abs() >= STEP {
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
    pub fn set(&self, bytes: usize) {
        self.account.add(bytes as isize - self.bytes.replace(bytes) as isize);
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

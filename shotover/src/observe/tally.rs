//! Cells that one thread writes and any thread reads.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use thread_local::ThreadLocal;

/// A count that only one thread may write, so a load and a store will do. They cost a fraction of an atomic addition.
#[derive(Debug, Default)]
pub(super) struct Tally(AtomicU64);

impl Tally {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A `T` for each thread that asks for one. Each value outlives its thread.
#[derive(Debug, Default)]
pub(super) struct PerThread<T: Send + Sync>(ThreadLocal<Arc<OwnCacheLine<T>>>);

/// One thread's `T`, for a holder that stays on the thread and so need not look it up each time.
#[derive(Debug)]
pub(super) struct Own<T>(Arc<OwnCacheLine<T>>, PhantomData<*const ()>);

impl<T> Clone for Own<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> Deref for Own<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.0
    }
}

#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct OwnCacheLine<T>(pub T);

impl<T: Default + Send + Sync> PerThread<T> {
    pub const fn new() -> Self {
        Self(ThreadLocal::new())
    }

    #[inline]
    pub fn own(&self) -> &T {
        &self.0.get_or_default().0
    }

    pub fn keep_own(&self) -> Own<T> {
        Own(self.0.get_or_default().clone(), PhantomData)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &padded.0)
    }

    pub fn sum(&self, tally: impl Fn(&T) -> &Tally) -> u64 {
        self.iter().map(|cells| tally(cells).get()).sum()
    }
}

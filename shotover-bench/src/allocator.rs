//! The system allocator, with counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

/// Install it with `#[global_allocator]`.
pub struct Counting;

/// Keeps the calling thread out of [`allocations`].
pub fn exempt_this_thread() {
    IS_EXEMPT.set(true);
}

/// Allocations and reallocations so far.
pub fn allocations() -> usize {
    ALLOCATIONS.load(Relaxed)
}

/// Bytes allocated and not yet freed, by any thread.
pub fn live_bytes() -> usize {
    BYTES.load(Relaxed)
}

// SAFETY: both methods pass their arguments on to `System` unchanged, and counting neither allocates
// nor panics. The trait's own `realloc` and `alloc_zeroed` are built on these two.
#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(usize::from(!IS_EXEMPT.get()), Relaxed);
        BYTES.fetch_add(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(pointer, layout) }
    }
}

//! What the instruction gate, the allocation test and the micro-benchmarks share.

pub mod allocator;
pub mod traffic;

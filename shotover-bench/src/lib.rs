//! What the side-by-side benchmark, the instruction gate and the micro-benchmarks are made of.
//! `docs/performance.md` gives their methods.

pub mod allocator;
pub mod chart;
pub mod contender;
pub mod load;
pub mod lockstep;
pub mod machine;
pub mod meter;
pub mod report;
mod sender;
pub mod targets;
pub mod workload;

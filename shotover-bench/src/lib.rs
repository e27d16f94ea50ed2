//! The side-by-side load benchmark. `docs/performance.md` gives its method.

pub mod chart;
pub mod contender;
pub mod load;
pub mod machine;
pub mod meter;
pub mod report;
pub mod workload;

//! Entry points for this repository's fuzz targets and benchmarks.
//!
//! **Not public API.** This exists only with the `internals` feature, and changes without notice.

mod fixtures;
pub mod fuzz;
pub mod idempotence;
pub mod large_ring;
pub mod steps;

/// [`crate::run`] with these flags in place of the process's own. Call it once per process.
pub fn run_proxy(flags: &[&str]) -> std::process::ExitCode {
    crate::server::run_with(["shotover-proxy"].iter().chain(flags).map(Into::into))
}

//! The one way in which sockets, threads, the calendar and random seeds reach the proxy.
//!
//! This crate's own tests get simulated ones, chosen at compile time, so a release pays nothing. The rest of
//! determinism needs no seam: time is `tokio::time`, which a test can pause, and `fastrand` is seeded per thread.
//! `clippy.toml` bans the calls and types that would bypass this module.

#[cfg(not(test))]
mod real;
#[cfg(test)]
mod simulated;

#[cfg(not(test))]
pub(crate) use real::*;
#[cfg(test)]
pub(crate) use simulated::*;

#[expect(clippy::disallowed_types, reason = "its seed comes through the seam")]
pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, HashSeed>;
#[expect(clippy::disallowed_types, reason = "its seed comes through the seam")]
pub(crate) type HashSet<T> = std::collections::HashSet<T, HashSeed>;

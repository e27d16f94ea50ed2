//! Where a partition lives, which node gets a request, and the cluster as drivers are to see it. It is a part of
//! `shotover`, and has no stable API of its own.
//!
//! Nothing here opens a socket or needs a runtime, and the time is passed in.

pub mod routing;
pub mod system_tables;

//! A layer-7 proxy for Apache Cassandra.
//!
//! To add behaviour of your own, implement [`Transform`], [`register`] it, and [`run`] the proxy:
//!
//! ```no_run
//! use shotover::{Error, Next, Request, Response, Setup, Transform};
//!
//! #[derive(serde::Deserialize)]
//! struct ReadOnly {
//!     keyspace: String,
//! }
//!
//! impl Transform for ReadOnly {
//!     type Config = Self;
//!
//!     fn new(config: Self, _: &mut Setup) -> Result<Self, Error> {
//!         Ok(config)
//!     }
//!
//!     fn wants(&self, request: &Request) -> bool {
//!         request.may_write()
//!     }
//!
//!     async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
//!         if request.targets().any(|target| target.may_touch_keyspace(&self.keyspace)) {
//!             return Ok(Response::unauthorized("this keyspace is read-only"));
//!         }
//!         next.run(request).await
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     shotover::register::<ReadOnly>("ReadOnly");
//!     shotover::run()
//! }
//! ```
//!
//! `docs/writing-a-transform.md` is the walk-through, and `docs/architecture.md` follows one request
//! through the modules.

#![warn(missing_docs)]

// The layers, from the top. Each imports only from those below it.
mod server;

mod admin;

mod config;

pub mod testing;

mod migrate;
mod source;

mod transforms;

mod chain;

mod cluster;

mod observe;

mod message;

mod prepared;

mod net;

mod report;
mod seam;
mod supervisor;
mod throttle;
mod watched;
mod yaml;

#[cfg(test)]
mod simulation;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;

pub use chain::{
    Column, Consistency, DataType, Draft, DraftStatement, Error, Kind, Next, NodeEvent, PerClient, ReadKey, Request,
    Response, Rows, Setup, Statement, Target, Transform, Value, now,
};
pub use config::register;
pub use message::{LoginAttempt, TraceIds};
pub use observe::{Counter, Gauge, StatusTable};
pub use server::{run, run_as_version};
pub use shotover_cql::text::Fingerprint;

//! Transforms and their configuration, in the running proxy.
//!
//! `migration`, `conditions` and `leaks` share the two real clusters of `real`. The rest mostly use scripted nodes.

mod audit;
mod built_in;
mod conditions;
mod configuration;
mod grammar;
mod leaks;
mod migration;
mod placement;
mod real;
mod rig;
mod tee;

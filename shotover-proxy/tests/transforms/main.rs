//! Transforms and their configuration, in the running proxy.
//!
//! `migration` shares two real one-node clusters. The rest use scripted nodes.

mod built_in;
mod configuration;
mod migration;
mod rig;
mod tee;

//! Moving to another cluster: the Tee that mirrors requests to it, and the commands that copy, verify and switch.
//!
//! `tee` runs on the workers, and notes in a `mirror` what its follower may lack. Each proxy's `agent` repairs that, and
//! keeps in touch with the `commands` through a `state` that lives in the clusters. Both change data only through `rows`.

mod agent;
mod catalog;
mod clock;
mod commands;
mod mirror;
mod port;
mod records;
mod rows;
mod running;
mod side;
mod sides;
mod state;
mod status;
mod tee;

pub(crate) use catalog::Scope;
pub(crate) use commands::{Migration, TeeSinks};
pub(crate) use mirror::Mirror;
pub(crate) use port::SwitchPort;
pub(crate) use running::Mirrors;
pub(crate) use side::Side;
pub(crate) use sides::Sides;
pub(crate) use tee::{OnMismatch, TeeSettings};

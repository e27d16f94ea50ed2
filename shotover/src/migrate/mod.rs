//! Moving to another cluster: the Tee that mirrors requests to it, and the switch between the two.

mod backlog;
mod effect;
mod outcome;
mod pin;
mod route;
mod switch;
mod tee;

pub(crate) use backlog::UnfinishedWrites;
pub(crate) use switch::{Side, Switch};
pub(crate) use tee::{OnMismatch, TeeSettings};

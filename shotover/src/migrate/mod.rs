//! Moving to another cluster: the Tee that mirrors requests to it, and the switch between the two.

mod effect;
mod outcome;
mod pin;
mod queue;
mod route;
mod switch;
mod tee;

pub(crate) use queue::UnfinishedWrites;
pub(crate) use switch::{Side, Switch};
pub(crate) use tee::{OnMismatch, TeeSettings};

//! Where a partition lives and which node gets a request. No I/O, and the time is passed in.

mod choice;
mod load;
mod murmur3;
mod placement;
mod ranges;
mod replication;
mod ring;
#[cfg(test)]
mod tests;

pub(crate) use choice::{Candidate, Chooser, Reach, Wish};
pub(crate) use load::Load;
pub(crate) use replication::Replication;
pub(crate) use ring::{Member, Ring, Token};

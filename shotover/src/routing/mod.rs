//! Where a partition lives: tokens, the ring and replica placement. No I/O and no clock.

mod murmur3;
mod placement;
mod replication;
mod ring;
#[cfg(test)]
mod tests;

pub(crate) use replication::Replication;
pub(crate) use ring::{Member, Ring, Token};

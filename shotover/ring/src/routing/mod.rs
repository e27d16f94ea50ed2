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

pub use choice::{Chooser, EligibleNodes, NodeState, RoutePreference};
pub use load::Load;
pub use replication::Replication;
pub use ring::{Destination, NodeRow, PlacementId, Ring, Token};

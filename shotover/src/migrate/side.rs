//! The two sides of a Tee.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Side {
    /// What follows the Tee in its chain: the old cluster.
    #[serde(rename = "regular-chain")]
    Regular,
    /// The Tee's own chain: the new cluster.
    #[serde(rename = "tee-chain")]
    Tee,
}

impl Side {
    /// In the order of every pair that has one value for each side.
    pub const BOTH: [Self; 2] = [Self::Regular, Self::Tee];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    pub fn of<T>(self, pair: &[T; 2]) -> &T {
        &pair[self as usize]
    }

    /// What the `migrate` commands call the side's cluster.
    pub fn name(self) -> &'static str {
        ["old", "new"][self as usize]
    }
}

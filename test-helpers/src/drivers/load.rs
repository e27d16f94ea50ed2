//! A load at a fixed rate, and what became of each of its requests.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize};

/// Runs at LOCAL_QUORUM. A read that finds no row counts as failed.
#[derive(Clone, Debug, Serialize)]
pub struct Load {
    /// Prepared, and sent in turn. Each has one marker, for a key.
    pub statements: Vec<String>,
    /// Each request takes one at random.
    pub keys: Vec<String>,
    /// Requests a second.
    pub rate: u32,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Sample {
    /// An index into [`Load::statements`].
    pub statement: usize,
    #[serde(deserialize_with = "micros_since_1970")]
    pub due: SystemTime,
    /// From when the request was due until its result or its error.
    #[serde(deserialize_with = "micros")]
    pub latency: Duration,
    pub error: Option<String>,
}

fn micros<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    u64::deserialize(deserializer).map(Duration::from_micros)
}

fn micros_since_1970<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    Ok(SystemTime::UNIX_EPOCH + micros(deserializer)?)
}

//! Upgrade in place: a new process takes over the old one's ports, statements and clients.
//!
//! ```text
//! successor                       predecessor
//! SendListeningSockets       ->   the ports. It keeps accepting, so a failed start changes nothing
//! TakeOver { format }        ->   Offer: what it knows of each cluster, and Tee's switches
//! Commit, once it hears events    stops accepting, and brings each client to rest
//!                            <-   Batch of statements and clients
//! Receipt                    ->   lets go of those clients; and so on, until Done
//! ```
//!
//! Until a client is in a receipt it is the predecessor's, which serves on if the successor dies. Where
//! `TakeOver` is not understood, `GradualShutdown` follows. That and the first request are Shotover 0.7's.

mod channel;
mod predecessor;
mod successor;

pub(super) use channel::{Channel, UpgradeListener};
pub(super) use predecessor::answer;
pub(super) use successor::Predecessor;

use crate::cluster::ClusterMemory;
use crate::source::ClientSnapshot;
use serde::{Deserialize, Serialize};
use shotover_cql::protocol::result::Shape;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::time::Duration;

/// Raise it with any change to what follows `TakeOver`, [`ClientSnapshot`] included.
const FORMAT: u32 = 2;

/// The first message on each connection.
#[derive(Serialize, Deserialize)]
enum UpgradeRequest {
    SendListeningSockets,
    GradualShutdown {
        duration: Duration,
    },
    /// Every release must read this one, to answer that its format differs, so its name on the wire never changes.
    #[serde(rename = "TakeOver")]
    Upgrade {
        format: u32,
    },
}

#[derive(Serialize, Deserialize)]
enum UpgradeResponse {
    SendListeningSockets,
    GradualShutdown,
    Offer { clusters: Vec<ClusterMemory>, flipped_switches: Vec<(NonZeroU16, bool)> },
    Error(String),
}

/// `duration` is how long clients may take to move, or else to be closed.
#[derive(Serialize, Deserialize)]
struct Commit {
    duration: Duration,
}

#[derive(Serialize, Deserialize)]
enum UpgradeMessage {
    /// With one socket for each client. Its statements are those that no earlier batch had as they are now.
    Batch {
        statements: Vec<SavedStatement>,
        clients: Vec<(SocketAddr, ClientSnapshot)>,
    },
    Done,
}

#[derive(Serialize, Deserialize)]
struct SavedStatement {
    id: Vec<u8>,
    text: String,
    prepared_in: Option<String>,
    markers: Option<u64>,
    is_retyped: bool,
    shape: Shape,
    is_reshaped: bool,
}

/// Whether each client of the batch was taken. One whose source is gone, or now needs TLS, is not.
#[derive(Serialize, Deserialize)]
struct Receipt(Vec<bool>);

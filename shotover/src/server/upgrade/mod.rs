//! Upgrade in place: a new process inherits the old one's ports, statements and clients.
//!
//! ```text
//! successor                       predecessor
//! takes the lock file
//! SendListeningSockets       ->   the ports. It keeps accepting, so a failed start changes nothing
//! Upgrade { format }         ->   Offer: what it knows of each cluster, and Tee's switches
//! builds and warms up
//! Begin, and accepts         ->   stops accepting, and waits for each client's requests in flight
//!                            <-   Batch of statements and clients
//! Receipt                    ->   lets go of those clients; and so on, until it has none left
//!                            <-   Done
//! Receipt: the commit        ->   exits
//! ```
//!
//! The last receipt is the one commit point. Both sides agree on whether it was sent, because a process that gives up
//! on a message first makes the other's sends fail. A client, too, belongs to the sender until a receipt accepts it.
//!
//! After any failure before the commit, the predecessor accepts again, and the successor sends `Withdraw`. If that is
//! answered, it sends its clients back in the same way, and exits. If nobody listens, the predecessor is gone, and the
//! successor serves.
//!
//! If `Upgrade` is refused or not understood, the successor sends `GradualShutdown`. Shotover 0.7 knows only
//! `GradualShutdown` and `SendListeningSockets`.

mod channel;
mod launch;
mod lock;
mod moving;
mod predecessor;
mod successor;

pub(super) use channel::{Channel, UpgradeListener};
pub(super) use launch::{launch, tell_systemd};
pub(super) use lock::UpgradeLock;
pub(super) use predecessor::answer;
pub(super) use successor::{Predecessor, Verdict, report_lost_writes};

use crate::cluster::ClusterMemory;
use crate::source::ClientSnapshot;
use serde::{Deserialize, Serialize};
use shotover_cql::protocol::result::Shape;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::time::Duration;

/// The upgrade's format. Raise it with any change to the messages after `Upgrade`, [`ClientSnapshot`] included.
const FORMAT: u32 = 6;

/// The first message on each connection.
#[derive(Serialize, Deserialize)]
enum UpgradeRequest {
    SendListeningSockets,
    GradualShutdown {
        duration: Duration,
    },
    /// Every release must read this request to answer that its format differs, so its name on the wire never changes.
    #[serde(rename = "TakeOver")]
    Upgrade {
        format: u32,
    },
    Withdraw,
    /// From a process that has made way: how many writes each of its Tees, by label, had not finished in the end.
    LostWrites(Vec<(String, u64)>),
}

#[derive(Serialize, Deserialize)]
enum UpgradeResponse {
    SendListeningSockets,
    GradualShutdown,
    Offer { clusters: Vec<ClusterMemory>, flipped_switches: Vec<(NonZeroU16, bool)>, clients: usize },
    StillServing,
    Noted,
    Error(String),
}

/// Tells the predecessor to send its clients. `duration` is how long they may take to move, or else to be closed.
#[derive(Serialize, Deserialize)]
struct Begin {
    duration: Duration,
}

#[derive(Serialize, Deserialize)]
enum UpgradeMessage {
    /// Clients, each sent with its socket, and the statements that are new or changed since the last batch.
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

/// Whether each client of a batch was taken. A client whose source is gone, or now needs TLS, is refused.
#[derive(Serialize, Deserialize)]
struct Receipt(Vec<bool>);

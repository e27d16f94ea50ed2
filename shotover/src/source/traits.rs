//! What a client's STARTUP says about how best to let go of it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Traits {
    /// Whether the driver sends a request to another node when it is told IS_BOOTSTRAPPING, whatever the request.
    /// With default policies gocql and Node fail it, and C++ drops the connection with all that is in flight.
    pub follows_redirects: bool,
    /// Tells the pools of one host apart, as far as can be. Behind a load balancer, all clients are of one host.
    pub pool: u32,
}

impl Traits {
    pub fn of(driver_name: &str, client_id: &str) -> Self {
        let name = driver_name.to_ascii_lowercase();
        Self {
            follows_redirects: ["java", "python", "rust", "cdrs"].iter().any(|family| name.contains(family)),
            pool: crc32fast::hash((name + client_id).as_bytes()),
        }
    }
}

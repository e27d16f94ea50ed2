//! What a node's log says about its state. Unlike a query, this needs no login and no quorum.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

pub(super) struct NodeLog(String);

impl NodeLog {
    pub fn read(path: &Path) -> Self {
        Self(String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned())
    }

    pub fn serves_cql(&self) -> bool {
        self.0.contains("Startup complete")
    }

    /// Whether gossip's latest verdict on `peer` is that it is alive.
    pub fn sees_up(&self, peer: IpAddr) -> bool {
        // 3.11 leaves out the port.
        let verdicts = [":7000", ""].map(|port| format!("InetAddress /{peer}{port} is now "));
        verdicts.iter().find_map(|verdict| self.0.rsplit_once(verdict)).is_some_and(|(_, rest)| rest.starts_with("UP"))
    }
}

//! Who is connected. The connections of one application on one host count as one client.

use super::shortened;
use super::tally::{PerThread, Tally};
use crate::seam::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::wire::Reader;
use std::net::IpAddr;
use std::sync::Arc;

const MAX_NAME_BYTES: usize = 96;
/// Once a thread has this many groups, those with no connection left may be dropped before they are collected.
const MAX_UNREAD: usize = 1024;

/// What a client says of itself in STARTUP. Nothing vouches for it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct DriverInfo {
    pub driver: Option<Box<str>>,
    pub driver_version: Option<Box<str>>,
    pub application: Option<Box<str>>,
}

impl DriverInfo {
    pub fn from_startup(body: &[u8]) -> Self {
        let (mut reader, mut found) = (Reader::new(body), Self::default());
        for _ in 0..reader.short().unwrap_or(0) {
            let (Ok(key), Ok(value)) = (reader.string(), reader.string()) else { break };
            let field = match key {
                "DRIVER_NAME" => &mut found.driver,
                "DRIVER_VERSION" => &mut found.driver_version,
                "APPLICATION_NAME" => &mut found.application,
                _ => continue,
            };
            *field = Some(shortened(value, MAX_NAME_BYTES).into());
        }
        found
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct ClientLabel {
    pub address: IpAddr,
    pub source: Box<str>,
    pub role: Option<Box<str>>,
    pub protocol_version: u8,
    #[serde(flatten)]
    pub introduction: DriverInfo,
}

impl ClientLabel {
    pub(super) fn new(
        source: &str,
        address: IpAddr,
        role: Option<&str>,
        version: Version,
        introduction: DriverInfo,
    ) -> Arc<Self> {
        let role = role.map(|role| shortened(role, MAX_NAME_BYTES).into());
        Arc::new(Self { source: source.into(), address, role, protocol_version: version as u8, introduction })
    }
}

/// The counts of one client's connections on one thread. Each of those connections holds the group.
pub(super) struct Group {
    pub who: Arc<ClientLabel>,
    pub requests: Tally,
    pub errors: Tally,
}

struct Listed {
    group: Arc<Group>,
    /// Requests and errors, as of the last `collect`.
    collected: [u64; 2],
}

impl Listed {
    fn connections(&self) -> usize {
        Arc::strong_count(&self.group) - 1
    }
}

#[derive(Default)]
pub(crate) struct ClientGroups(PerThread<Mutex<HashMap<Arc<ClientLabel>, Listed>>>);

pub(crate) struct Activity {
    pub connections: usize,
    pub requests: u64,
    pub errors: u64,
}

impl ClientGroups {
    #[cold]
    pub(super) fn join(&self, who: Arc<ClientLabel>) -> Arc<Group> {
        let mut groups = self.0.own().lock();
        if groups.len() >= MAX_UNREAD.max(groups.capacity()) {
            groups.retain(|_, listed| listed.connections() > 0);
        }
        let group = || Arc::new(Group { who: who.clone(), requests: Tally::default(), errors: Tally::default() });
        groups.entry(who.clone()).or_insert_with(|| Listed { group: group(), collected: [0; 2] }).group.clone()
    }

    /// Passes `take` what each client has done since the last call, once for each thread that serves it.
    pub fn collect(&self, mut take: impl FnMut(&Arc<ClientLabel>, Activity)) {
        for groups in self.0.iter() {
            groups.lock().retain(|who, listed| {
                let connections = listed.connections();
                let totals = [listed.group.requests.get(), listed.group.errors.get()];
                let before = std::mem::replace(&mut listed.collected, totals);
                take(who, Activity { connections, requests: totals[0] - before[0], errors: totals[1] - before[1] });
                connections > 0
            });
        }
    }
}

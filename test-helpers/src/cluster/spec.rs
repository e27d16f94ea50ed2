//! The description of a cluster.

use super::Cluster;
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V3_11,
    V4_0,
    V4_1,
    V5_0,
    V6_0,
}

impl Version {
    pub fn release(self) -> &'static str {
        match self {
            Self::V3_11 => "3.11.19",
            Self::V4_0 => "4.0.19",
            Self::V4_1 => "4.1.10",
            Self::V5_0 => "5.0.9",
            Self::V6_0 => "6.0-alpha2",
        }
    }

    /// The newest JDK that the release supports.
    pub(super) fn jdk(self) -> u32 {
        match self {
            Self::V3_11 => 8,
            Self::V4_0 | Self::V4_1 => 11,
            Self::V5_0 | Self::V6_0 => 17,
        }
    }

    /// The agent with which Cassandra measures its objects.
    pub(super) fn agent_jar(self) -> &'static str {
        match self {
            Self::V3_11 => "jamm-0.3.0.jar",
            Self::V4_0 | Self::V4_1 => "jamm-0.3.2.jar",
            Self::V5_0 | Self::V6_0 => "jamm-0.4.0.jar",
        }
    }
}

/// What nodes demand on their CQL port. Needs 4.1 or later, which can read PEM files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tls {
    Server,
    /// Clients must present a certificate from [`Cluster::authority`].
    Mutual,
    /// They may present one, from 6.0 on.
    OptionallyMutual,
}

#[derive(Clone, Debug)]
pub struct ClusterSpec {
    /// The data center and rack of each node.
    pub(super) places: Vec<(String, String)>,
    pub(super) version: Version,
    pub(super) login: bool,
    pub(super) tls: Option<Tls>,
    pub(super) tls_is_optional: bool,
    pub(super) relays: bool,
    pub(super) settings: Map<String, Value>,
    pub(super) properties: Vec<String>,
}

impl ClusterSpec {
    /// Cassandra 5.0 in the data center `dc1`, with a node for each entry. Repeat a rack to fill it.
    pub fn racks(racks: &[&str]) -> Self {
        let empty = Self {
            places: Vec::new(),
            version: Version::V5_0,
            login: false,
            tls: None,
            tls_is_optional: false,
            relays: false,
            settings: Map::new(),
            properties: Vec::new(),
        };
        empty.data_center("dc1", racks)
    }

    pub fn data_center(mut self, name: &str, racks: &[&str]) -> Self {
        self.places.extend(racks.iter().map(|&rack| (name.to_owned(), rack.to_owned())));
        self
    }

    pub fn version(mut self, version: Version) -> Self {
        self.version = version;
        self
    }

    /// Turns on passwords and grants. [`SUPERUSER`](super::SUPERUSER) is the first role.
    pub fn login(mut self) -> Self {
        self.login = true;
        self
    }

    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// As [`tls`](Self::tls), but nodes take plain connections too.
    pub fn optional_tls(mut self, tls: Tls) -> Self {
        self.tls_is_optional = true;
        self.tls(tls)
    }

    /// Puts a [`Relay`](crate::relay::Relay) in front of each node, at the address it advertises.
    pub fn relays(mut self) -> Self {
        self.relays = true;
        self
    }

    /// Sets a key of `cassandra.yaml`, by the name that this version has for it.
    pub fn setting(mut self, key: &str, value: Value) -> Self {
        self.settings.insert(key.to_owned(), value);
        self
    }

    /// Sets a Java system property.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties.push(format!("{name}={value}"));
        self
    }

    /// Starts all nodes, and waits until each serves CQL and sees the others as up.
    pub async fn start(self) -> Cluster {
        Cluster::start(self).await
    }
}

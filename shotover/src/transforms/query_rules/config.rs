//! The keys of QueryRules in the topology file.

use crate::Kind;
use serde::Deserialize;
use shotover_cql::text::{Fingerprint, timestamp};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    #[serde(default)]
    pub(super) rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub name: String,
    #[serde(rename = "match")]
    pub conditions: Conditions,
    pub action: Action,
    pub expires: Option<Expiry>,
}

/// All that are given must hold.
#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Conditions {
    pub fingerprint: Option<Fingerprint>,
    pub kind: Option<Kind>,
    pub keyspace: Option<String>,
    pub table: Option<String>,
    pub role: Option<String>,
    pub client_network: Option<Network>,
    pub allow_filtering: bool,
    pub no_partition_key: bool,
}

impl Conditions {
    /// Finds the mistakes that would stop everything, or nothing.
    pub fn check(&self) -> Result<(), &'static str> {
        if *self == Self::default() {
            Err("has no condition under `match`, and would catch every request")
        } else if (self.allow_filtering || self.no_partition_key) && self.kind.is_some_and(|it| it != Kind::Select) {
            Err("can match nothing: allow_filtering and no_partition_key are about reads")
        } else if self.table.as_ref().is_some_and(|table| table.contains('.')) {
            Err("has a dot in `table`; give the keyspace under `keyspace`")
        } else {
            Ok(())
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) enum Action {
    Count,
    Deny { message: Option<String> },
    Limit { requests_per_second: NonZeroU32 },
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Network {
    address: IpAddr,
    prefix: u32,
}

impl Network {
    pub fn contains(self, client: IpAddr) -> bool {
        match (self.address, client.to_canonical()) {
            (IpAddr::V4(own), IpAddr::V4(client)) => (own.to_bits() ^ client.to_bits()).leading_zeros() >= self.prefix,
            (IpAddr::V6(own), IpAddr::V6(client)) => (own.to_bits() ^ client.to_bits()).leading_zeros() >= self.prefix,
            _ => false,
        }
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = || {
            let (address, prefix) =
                text.split_once('/').map_or((&*text, None), |(address, bits)| (address, Some(bits)));
            let address: IpAddr = address.parse().ok()?;
            let longest = if address.is_ipv4() { 32 } else { 128 };
            let prefix = prefix.map_or(Some(longest), |bits| bits.parse().ok().filter(|&bits| bits <= longest))?;
            Some(Self { address, prefix })
        };
        read().ok_or_else(|| format!("{text:?} is not an IP address or a network like \"10.2.0.0/16\""))
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Expiry(pub SystemTime);

impl TryFrom<String> for Expiry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let millis = timestamp(&text).filter(|_| text.contains(':')).and_then(|millis| millis.try_into().ok());
        let time = millis.map(|millis| Self(UNIX_EPOCH + Duration::from_millis(millis)));
        time.ok_or_else(|| format!("{text:?} is not a time with a zone, like \"2031-05-17T18:00:00Z\""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_holds_the_addresses_with_its_prefix() {
        for (network, client, expected) in [
            ("10.2.0.0/16", "10.2.255.1", true),
            ("10.2.0.0/16", "10.3.0.0", false),
            ("10.2.0.0/16", "::ffff:10.2.0.9", true),
            ("10.2.0.9", "10.2.0.8", false),
            ("0.0.0.0/0", "200.1.1.1", true),
            ("fd00::/8", "fdab::1", true),
            ("fd00::/8", "10.2.0.9", false),
        ] {
            let network = Network::try_from(network.to_owned()).unwrap();
            assert_eq!(network.contains(client.parse().unwrap()), expected, "{network:?} {client}");
        }
        assert!(Network::try_from("10.0.0.0/33".to_owned()).is_err());
    }

    #[test]
    fn an_expiry_needs_a_zone() {
        let read = |text: &str| Expiry::try_from(text.to_owned());
        assert_eq!(read("1970-01-02T00:00:00Z"), Ok(Expiry(UNIX_EPOCH + Duration::from_secs(86_400))));
        assert_eq!(read("2031-05-17T18:00:00+02:00"), read("2031-05-17T16:00:00Z"));
        assert!(["2031-05-17T18:00:00", "3600", "tomorrow"].iter().all(|text| read(text).is_err()));
    }
}

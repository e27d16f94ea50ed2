//! The keys of QueryRules in the topology file.

use crate::Fingerprint;
use crate::Kind;
use crate::net::Network;
use serde::Deserialize;
use shotover_cql::text::timestamp;
use std::num::NonZeroU32;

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

/// A rule's `match`. Every condition that is given must hold.
#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Conditions {
    pub fingerprint: Option<Fingerprint>,
    pub kind: Option<Kind>,
    pub keyspace: Option<String>,
    pub table: Option<String>,
    pub token: Option<i64>,
    pub role: Option<String>,
    pub client_network: Option<Network>,
    pub allow_filtering: bool,
    pub no_partition_key: bool,
}

/// A mistake that would make a rule stop everything, or nothing.
#[derive(Debug, thiserror::Error)]
pub(super) enum UnusableConditions {
    #[error("has no condition under `match`, and would catch every request")]
    Empty,
    #[error("can match nothing: allow_filtering and no_partition_key are about reads")]
    NotAboutReads,
    #[error("has a dot in `table`; give the keyspace under `keyspace`")]
    DotInTable,
}

impl Conditions {
    pub fn check(&self) -> Result<(), UnusableConditions> {
        if *self == Self::default() {
            Err(UnusableConditions::Empty)
        } else if (self.allow_filtering || self.no_partition_key) && self.kind.is_some_and(|it| it != Kind::Select) {
            Err(UnusableConditions::NotAboutReads)
        } else if self.table.as_ref().is_some_and(|table| table.contains('.')) {
            Err(UnusableConditions::DotInTable)
        } else {
            Ok(())
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a time with a zone, like \"2031-05-17T18:00:00Z\"")]
pub(super) struct BadTime(String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) enum Action {
    Count,
    Deny { message: Option<String> },
    Limit(LimitKeys),
}

#[derive(Deserialize)]
pub(super) struct LimitKeys {
    pub requests_per_second: Option<NonZeroU32>,
    pub in_flight: Option<NonZeroU32>,
    pub per: Option<Per>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Per {
    Partition,
    Client,
    Role,
}

/// A time written as a CQL timestamp, held as milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Expiry(i64);

impl Expiry {
    pub fn has_passed(&self) -> bool {
        crate::seam::system_time().as_millisecond() >= self.0
    }
}

impl TryFrom<String> for Expiry {
    type Error = BadTime;

    fn try_from(text: String) -> Result<Self, BadTime> {
        timestamp(&text).filter(|_| text.contains(':')).map(Self).ok_or(BadTime(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_needs_a_zone() {
        let read = |text: &str| Expiry::try_from(text.to_owned());
        assert_eq!(read("1970-01-02T00:00:00Z"), Ok(Expiry(86_400_000)));
        assert_eq!(read("9999-12-31T23:59:59Z"), Ok(Expiry(253_402_300_799_000)));
        assert_eq!(read("2031-05-17+02:00"), read("2031-05-16 22:00Z"));
        assert_eq!(read("2031-05-17T18:00:00+02:00"), read("2031-05-17T16:00:00Z"));
        assert!(["2031-05-17T18:00:00", "3600", "tomorrow"].iter().all(|text| read(text).is_err()));
    }
}

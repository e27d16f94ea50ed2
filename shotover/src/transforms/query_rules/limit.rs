//! A rule's `Limit`: a rate and a cap on requests in flight, for all its requests together or for each key.

use super::config::{LimitKeys, Per};
use crate::seam::{HashMap, HashSeed};
use crate::transforms::rate::RatePerKey;
use crate::{Error, Request, Response, Setup, StatusTable, Target};
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use std::fmt;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

/// How many keys' rates a rule remembers.
const MAX_KEYS: usize = 32_768;

pub(super) struct Limit {
    pub per: Option<Per>,
    rate: Option<RatePerKey>,
    max_in_flight: Option<NonZeroU32>,
    counts: Arc<Counts>,
    limited: Option<Arc<StatusTable>>,
}

/// The requests in flight, by a hash of their key. Those of the configuration before a reload still count.
#[derive(Default)]
struct Counts {
    keys: HashSeed,
    in_flight: Mutex<HashMap<u64, u32>>,
}

/// Counts a request as in flight until it is dropped.
pub(super) struct InFlight<'a>(&'a Counts, u64);

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key<'a> {
    All,
    Partition { token: i64, keyspace: &'a str, table: &'a str },
    Client(Option<IpAddr>),
    Role(Option<&'a str>),
}

impl Limit {
    pub fn new(rule: &str, keys: LimitKeys, setup: &mut Setup) -> Result<Self, Error> {
        let LimitKeys { requests_per_second, in_flight, per } = keys;
        if requests_per_second.is_none() && in_flight.is_none() {
            return Err(format!("rule {rule:?} needs `requests_per_second` or `in_flight` under `Limit`").into());
        }
        Ok(Self {
            per,
            rate: requests_per_second.map(|rate| RatePerKey::new(rate, if per.is_some() { MAX_KEYS } else { 1 })),
            max_in_flight: in_flight,
            counts: setup.keep(&format!("{:?}", (setup.chain(), setup.name(), rule)), Counts::default),
            limited: per.map(|_| setup.status_table("Limited keys", &["Rule", "Key"])),
        })
    }

    /// Charges each key of the request once, and returns the refusal if one is over the limit. `partitions` are those
    /// that the rule matched. `doubt` ends the message.
    pub fn apply<'a>(
        &'a self,
        (rule, doubt): (&str, &str),
        request: &Request,
        partitions: &[(&Target, i64)],
        held: &mut Vec<InFlight<'a>>,
    ) -> Option<Response> {
        self.keys(request, partitions).into_iter().find_map(|key| {
            let bound = self.charge(self.counts.keys.hash_one(&key), held).err()?;
            self.limited.iter().for_each(|table| table.count(&[rule, &key.to_string()]));
            let each = if key == Key::All { String::new() } else { format!(" for {key}") };
            Some(Response::overloaded(format_args!("Limited by the proxy's rule {rule:?} to {bound}{each}{doubt}")))
        })
    }

    fn keys<'a>(&self, request: &'a Request, partitions: &[(&'a Target, i64)]) -> SmallVec<[Key<'a>; 1]> {
        let of_partition = |&(target, token): &(&'a Target, i64)| {
            Some(Key::Partition { token, keyspace: target.keyspace.as_deref()?, table: target.table.as_deref()? })
        };
        let mut keys: SmallVec<_> = match self.per {
            None => smallvec![Key::All],
            Some(Per::Partition) => partitions.iter().filter_map(of_partition).collect(),
            Some(Per::Client) => smallvec![Key::Client(request.client_address().map(|it| it.ip().to_canonical()))],
            Some(Per::Role) => smallvec![Key::Role(request.role())],
        };
        keys.sort();
        keys.dedup();
        keys
    }

    /// The error is the bound that was reached. A request that finds no place in flight uses none of the rate.
    fn charge<'a>(&'a self, key: u64, held: &mut Vec<InFlight<'a>>) -> Result<(), String> {
        if let Some(max) = self.max_in_flight {
            held.push(self.counts.enter(key, max).ok_or_else(|| format!("{max} in flight"))?);
        }
        match &self.rate {
            Some(rate) if !rate.admits(key) => Err(format!("{} a second", rate.per_second)),
            _ => Ok(()),
        }
    }
}

impl Counts {
    fn enter(&self, key: u64, max: NonZeroU32) -> Option<InFlight<'_>> {
        let mut in_flight = self.in_flight.lock();
        let count = in_flight.entry(key).or_default();
        (*count < max.get()).then(|| {
            *count += 1;
            InFlight(self, key)
        })
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.0.in_flight.lock();
        match in_flight.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(in_flight.remove(&self.1)),
        }
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all requests"),
            Self::Partition { token, keyspace, table } => write!(f, "token {token} of {keyspace}.{table}"),
            Self::Client(Some(address)) => write!(f, "client {address}"),
            Self::Client(None) => f.write_str("clients that have gone"),
            Self::Role(Some(role)) => write!(f, "role {role}"),
            Self::Role(None) => f.write_str("clients with no role"),
        }
    }
}

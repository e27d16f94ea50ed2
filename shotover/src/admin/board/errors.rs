//! The errors of the last minutes, by name, statement and client.

use crate::observe::errors::{ErrorKind, Errors, Occurrences};
use crate::seam;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;
use tokio::time::Instant;

const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_KEPT: usize = 300;

#[derive(Default)]
pub(super) struct RecentErrors {
    listed: BTreeMap<ErrorKind, Listed>,
    /// How many errors each period had no room for.
    unlisted: VecDeque<(Instant, u64)>,
}

struct Listed {
    occurrences: Occurrences,
    last: (Instant, Timestamp),
}

impl RecentErrors {
    /// Returns how many errors of the last minutes are not listed.
    pub fn advance(&mut self, errors: &Errors, now: Instant) -> u64 {
        let (last, mut unlisted) = ((now, seam::system_time()), 0);
        for period in errors.collect() {
            unlisted += period.unlisted;
            for (kind, mut occurrences) in period.listed {
                occurrences.count += self.listed.get(&kind).map_or(0, |earlier| earlier.occurrences.count);
                self.listed.insert(kind, Listed { occurrences, last });
            }
        }
        self.listed.retain(|_, listed| now.duration_since(listed.last.0) < KEPT_FOR);
        for kind in Vec::from_iter(self.latest_first().skip(MAX_KEPT).map(|(kind, _)| kind.clone())) {
            unlisted += self.listed.remove(&kind).map_or(0, |listed| listed.occurrences.count);
        }
        self.unlisted.extend((unlisted > 0).then_some((now, unlisted)));
        self.unlisted.retain(|(at, _)| now.duration_since(*at) < KEPT_FOR);
        self.unlisted.iter().map(|(_, count)| count).sum()
    }

    fn latest_first(&self) -> impl Iterator<Item = (&ErrorKind, &Listed)> {
        let mut all = Vec::from_iter(&self.listed);
        all.sort_by_key(|(_, listed)| std::cmp::Reverse((listed.last.0, listed.occurrences.count)));
        all.into_iter()
    }

    pub fn status(&self) -> Vec<Value> {
        let rows = self.latest_first().map(|(kind, Listed { occurrences, last })| {
            json!({
                "name": kind.name,
                "during": kind.during,
                "statement": occurrences.description,
                "client": *kind.who,
                "count": occurrences.count,
                "last_time": format!("{:.0}", last.1),
                "seconds_ago": last.0.elapsed().as_secs(),
            })
        });
        rows.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::{ClientMeter, Meters};
    use shotover_cql::protocol::envelope::{Header, Opcode, Version};
    use shotover_cql::protocol::error::ErrorCode;
    use shotover_cql::protocol::reply::Reply;

    #[test]
    fn errors_are_kept_for_ten_minutes_and_those_without_room_are_counted() {
        let (meters, mut recent, start) = (Meters::default(), RecentErrors::default(), Instant::now());
        let client = ClientMeter::new(meters.source("errors"), ([10, 0, 0, 1], 1).into());
        let (login, refusal) =
            (Header::request(Version::V4, 0, Opcode::AUTH_RESPONSE), Reply::error(ErrorCode::BAD_CREDENTIALS, ""));
        let mut after = |seconds, roles: std::ops::Range<u32>| {
            roles.for_each(|role| client.answered_at_source(login, Some(&role.to_string()), &refusal));
            meters.samples.hand_over();
            (recent.advance(&meters.samples.errors, start + Duration::from_secs(seconds)), recent.status().len())
        };
        assert_eq!([after(0, 0..300), after(1, 300..400), after(599, 0..0)], [(44, 256), (100, 300), (100, 300)]);
        assert_eq!([after(600, 0..0), after(601, 0..0)], [(56, 100), (0, 0)]);
    }
}

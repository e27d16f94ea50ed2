//! What a migration stores, as JSON. Later releases must read all of it: `tests/migrate/state-1.cql` is the fixture.

use super::side::Side;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;
use uuid::Uuid;

/// Raise it with any change that an earlier release would misread.
pub(super) const FORMAT: u32 = 1;
/// The longest that a proxy delays a write for a hold or a switch. The Java driver gives up after 2 s.
pub(super) const MAX_HOLD: Duration = Duration::from_millis(1500);
/// The key in [`ProxyRecord::lost`] for what may concern any table.
pub(super) const ANY_TABLE: &str = "*";

pub(super) type Tokens = RangeInclusive<i64>;

/// No key has the least token, and as an upper bound a node takes it for the end of the ring.
pub(super) const RING: Tokens = i64::MIN + 1..=i64::MAX;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Control {
    pub format: u32,
    /// In microseconds since 1970.
    pub started: i64,
    pub old_cluster_name: String,
    /// Begins at `started` and rises with each change, so that a later migration outranks what an earlier one left.
    pub version: i64,
    /// `None` until the first switch. Each proxy's file decides until then.
    pub leader: Option<Side>,
    /// Whether the proxies hold every write, for a switch.
    pub is_paused: bool,
}

/// What a copier or a repair asks of every proxy. Each answers with an entry in [`ProxyRecord::granted`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct HoldRecord {
    pub id: Uuid,
    /// In microseconds since 1970.
    pub began: i64,
    pub demand: Demand,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Demand {
    /// Finish the writes that are under way, on both sides.
    Drain,
    /// Do that, and repair what they and earlier ones have left to repair.
    Settle,
    /// Finish the writes to these tokens, and delay new ones. With `asks_for_marks`, say which are waiting for repair.
    Hold { table: String, tokens: Vec<Tokens>, asks_for_marks: bool },
}

/// One Tee of one process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ProxyRecord {
    pub id: Uuid,
    pub host_id: Uuid,
    pub address: SocketAddr,
    /// Rises with each record, so that the later of the two clusters' copies is known.
    pub beat: i64,
    pub leader: Side,
    /// The [`Control::version`] that is in force. During a pause, it is given only once nothing is left to finish.
    pub version: Option<i64>,
    /// The demands that are met, each with the marks that it asked for.
    pub granted: BTreeMap<Uuid, Vec<Tokens>>,
    pub unfinished_writes: usize,
    pub to_repair: BTreeMap<String, ToRepair>,
    /// How often each table has been left unequal in a way that no repair will mend.
    pub lost: BTreeMap<String, u64>,
    /// The most seconds by which a write reached the follower late. Its TTL began that much later there.
    pub longest_lag: u32,
    /// Whether the process handed over all that it knew before it ended.
    pub has_stopped: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ToRepair {
    pub partitions: usize,
    pub whole_table: bool,
}

/// What a proxy that stopped left for another to repair. A token of `None` stands for the whole table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Handover {
    pub leader: Side,
    pub table: String,
    pub tokens: Vec<Option<i64>>,
}

/// How a table's copy is cut up. All copiers follow the first that was stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct CopyPlan {
    pub id: Uuid,
    /// It changes if the table is made anew on either side, and then has to be copied again.
    pub table_id: Uuid,
    pub ranges: u32,
    pub estimated_rows: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RangeProgress {
    /// Where the copy goes on. `None` once the range is done.
    pub next_token: Option<i64>,
    pub rows: u64,
    /// As [`ProxyRecord::longest_lag`].
    pub longest_lag: u32,
}

/// The sum of a table's [`RangeProgress`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TableProgress {
    /// Of the ring, from 0 to 1.
    pub copied: f64,
    pub rows: u64,
    pub longest_lag: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub is_equal: bool,
    /// As [`CopyPlan::table_id`].
    pub table_id: Uuid,
    /// When the comparison ended, in seconds since 1970.
    pub at: i64,
    /// The keys of the table's losses that were known before it began, and that it therefore covers.
    pub covers: BTreeSet<String>,
}

//! One Tee's metrics.

use crate::{Counter, Gauge};

#[derive(Clone, Copy)]
pub(in crate::migrate) enum Loss {
    QueueFull,
    /// The leader may have run the write, and the follower answered with an error.
    Failed,
    /// The leader may have run the write, but did not confirm it.
    Unconfirmed,
    /// The process ended first.
    Stopped,
}

pub(in crate::migrate) struct Meters {
    /// Indexed by [`Loss`].
    pub lost_writes: [Counter; 4],
    pub resent_writes: Counter,
    pub conditional_writes: Counter,
    pub counter_writes: Counter,
    pub mismatches: Counter,
    pub dropped: Counter,
    pub queued_bytes: Gauge,
    pub repaired_rows: Counter,
    pub repair_lag: Gauge,
    pub tee_leads: Gauge,
}

impl Meters {
    pub fn new(label: &str) -> Self {
        let chain = ("chain", label);
        let lost = |reason| {
            let help = "Writes that one side may have run and the other did not confirm.";
            Counter::new("shotover_tee_lost_writes_total", help, &[chain, ("reason", reason)])
        };
        let inexact = |reason| {
            let help = "Writes whose effect can differ between the two clusters.";
            Counter::new("shotover_tee_inexact_writes_total", help, &[chain, ("reason", reason)])
        };
        let counter = |name, help| Counter::new(name, help, &[chain]);
        let gauge = |name, help| Gauge::new(name, help, &[chain]);
        let dropped = "Requests dropped or failed by the side that clients do not wait for.";
        Self {
            lost_writes: ["queue_full", "failed", "unconfirmed", "stopped"].map(lost),
            resent_writes: counter("shotover_tee_resent_writes_total", "Further tries at writes that a side missed."),
            conditional_writes: inexact("conditional"),
            counter_writes: inexact("counter"),
            mismatches: counter("shotover_tee_mismatches_total", "Requests that the two sides answered differently."),
            dropped: Counter::new("shotover_tee_dropped_messages_count", dropped, &[("chain", "Tee")]),
            queued_bytes: gauge("shotover_tee_queued_bytes", "What the mirror has yet to answer."),
            repaired_rows: counter("shotover_tee_repaired_rows_total", "Rows that a background repair rewrote."),
            repair_lag: gauge("shotover_tee_repair_lag_seconds", "The age of the oldest write that waits for repair."),
            tee_leads: gauge("shotover_tee_mirror_leads", "1 while the Tee's own chain is the result source."),
        }
    }
}

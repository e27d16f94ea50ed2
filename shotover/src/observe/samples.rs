//! What the workers note about single requests, until the status page collects it.

use super::Options;
use super::clients::ClientGroups;
use super::errors::Errors;
use super::in_flight::InFlight;
use super::partitions::PartitionSamples;
use super::sampler::{self, Stratum};
use super::slow_log::SlowLog;
use super::statements::{StatementSamples, likeness};
use crate::message::StatementRef;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Samples {
    pub clients: ClientGroups,
    pub statements: StatementSamples,
    pub errors: Errors,
    pub in_flight: InFlight,
    pub partitions: PartitionSamples,
    pub(super) slow_log: SlowLog,
}

impl Samples {
    /// Applies the `observability` options, at the start or on a reload.
    pub fn configure(&self, options: &Options) {
        self.slow_log.set_threshold(options.slow_request_ms.map(|it| Duration::from_millis(it.get())));
        self.partitions.keep_keys(options.show_partition_keys);
    }

    /// Ends this thread's period, and leaves what it sampled for the collector.
    pub fn hand_over(&self) {
        sampler::begin_period();
        self.statements.hand_over();
        self.partitions.hand_over();
        self.errors.hand_over();
    }

    /// `key` is the statement's serialized partition key.
    #[inline(always)]
    pub fn note_partition(&self, statement: StatementRef, key: &[u8], token: i64) {
        if let Some(weight) = Stratum::Partition(likeness(statement)).take() {
            self.partitions.record(statement, key, token, weight);
        }
    }
}

//! The built-in transforms, one file or folder each. They are written as a user's own would be.

mod audit_log;
mod consistency_override;
mod debug;
mod load_shedding;
mod merge_reads;
mod peers_rewrite;
mod query_counter;
mod query_rules;
mod query_type_filter;
mod rate;
mod request_throttling;

pub(crate) use audit_log::AuditLog;
pub(crate) use consistency_override::ConsistencyOverride;
pub(crate) use debug::{DebugPrinter, DebugReturner, NullSink};
pub(crate) use load_shedding::LoadShedding;
pub(crate) use merge_reads::MergeReads;
pub(crate) use peers_rewrite::PeersRewrite;
pub(crate) use query_counter::QueryCounter;
pub(crate) use query_rules::{QueryRules, RuleListing};
pub(crate) use query_type_filter::QueryTypeFilter;
pub(crate) use request_throttling::RequestThrottling;

//! Faults whose outcome depends on timers, each told as a story.

mod agreement;
mod discovery;
mod fleet;
mod greed;
mod key_limits;
mod logins;
mod lost_data_center;
mod merging;
mod mirror;
mod nodes;
mod pauses;
mod reloads;
mod resending;
mod retries;
mod shedding;
mod stalls;
mod supervision;
mod timeouts;
mod uneven;
mod unsent;
mod versions;

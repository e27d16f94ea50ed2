//! Faults whose outcome depends on timers, each told as a story.

mod agreement;
mod discovery;
mod greed;
mod logins;
mod lost_data_center;
mod mirror;
mod nodes;
mod pauses;
mod reloads;
mod resending;
mod retries;
mod stalls;
mod supervision;
mod timeouts;
mod uneven;
mod unsent;
mod versions;

//! Faults whose outcome depends on timers, each told as a story.

mod agreement;
mod discovery;
mod nodes;
mod retries;
mod supervision;
mod timeouts;
mod unsent;

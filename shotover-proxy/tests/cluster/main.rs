//! The proxy in front of real Cassandra, driven by a raw client and watched through relays.

mod discovery;
mod failover;
mod idempotence;
mod identity;
mod keys;
mod latency;
mod malformed;
mod merging;
mod pass_through;
mod peers_rewrite;
mod pooling;
mod prepared;
mod retyping;
mod routing;
mod schema;
mod start_up;
mod support;
mod tokens;
mod topology;

//! The `migrate` commands, between real clusters. A migration concerns a whole cluster, so the tests take turns.

mod data;
mod live;
mod order;
mod rig;
mod schema;
mod state;
mod writers;

//! The proxy's promises under faults, overload, bad input and change, against scripted nodes.
//!
//! Every test has a cluster and a proxy of its own. It fails if the proxy logs a complaint that was
//! not allowed, or if a node is sent anything that it cannot decode.

mod clients;
mod framing;
mod http;
mod http_exit;
mod leaving;
mod limits;
mod log;
mod logins;
mod malformed;
mod memory;
mod prepared;
mod process;
mod proxy_protocol;
mod reload;
mod rig;
mod soak;
mod upgrade;
mod upgrade_failures;
mod upgrade_protocol;
mod upgrade_steps;
mod writers;

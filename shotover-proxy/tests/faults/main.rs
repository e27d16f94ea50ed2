//! The proxy's promises under faults, overload, bad input and change, against scripted nodes.
//!
//! Every test has a cluster and a proxy of its own. It fails if the proxy logs a complaint that was
//! not allowed, or if a node is sent anything that it cannot decode.

mod agreement;
mod clients;
mod discovery;
mod framing;
mod http;
mod http_exit;
mod leaving;
mod limits;
mod logins;
mod malformed;
mod nodes;
mod prepared;
mod process;
mod randomized;
mod reload;
mod retries;
mod rig;
mod soak;
mod traffic;
mod unsent;
mod upgrade;
mod upgrade_protocol;
mod writers;

//! Sockets, plain or TLS, and the few tools that the tasks driving them share.

mod address;
pub(crate) mod http;
mod network;
pub(crate) mod ports;
pub(crate) mod proxy_protocol;
mod read_buffer;
mod signal;
mod socket;
pub(crate) mod tls;
mod turns;

pub(crate) use address::Address;
pub(crate) use network::Network;
pub(crate) use read_buffer::{READ_BUFFER, SharedBytes};
pub(crate) use signal::Signal;
pub(crate) use socket::{Socket, is_out_of_resources, yield_to_others};
pub(crate) use turns::in_turns;

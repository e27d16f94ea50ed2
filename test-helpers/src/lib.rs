//! Real clusters, drivers and scripted nodes for testing Shotover.

pub mod certificates;
#[cfg(feature = "real")]
pub mod cluster;
#[cfg(feature = "real")]
pub mod drivers;
#[cfg(feature = "http")]
pub mod http;
pub mod janitor;
pub mod loopback;
pub mod proxy;
pub mod relay;
pub mod scripted;
pub mod tools;
pub mod wait;
pub mod wire;

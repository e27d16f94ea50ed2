//! Real clusters, drivers and scripted nodes for testing Shotover.

pub mod certificates;
pub mod cluster;
pub mod janitor;
pub mod loopback;
pub mod proxy;
pub mod relay;
pub mod tools;
pub mod wait;
pub mod wire;

//! Real clusters, drivers and scripted nodes for testing Shotover.

#[cfg(feature = "real")]
pub mod browser;
pub mod certificates;
#[cfg(feature = "real")]
pub mod cluster;
#[cfg(feature = "real")]
pub mod drivers;
pub mod greed;
#[cfg(feature = "http")]
pub mod http;
pub mod janitor;
pub mod loopback;
pub mod network;
pub mod proxy;
pub mod relay;
pub mod rig;
pub mod scripted;
pub mod tools;
pub mod traffic;
pub mod wait;
pub mod wire;

/// From `fastrand`, so that a simulation's seed decides it.
pub fn random_uuid() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid()
}

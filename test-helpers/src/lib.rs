//! Real clusters, drivers and scripted nodes for testing Shotover.

pub mod wire;

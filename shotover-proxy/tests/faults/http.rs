//! The proxy's HTTP port.

use anyhow::Result;
use serde_json::json;
use std::net::SocketAddr;
use test_helpers::http;
use test_helpers::proxy::ProxyBuilder;

/// The HTTP port of the proxy that takes clients at `proxy`.
pub fn address(proxy: SocketAddr) -> SocketAddr {
    SocketAddr::new(proxy.ip(), 9001)
}

pub fn with_http(proxy: ProxyBuilder) -> ProxyBuilder {
    let address = address(proxy.address());
    proxy.config_key("observability_interface", json!(address))
}

/// The status and the body, from the proxy that takes clients at `proxy`.
pub async fn get(proxy: SocketAddr, path: &str) -> Result<(u16, String)> {
    http::get(address(proxy), path).await
}

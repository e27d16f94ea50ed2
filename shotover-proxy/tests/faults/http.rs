//! The proxy's HTTP port.

use anyhow::{Context, Result};
use serde_json::json;
use std::net::SocketAddr;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::wait::PATIENCE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const PORT: u16 = 9001;

pub fn with_http(proxy: ProxyBuilder) -> ProxyBuilder {
    let address = SocketAddr::new(proxy.address().ip(), PORT);
    proxy.config_key("observability_interface", json!(address))
}

/// The status and the body, from the proxy that takes clients at `proxy`.
pub async fn get(proxy: SocketAddr, path: &str) -> Result<(u16, String)> {
    ask(connect(proxy).await?, &format!("GET {path} HTTP/1.0\r\n\r\n")).await
}

pub async fn connect(proxy: SocketAddr) -> Result<TcpStream> {
    Ok(TcpStream::connect((proxy.ip(), PORT)).await?)
}

/// Returns when the proxy has closed the connection.
pub async fn ask(mut socket: TcpStream, request: &str) -> Result<(u16, String)> {
    socket.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    tokio::time::timeout(PATIENCE, socket.read_to_string(&mut response)).await??;
    let (head, body) = response.split_once("\r\n\r\n").context("no HTTP response")?;
    Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.to_owned()))
}

//! What becomes of HTTP connections when their process ends.
//!
//! These write raw bytes, because an HTTP client neither stops halfway through a request nor shows who closed.

use crate::http::{self, with_http};
use crate::rig::{Rig, one_node};
use anyhow::Result;
use test_helpers::proxy::{Proxy, Signal};
use test_helpers::wait::TIMEOUT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// It asks for the connection to be kept alive.
const REQUEST: &str = "GET /healthz HTTP/1.1\r\nHost: proxy\r\n\r\n";

async fn send_and_read_until_closed(mut socket: TcpStream, bytes: &str) -> Result<String> {
    socket.write_all(bytes.as_bytes()).await?;
    let mut response = String::new();
    tokio::time::timeout(TIMEOUT, socket.read_to_string(&mut response)).await??;
    Ok(response)
}

async fn every_accepted_client_is_answered<T>(end: impl FnOnce(&Proxy) -> T) -> Result<()> {
    let mut rig = Rig::start_with(one_node(), |proxy| with_http(proxy.upgradable())).await;
    let connect = async || TcpStream::connect(http::address(rig.proxy.address())).await;
    let (yet_to_ask, mut halfway, _silent) = (connect().await?, connect().await?, connect().await?);
    let (start, rest) = REQUEST.split_at(8);
    halfway.write_all(start.as_bytes()).await?;
    // Connections are accepted in order, so once this one has its answer the others are this process's too.
    let mut kept_alive = connect().await?;
    kept_alive.write_all(REQUEST.as_bytes()).await?;
    kept_alive.peek(&mut [0]).await?;

    let _ending = end(&rig.proxy);
    // The close of an idle connection shows that the server has stopped.
    for (socket, unsent) in [(kept_alive, ""), (yet_to_ask, REQUEST), (halfway, rest)] {
        let response = send_and_read_until_closed(socket, unsent).await?;
        let body = response.split_once("\r\n\r\n").map(|(_, body)| body);
        assert!(response.starts_with("HTTP/1.1 200 ") && body == Some("ok\n"), "{response:?}");
    }
    assert!(rig.proxy.wait_for_exit().await.success());
    Ok(())
}

#[tokio::test]
async fn an_upgrade_drops_no_http_client() -> Result<()> {
    every_accepted_client_is_answered(|proxy| proxy.spawn_successor(|same| same)).await
}

#[tokio::test]
async fn a_shutdown_drops_no_http_client() -> Result<()> {
    every_accepted_client_is_answered(|proxy| proxy.signal(Signal::TERM)).await
}

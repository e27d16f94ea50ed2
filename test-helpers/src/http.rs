//! An HTTP client. It is async because scripted nodes run on the test's own thread, and must not be blocked.

use crate::wait::TIMEOUT;
use anyhow::{Context, Result};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONNECTION, HOST};
use hyper_util::rt::TokioIo;
use std::net::SocketAddr;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// The status and the body.
pub async fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    request(address, "GET", path, "").await
}

/// The status and the body. Each request gets a new connection and one try, so that a dropped one is never hidden.
pub async fn request(address: SocketAddr, method: &str, path: &str, body: &str) -> Result<(u16, String)> {
    request_as(None, address, method, path, body).await
}

/// The same, with the value of an Authorization header.
pub async fn request_as(
    authorization: Option<&str>,
    address: SocketAddr,
    method: &str,
    path: &str,
    body: &str,
) -> Result<(u16, String)> {
    let head = Request::builder().method(method).uri(path).header(HOST, address.to_string());
    let head = authorization.into_iter().fold(head, |head, value| head.header(AUTHORIZATION, value));
    let request = head.header(CONNECTION, "close").body(body.to_owned())?;
    let outcome = timeout(TIMEOUT, exchange(address, request)).await;
    outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).with_context(|| format!("{method} http://{address}{path}"))
}

async fn exchange(address: SocketAddr, request: Request<String>) -> Result<(u16, String)> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
    let asking = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        hyper::Result::Ok((head.status, body.collect().await?.to_bytes()))
    };
    let ((status, body), ()) = tokio::try_join!(asking, connection)?;
    Ok((status.as_u16(), String::from_utf8(body.into())?))
}

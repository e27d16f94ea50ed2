//! What comes before a client's first request is read: a PROXY header, TLS, and the cluster's greeting.

use super::client::Client;
use super::handshake::Welcome;
use super::state::Phase;
use crate::net::proxy_protocol::{self, ProxyProtocol};
use crate::net::{Socket, in_turns, tls};
use crate::seam::{self, DetachedStream, TcpStream};
use crate::throttle::warn_throttled;
use shotover_cql::protocol::envelope::Header;
use shotover_cql::protocol::presence::PROBE;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;
use tracing::debug;

/// Returns `None` on failure, or if the client is closed meanwhile. A client that `has_moved` here from a predecessor
/// only waits for the greeting.
pub(super) async fn open(client: &Client, stream: DetachedStream, has_moved: bool) -> Option<(Socket, Welcome)> {
    let active = client.source().active();
    let mut opening = pin!(async {
        let mut stream = seam::attach(stream)?;
        if let Some(keys) = active.settings.proxy_protocol.as_ref().filter(|_| !has_moved) {
            find_real_client(client, &mut stream, keys).await?;
        }
        let socket = match active.settings.tls.as_ref().filter(|_| client.has_tls()) {
            Some(_) if begins_with_probe(&stream).await? => {
                client.become_sibling();
                Socket::Plain(stream)
            }
            Some(acceptor) => Socket::Tls(Box::new(in_turns(acceptor.accept(stream)).await?.into())),
            None => Socket::Plain(stream),
        };
        Ok((socket, active.sink.greeting().await))
    });
    let opened: io::Result<_> = poll_fn(|cx| {
        client.signal().register(cx);
        if client.phase() < Phase::Draining { opening.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) }
    })
    .await?;
    opened.inspect_err(|error| report(client, error)).ok()
}

/// A trusted peer must send a header, or its clients could send their own through it. No other peer may.
async fn find_real_client(client: &Client, stream: &mut TcpStream, keys: &ProxyProtocol) -> io::Result<()> {
    let mut first = [0];
    if !keys.trusts(client.address().ip()) {
        if stream.peek(&mut first).await? > 0 && proxy_protocol::begins_header(first[0]) {
            let fault = "it sent a PROXY header, and is not in proxy_protocol.trusted";
            return Err(io::Error::new(io::ErrorKind::InvalidData, fault));
        }
    } else if begins_with_probe(stream).await? {
        client.become_sibling();
    } else if let Some(address) = proxy_protocol::read_client(stream).await? {
        client.set_address(address);
    }
    Ok(())
}

/// Whether a sibling's probe comes first. A sibling may skip TLS and the PROXY header, but only to probe.
async fn begins_with_probe(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [0xFF; Header::LENGTH];
    stream.peek(&mut first).await?;
    Ok(first == PROBE.to_bytes(0))
}

fn report(client: &Client, error: &io::Error) {
    if error.kind() == io::ErrorKind::InvalidData {
        warn_throttled!(client = %client.address(), "Refused client {}: {}", client.address(), tls::explain(error));
    } else {
        // A health check connects and hangs up.
        debug!(client = %client.address(), "Lost client {} before its first request: {error}", client.address());
    }
}

//! What comes before a client's first request is read: TLS, and the cluster's greeting.

use super::client::Client;
use super::handshake::Welcome;
use super::state::Phase;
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

/// Does any TLS handshake and waits for the greeting. Returns `None` on failure, or if the client is closed meanwhile.
pub(super) async fn open(client: &Client, stream: DetachedStream) -> Option<(Socket, Welcome)> {
    let active = client.source().active();
    let mut opening = pin!(async {
        let stream = seam::attach(stream)?;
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

/// Whether a sibling's probe comes first. A sibling has no certificate, so it may skip TLS, but only to probe.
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

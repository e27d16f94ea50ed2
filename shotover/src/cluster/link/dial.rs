//! Opens a socket to a node, with TLS if the sink has it.

use super::LinkError;
use crate::cluster::Settings;
use crate::cluster::liveness::SILENCE_TIMEOUT;
use crate::net::{Address, Socket};
use crate::seam::{self, TcpStream};
use std::io;
use std::time::Duration;
use tokio::time::timeout;

/// Whether the node is shown the sink's own certificate, if it has one.
#[derive(Clone, Copy)]
pub(super) enum Certificate {
    Presented,
    Withheld,
}

pub(super) async fn socket(address: &Address, settings: &Settings, own: Certificate) -> Result<Socket, LinkError> {
    let stream = dial(address, settings.connect_timeout).await?;
    let tls = match (&settings.tls, own) {
        (None, _) => return Ok(Socket::Plain(stream)),
        (Some(connector), Certificate::Presented) => &connector.tls,
        (Some(connector), Certificate::Withheld) => &connector.without_certificate,
    };
    let name = address.host.clone().try_into().map_err(io::Error::other)?;
    let limit = settings.connect_timeout.max(SILENCE_TIMEOUT);
    let secured = timeout(limit, tls.connect(name, stream)).await;
    let stream = secured.map_err(|_| LinkError::timed_out("TLS handshake", limit))??;
    Ok(Socket::Tls(Box::new(stream.into())))
}

pub(in crate::cluster) async fn dial(address: &Address, limit: Duration) -> Result<TcpStream, LinkError> {
    let connecting = timeout(limit, seam::connect(&address.host, address.port));
    Ok(connecting.await.map_err(|_| LinkError::timed_out("connection", limit))??)
}

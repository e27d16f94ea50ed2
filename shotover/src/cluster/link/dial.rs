//! Opens a socket to a node, with TLS if the sink has it.

use super::LinkError;
use crate::cluster::Settings;
use crate::cluster::liveness::SILENCE_TIMEOUT;
pub(super) use crate::net::tls::Certificate;
use crate::net::{Address, Socket, in_turns};
use crate::seam::{self, TcpStream};
use std::io;
use std::time::Duration;
use tokio::time::timeout;

pub(super) async fn socket(address: &Address, settings: &Settings, own: Certificate) -> Result<Socket, LinkError> {
    let stream = dial(address, settings.connect_timeout).await?;
    let Some(connector) = &settings.tls else { return Ok(Socket::Plain(stream)) };
    let limit = settings.connect_timeout.max(SILENCE_TIMEOUT);
    match timeout(limit, in_turns(connector.secure(stream, &address.host, own))).await {
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(LinkError::Broken("it closed the connection during the TLS handshake".into()))
        }
        Ok(secured) => Ok(Socket::Tls(Box::new(secured?.into()))),
        Err(_) => Err(LinkError::timed_out("TLS handshake", limit)),
    }
}

pub(in crate::cluster) async fn dial(address: &Address, limit: Duration) -> Result<TcpStream, LinkError> {
    let connecting = timeout(limit, seam::connect(&address.host, address.port));
    Ok(connecting.await.map_err(|_| LinkError::timed_out("connection", limit))??)
}

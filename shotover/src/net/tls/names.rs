//! The names by which a sink knows its nodes. The system tables give only IP addresses.

use crate::net::Address;
use anyhow::{Context, Result};
use rustls::pki_types::{DnsName, ServerName};

#[derive(PartialEq)]
pub(super) enum NodeNames {
    /// Every node goes by `server_name`, and by nothing else.
    Given(ServerName<'static>),
    /// A node goes by the host that was dialled, or by the DNS name of any contact point.
    ContactPoints(Vec<ServerName<'static>>),
}

impl NodeNames {
    pub fn new(server_name: Option<&str>, contact_points: &[Address]) -> Result<Self> {
        let Some(name) = server_name else {
            let names = contact_points.iter().filter_map(|address| DnsName::try_from(address.host.clone()).ok());
            return Ok(Self::ContactPoints(names.map(ServerName::DnsName).collect()));
        };
        let parsed = ServerName::try_from(name.to_owned()).ok();
        parsed.map(Self::Given).with_context(|| format!("server_name {name:?} is not a DNS name or an IP address"))
    }

    /// The names of which the certificate of the node at `host` must have one.
    pub fn accepted(&self, host: &ServerName<'static>) -> Vec<ServerName<'static>> {
        match self {
            Self::Given(name) => vec![name.clone()],
            Self::ContactPoints(names) => {
                [host].into_iter().chain(names.iter().filter(|name| *name != host)).cloned().collect()
            }
        }
    }

    /// The name to send as SNI to the node at `host`. rustls sends none for an IP address.
    pub fn sent(&self, host: ServerName<'static>) -> ServerName<'static> {
        match self {
            Self::Given(name) => name.clone(),
            // Java ends a handshake whose SNI has an underscore, as the names of containers often do.
            Self::ContactPoints(names) => {
                names.iter().find(|name| !name.to_str().contains('_')).cloned().unwrap_or(host)
            }
        }
    }
}

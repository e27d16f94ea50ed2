//! `HOST[:PORT]` as operators write it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;
use tokio::time::timeout;

const CQL_PORT: u16 = 9042;
/// Long enough for a resolver to give up on one name server and ask the next.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(6);

/// A host and a port. A host name is kept unresolved, so that it is looked up again whenever it is dialled.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub async fn resolve(&self) -> std::io::Result<impl Iterator<Item = SocketAddr>> {
        Ok(crate::seam::resolve(&self.host, self.port).await?.into_iter())
    }

    pub async fn resolve_in_time(&self) -> std::io::Result<impl Iterator<Item = SocketAddr>> {
        timeout(LOOKUP_TIMEOUT, self.resolve()).await?
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("{0:?} is not HOST or HOST:PORT: the host must be one name or IP address")]
    Host(String),
    #[error("{0:?} is not HOST or HOST:PORT: the port must be 1 to 65535")]
    Port(String),
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        Self::parse(text, CQL_PORT)
    }
}

impl Address {
    pub fn parse(text: &str, default_port: u16) -> Result<Self, AddressError> {
        let unbracket = |host| str::strip_prefix(host, '[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if unbracket(text).parse::<IpAddr>().is_err() => {
                (host, port.parse().ok().filter(|&port| port != 0).ok_or_else(|| AddressError::Port(text.into()))?)
            }
            _ => (text, default_port),
        };
        let host = unbracket(host);
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !is_name && host.parse::<IpAddr>().is_err() {
            return Err(AddressError::Host(text.into()));
        }
        Ok(Self { host: host.into(), port })
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_names_and_addresses_with_or_without_a_port() {
        for (text, shown) in [
            ("db-1.example", "db-1.example:9042"),
            ("db:19042", "db:19042"),
            ("127.0.0.1", "127.0.0.1:9042"),
            ("::1", "[::1]:9042"),
            ("[::1]", "[::1]:9042"),
            ("[::1]:7", "[::1]:7"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn says_which_part_is_wrong() {
        for (text, part) in [("", "host"), ("a,b", "host"), ("cql://a:1", "host"), ("a:0", "port"), ("a:x", "port")] {
            assert!(text.parse::<Address>().unwrap_err().to_string().contains(&format!("the {part} must")), "{text}");
        }
    }
}

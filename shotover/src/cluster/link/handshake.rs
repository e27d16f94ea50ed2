//! Takes a link from its first byte to being ready for queries: the protocol version, STARTUP, the login and USE.

use super::dial::{self, Certificate};
use super::{Link, LinkError, certificate};
use crate::cluster::Settings;
use crate::message::Login;
use crate::net::Address;
use shotover_cql::protocol::envelope::{Framing, Opcode, Version};
use shotover_cql::protocol::handshake::{Greeting, startup_body};
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::request::query_body;
use shotover_cql::protocol::wire::Writer;

impl Link {
    /// Connects without STARTUP, so the link can only send OPTIONS. For anything else, use `start`.
    pub async fn connect(address: &Address, settings: &Settings, version: Version) -> Result<Self, LinkError> {
        Ok(Self::over(dial::socket(address, settings, Certificate::Presented).await?, version))
    }

    /// A link that is ready for the proxy's own queries.
    pub async fn open(address: &Address, settings: &Settings, login: Option<&Login>) -> Result<Self, LinkError> {
        let mut link = Self::start(address, settings).await?;
        link.log_in_if_asked(login).await?;
        Ok(link)
    }

    /// A link that is past STARTUP, in any version that the node speaks. Nearly all speak v4, so that comes first.
    pub async fn start(address: &Address, settings: &Settings) -> Result<Self, LinkError> {
        Self::start_in(Version::V4, &[Version::V5, Version::V3], address, settings).await
    }

    /// A link that is past STARTUP, and has no role that the sink's clients may not have.
    pub async fn start_in(
        preferred: Version,
        others: &[Version],
        address: &Address,
        settings: &Settings,
    ) -> Result<Self, LinkError> {
        for &version in [preferred].iter().chain(others) {
            let started = match &settings.tls {
                Some(connector) if connector.has_certificate() => {
                    Box::pin(certificate::start(connector, address, settings, version)).await
                }
                _ => Self::connect(address, settings, version).await?.started().await,
            };
            if !matches!(started, Err(LinkError::VersionRefused(_))) {
                return started;
            }
        }
        Err(LinkError::VersionRefused(preferred))
    }

    /// Sends STARTUP.
    pub(super) async fn started(mut self) -> Result<Self, LinkError> {
        let reply = self.call(Opcode::STARTUP, &startup_body()).await?;
        self.authenticator = match reply.opcode {
            Opcode::READY => None,
            Opcode::AUTHENTICATE => {
                Some(reply.message().and_then(|mut body| body.string()).map_err(LinkError::garbage)?.to_owned())
            }
            _ if reply.as_error().is_some_and(|error| error.refuses_version()) => {
                return Err(LinkError::VersionRefused(self.version));
            }
            _ => return Err(LinkError::unexpected(reply)),
        };
        let framing = Framing::after_startup(self.version, None);
        self.decoder.set_framing(framing);
        self.out.set_framing(framing);
        self.is_ready = self.authenticator.is_none();
        Ok(self)
    }

    /// What a client would be told on this link. A node takes OPTIONS before STARTUP and after the login, so
    /// until then it is asked on another connection.
    pub async fn greeting(&mut self, address: &Address, settings: &Settings) -> Result<Greeting, LinkError> {
        let supported = match self.is_ready {
            true => self.supported().await?,
            false => Self::connect(address, settings, self.version).await?.supported().await?,
        };
        Greeting::from_supported(&supported, self.version, self.authenticator.clone()).map_err(LinkError::garbage)
    }

    pub async fn supported(&mut self) -> Result<Reply<'static>, LinkError> {
        self.expect(Opcode::OPTIONS, &[], Opcode::SUPPORTED).await
    }

    /// Returns the node's AUTH_SUCCESS, or `None` if it asked for no login.
    pub async fn log_in_if_asked(&mut self, login: Option<&Login>) -> Result<Option<Reply<'static>>, LinkError> {
        if self.is_ready { Ok(None) } else { self.log_in(login).await.map(Some) }
    }

    /// Replays `login`, and returns the node's AUTH_SUCCESS.
    pub(super) async fn log_in(&mut self, login: Option<&Login>) -> Result<Reply<'static>, LinkError> {
        let login = login.ok_or(LinkError::LoginNeeded)?;
        for step in login.exchange(self.authenticator.as_deref().unwrap_or_default()).chunks(2) {
            let reply = self.call(Opcode::AUTH_RESPONSE, &Writer::default().bytes(Some(step[0])).finish()).await?;
            let challenge = reply.message().and_then(|mut body| body.bytes()).map(Option::unwrap_or_default);
            match (reply.opcode, step.get(1)) {
                (Opcode::AUTH_SUCCESS, _) => {
                    self.is_ready = true;
                    return Ok(reply);
                }
                (Opcode::AUTH_CHALLENGE, Some(&earlier)) if challenge == Ok(earlier) => {}
                (Opcode::AUTH_CHALLENGE, Some(_)) => break,
                (Opcode::AUTH_CHALLENGE, None) => return Err(LinkError::LoginUnfinished(reply)),
                _ => {
                    return Err(match LinkError::unexpected(reply) {
                        LinkError::Declined(reply) => LinkError::LoginUndecided(reply),
                        LinkError::LoginRejected(reply, _) => LinkError::LoginRejected(reply, Some(login.clone())),
                        error => error,
                    });
                }
            }
        }
        Err(LinkError::Inconclusive("its challenge differs each time, so the login cannot be replayed".into()))
    }

    pub async fn use_keyspace(&mut self, keyspace: &str) -> Result<(), LinkError> {
        let text = format!("USE {}", shotover_cql::text::quoted_name(keyspace));
        match self.expect(Opcode::QUERY, &query_body(self.version, &text), Opcode::RESULT).await {
            Err(LinkError::Declined(reply)) if reply.as_error().is_some_and(|error| error.is_invalid()) => {
                Err(LinkError::KeyspaceRefused(reply))
            }
            used => used.map(drop),
        }
    }
}

//! Why a connection to a node cannot be used.

use crate::cluster::liveness::SILENCE_TIMEOUT;
use crate::message::Login;
use crate::net;
use crate::net::tls::TlsError;
use shotover_cql::protocol::reply::Reply;
use std::fmt::Display;
use std::io;
use std::time::Duration;

/// Why a link failed, grouped by what the caller should do about it.
#[derive(Debug, thiserror::Error)]
pub(in crate::cluster) enum LinkError {
    /// The connection failed, went silent or carried garbage. Mark the node down.
    #[error("{0}")]
    Broken(String),
    /// TLS failed. Mark the node down.
    #[error("{0}")]
    Tls(TlsError),
    /// The node is healthy, but is not the expected one, or would give clients a role. Mark it down.
    #[error("{0}")]
    Unfit(String),
    /// The node is healthy, and answered with an error.
    #[error("it answered {}", .0.describe())]
    Declined(Reply<'static>),
    /// The node could not judge a login. As with a rejection, its message is not shown: it may quote the password.
    #[error("it answered the login with {}", .0.summary())]
    LoginUndecided(Reply<'static>),
    /// The login is wrong, or the node is of another cluster.
    #[error("it rejected the login{} as incorrect or not permitted", of_role(.1))]
    LoginRejected(Reply<'static>, Option<Login>),
    #[error("it asks for a login")]
    LoginNeeded,
    /// Neither the node nor the login is to blame.
    #[error("{0}")]
    Inconclusive(String),
}

impl LinkError {
    pub fn takes_node_out(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::Tls(_) | Self::Unfit(_))
    }

    pub fn refuses_login(&self) -> bool {
        matches!(self, Self::LoginRejected(..) | Self::LoginNeeded)
    }

    pub fn garbage(what: impl Display) -> Self {
        Self::Broken(format!("it answered garbage: {what}"))
    }

    pub fn silent() -> Self {
        Self::Broken(format!("it has answered nothing for {} s", SILENCE_TIMEOUT.as_secs()))
    }

    pub(super) fn timed_out(what: &str, limit: Duration) -> Self {
        Self::Broken(format!("no {what} within {} ms", limit.as_millis()))
    }

    pub(super) fn unexpected(reply: Reply<'static>) -> Self {
        match reply.as_error() {
            Some(error) if error.rejects_credentials() => Self::LoginRejected(reply, None),
            Some(_) => Self::Declined(reply),
            None => Self::garbage(format_args!("a reply with {}", reply.opcode)),
        }
    }
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        if net::is_out_of_resources(&error) {
            Self::Inconclusive(format!("the proxy is out of file descriptors or memory: {error}"))
        } else {
            TlsError::within(&error).map_or_else(|| Self::Broken(error.to_string()), Self::Tls)
        }
    }
}

fn of_role(login: &Option<Login>) -> String {
    login.as_ref().map_or(String::new(), |login| format!(" of role {login:?}"))
}

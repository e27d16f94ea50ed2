//! Why a connection to a node cannot be used.

use crate::cluster::liveness::SILENCE_TIMEOUT;
use crate::message::Login;
use crate::net;
use crate::net::tls::TlsError;
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::reply::Reply;
use std::fmt::Display;
use std::io;
use std::time::Duration;

/// Why a link failed, grouped by what the caller should do about it.
#[derive(Debug, thiserror::Error)]
pub(in crate::cluster) enum LinkError {
    /// The connection was refused or closed.
    #[error("{0}")]
    Broken(String),
    /// The connection could not be made in time.
    #[error("{0}")]
    TimedOut(String),
    #[error("{0}")]
    Tls(TlsError),
    /// The node may only be busy or paused.
    #[error("it has answered nothing for {} s", SILENCE_TIMEOUT.as_secs())]
    Silent,
    #[error("it answered garbage: {0}")]
    Garbage(String),
    /// The node is healthy, but is not the expected one, or would give clients a role.
    #[error("{0}")]
    Unfit(String),
    #[error("it does not speak protocol v{}", *.0 as u8)]
    VersionRefused(Version),
    /// The keyspace is gone or has yet to reach the node, or the node forbids USE.
    #[error("it answered USE with {}", .0.describe())]
    KeyspaceRefused(Reply<'static>),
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
    /// The node has taken every step of the login so far, and this is its challenge for the next.
    #[error("it asks for a further step of the login")]
    LoginUnfinished(Reply<'static>),
    /// Neither the node nor the login is to blame.
    #[error("{0}")]
    Inconclusive(String),
}

impl LinkError {
    /// Whether the node was not reached, as opposed to turning this connection down for a reason that it gave.
    pub fn is_unreachable(&self) -> bool {
        use LinkError::{Broken, Garbage, Silent, TimedOut, Tls, Unfit};
        matches!(self, Broken(_) | TimedOut(_) | Tls(_) | Silent | Garbage(_) | Unfit(_))
    }

    pub fn refuses_login(&self) -> bool {
        matches!(self, Self::LoginRejected(..) | Self::LoginNeeded | Self::LoginUnfinished(_))
    }

    pub fn garbage(what: impl Display) -> Self {
        Self::Garbage(what.to_string())
    }

    pub(super) fn timed_out(what: &str, limit: Duration) -> Self {
        Self::TimedOut(format!("no {what} within {} ms", limit.as_millis()))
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

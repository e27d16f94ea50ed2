//! What a client said to log in. It is kept, because connections are opened with it later.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

/// Before a password, DataStax Enterprise wants the mechanism's name, and answers with a fixed challenge.
const DSE_OPENING: [&[u8]; 2] = [b"PLAIN", b"PLAIN-START"];

/// The client's tokens, with the node's challenge between each and the next. Most logins are one token.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Vec<u8>>", into = "Vec<Vec<u8>>")]
pub(crate) struct Login(Arc<[Vec<u8>]>);

impl Login {
    pub const MAX_STEPS: usize = 4;

    pub fn plain(username: &str, password: &str) -> Self {
        Self::default().followed_by(format!("\0{username}\0{password}").as_bytes())
    }

    /// The login with one more token or challenge.
    pub fn followed_by(&self, message: &[u8]) -> Self {
        Self(self.0.iter().cloned().chain([message.into()]).collect())
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub fn steps(&self) -> usize {
        self.0.len().div_ceil(2)
    }

    /// The tokens and challenges, in turn, with a node that has this authenticator. A password is put in the node's
    /// own form, since a mirror need not be the same product as the cluster that greeted the client.
    pub fn exchange(&self, authenticator: &str) -> Vec<&[u8]> {
        let exchange = Vec::from_iter(self.0.iter().map(Vec::as_slice));
        match *exchange.strip_prefix(&DSE_OPENING).unwrap_or(&exchange) {
            [password] if self.role().is_some() && authenticator.ends_with("DseAuthenticator") => {
                [&DSE_OPENING[..], &[password]].concat()
            }
            [password] if authenticator.ends_with("PasswordAuthenticator") => vec![password],
            _ => exchange,
        }
    }

    /// The login without the role to act as, if `authenticator` ignores that. Clients that differ only there can then
    /// share a pool.
    pub fn normalized_for(self, authenticator: &str) -> Self {
        match &*self.0 {
            [token] if self.role().is_some() && authenticator.ends_with(".PasswordAuthenticator") => {
                Self::from(vec![token.iter().copied().skip_while(|&byte| byte != 0).collect()])
            }
            _ => self,
        }
    }

    /// The role that logs in, or `None` unless the last token is SASL PLAIN.
    pub fn role(&self) -> Option<&str> {
        let mut fields = self.0.last()?.split(|&byte| byte == 0);
        match [(); 4].map(|()| fields.next()) {
            [Some(_acting_as), Some(role), Some(_password), None] => str::from_utf8(role).ok(),
            _ => None,
        }
    }
}

/// A login that has ended. It never holds the password.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct LoginAttempt<'a> {
    /// Where the client connected from.
    pub client_address: SocketAddr,
    /// The role that the client gave, if its authenticator takes a name and a password.
    pub role: Option<&'a str>,
    /// The application name that the client's driver gave. Nothing vouches for it.
    pub application: Option<&'a str>,
    /// If the login failed, the error's name as in the metrics: mostly `bad_credentials`. It is `abandoned` if the
    /// client left before the verdict.
    pub error_name: Option<&'static str>,
}

impl From<Vec<Vec<u8>>> for Login {
    fn from(exchange: Vec<Vec<u8>>) -> Self {
        Self(exchange.into())
    }
}

impl From<Login> for Vec<Vec<u8>> {
    fn from(login: Login) -> Self {
        login.0.to_vec()
    }
}

impl fmt::Debug for Login {
    /// Shows the role, and never the password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.role().unwrap_or("(unnamed)"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_shows_its_role_and_never_its_secret() {
        assert_eq!(format!("{:?}", Login::plain("ops", "secret")), "\"ops\"");
        assert_eq!(format!("{:?}", Login::default().followed_by(b"ops\0secret")), "\"(unnamed)\"");
    }

    #[test]
    fn the_role_to_act_as_is_dropped_only_where_it_means_nothing() {
        let acting = Login::default().followed_by(b"admin\0ops\0secret");
        assert!(
            acting.clone().normalized_for("org.apache.cassandra.auth.PasswordAuthenticator")
                == Login::plain("ops", "secret")
        );
        assert!(acting.clone().normalized_for("com.datastax.bdp.cassandra.auth.DseAuthenticator") == acting);
    }

    #[test]
    fn a_password_is_given_in_each_nodes_own_form() {
        let in_steps: [&[u8]; 3] = [b"PLAIN", b"PLAIN-START", b"\0ops\0secret"];
        for login in [Login::plain("ops", "secret"), Login::from(in_steps.map(Vec::from).to_vec())] {
            assert_eq!(login.exchange("com.datastax.bdp.cassandra.auth.DseAuthenticator"), in_steps);
            assert_eq!(login.exchange("org.apache.cassandra.auth.PasswordAuthenticator"), in_steps[2..]);
            assert_eq!(login.exchange("com.example.Other"), *login.0);
        }
    }
}

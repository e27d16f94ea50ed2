//! Keeps the sink's client certificate from logging clients in.
//!
//! A node may take a certificate as a login. It then accepts any password, or after 5.0 asks for none, which looks like
//! a cluster without logins. So each connection that presents a certificate first finds out whether that logged it in.

use super::dial::{self, Certificate};
use super::{Link, LinkError};
use crate::cluster::Settings;
use crate::message::Login;
use crate::net::Address;
use crate::net::tls::Connector;
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::error::ErrorCode;

/// Does the work of [`Link::start`] for a sink that has a client certificate.
pub(super) async fn start(
    connector: &Connector,
    address: &Address,
    settings: &Settings,
    version: Version,
) -> Result<Link, LinkError> {
    let start = async |own| Link::over(dial::socket(address, settings, own).await?, version).started().await;
    let effect = match start(Certificate::Presented).await {
        Ok(mut link) => match find_effect(&mut link, connector, settings).await? {
            Effect::None => return Ok(link),
            // Some nodes hang up after a failed login.
            Effect::RejectedDecoy => return start(Certificate::Presented).await,
            Effect::LoggedIn if settings.clients_use_certificate_role => {
                link.authenticator = None;
                return Ok(link);
            }
            effect => effect,
        },
        Err(LinkError::LoginRejected(..)) => Effect::NoRole,
        Err(error) => return Err(error),
    };
    if settings.clients_use_certificate_role {
        return Err(LinkError::Unfit("it has no role for the sink's certificate; see ADD IDENTITY".into()));
    }
    start(Certificate::Withheld).await.map_err(|error| {
        if !error.is_unreachable() {
            return error;
        }
        let takes = if matches!(effect, Effect::Unclear) { "may take" } else { "takes" };
        LinkError::Unfit(format!(
            "it {takes} the sink's certificate as a login, which would give every client that role, and it refuses \
             connections without the certificate ({error}). Let the nodes take those, or if all clients are to have \
             the role, set clients_use_certificate_role: true on the sink"
        ))
    })
}

enum Effect {
    /// The certificate only opens the connection.
    None,
    /// The node rejected a made-up login, so the certificate only opens the connection.
    RejectedDecoy,
    LoggedIn,
    /// The node takes certificates as logins, but has no role for this one.
    NoRole,
    Unclear,
}

async fn find_effect(link: &mut Link, connector: &Connector, settings: &Settings) -> Result<Effect, LinkError> {
    let Some(class) = link.authenticator.clone() else {
        return if settings.clients_use_certificate_role { Ok(Effect::None) } else { ask_for_roles(link).await };
    };
    if connector.password_checker.get() == Some(&class) {
        return Ok(Effect::None);
    }
    let role = format!("shotover-probe-{}", crate::seam::random_uuid().simple());
    match link.log_in(Some(&Login::plain(&role, &role))).await {
        Ok(_) => Ok(Effect::LoggedIn),
        // The certificate has no role now, but could be given one at any moment.
        Err(LinkError::LoginRejected(..)) if class.contains("MutualTls") => Ok(Effect::NoRole),
        Err(LinkError::LoginRejected(reply, _)) => {
            // The node named the decoy's role, so it checks passwords. Spare its audit log further decoys.
            if reply.as_error().is_some_and(|error| error.message.contains(&role)) {
                connector.password_checker.get_or_init(|| class);
            }
            Ok(Effect::RejectedDecoy)
        }
        Err(error) => Err(error),
    }
}

/// Runs `LIST ROLES` to see whether `link` is logged in: any role may, and an anonymous connection is told so.
async fn ask_for_roles(link: &mut Link) -> Result<Effect, LinkError> {
    let reply = match link.select("LIST ROLES").await {
        Ok(_) => return Ok(Effect::LoggedIn),
        Err(LinkError::Declined(reply)) => reply,
        Err(error) => return Err(error),
    };
    match reply.as_error() {
        Some(error) if error.code == ErrorCode::UNAUTHORIZED && error.message.contains("anonymous") => Ok(Effect::None),
        Some(error) if error.blames_statement() => Ok(Effect::Unclear),
        _ => Err(LinkError::Declined(reply)),
    }
}

//! Failures of TLS, in an operator's words.

use rustls::{AlertDescription, CertificateError, Error, OtherError, PeerIncompatible};
use std::fmt::Display;
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
#[error("TLS failed: {}", describe(.0))]
pub(crate) struct TlsError(Error);

impl TlsError {
    pub fn within(error: &std::io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().cloned().map(Self)
    }
}

/// Describes an I/O error, naming the cause if it is a failure of TLS.
pub(crate) fn explain(error: &std::io::Error) -> String {
    TlsError::within(error).map_or_else(|| error.to_string(), |error| error.to_string())
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

/// Refuses the other side's certificate. `cause` follows the words "its certificate".
pub(super) fn refusal(cause: impl Display) -> Error {
    CertificateError::Other(OtherError(Arc::new(Refusal(cause.to_string())))).into()
}

fn describe(error: &Error) -> String {
    use {AlertDescription as Alert, PeerIncompatible as Peer};
    let cause = match error {
        Error::InvalidCertificate(error) => return format!("its certificate {}", describe_certificate(error)),
        Error::NoCertificatesPresented => "it presented no certificate",
        Error::AlertReceived(Alert::CertificateRequired) => "it requires a certificate of us",
        Error::AlertReceived(Alert::CertificateExpired) => "it says that our certificate has expired",
        Error::AlertReceived(Alert::UnknownCA) => "it says that our certificate is from an unknown authority",
        Error::AlertReceived(Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate) => {
            "it rejected our certificate"
        }
        Error::AlertReceived(Alert::UnrecognisedName) => "it does not know the server name that we sent",
        Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity) => {
            "it has no cipher in common with us, or requires a certificate of us; we need TLS 1.3, or ECDHE with \
             AES-GCM or ChaCha20"
        }
        Error::PeerIncompatible(Peer::NoCipherSuitesInCommon | Peer::NoKxGroupsInCommon) => {
            "it has no cipher in common with us; we need TLS 1.3, or ECDHE with AES-GCM or ChaCha20"
        }
        Error::PeerIncompatible(Peer::NoSignatureSchemesInCommon) => "it cannot use our certificate's kind of key",
        Error::AlertReceived(Alert::ProtocolVersion)
        | Error::PeerIncompatible(
            Peer::ServerDoesNotSupportTls12Or13
            | Peer::Tls12NotOffered
            | Peer::Tls12NotOfferedOrEnabled
            // This extension came with TLS 1.2.
            | Peer::SignatureAlgorithmsExtensionRequired,
        ) => "it has no TLS version in common with us; we need 1.2 or 1.3",
        Error::InvalidMessage(_) => "it does not speak TLS",
        _ => return error.to_string(),
    };
    format!("{cause} ({error})")
}

fn describe_certificate(error: &CertificateError) -> String {
    match error {
        CertificateError::Expired => "has expired".into(),
        CertificateError::NotValidYet => "is not valid yet".into(),
        CertificateError::UnknownIssuer => "is from an unknown authority".into(),
        CertificateError::BadEncoding => "is malformed".into(),
        CertificateError::Other(cause) => cause.to_string(),
        error => format!("is refused: {error}"),
    }
}

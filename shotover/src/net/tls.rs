//! TLS settings for both sides, and its failures in an operator's words.

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// TLS towards clients.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceTls {
    certificate_path: PathBuf,
    private_key_path: PathBuf,
    /// When set, clients must present a certificate that this authority signed.
    certificate_authority_path: Option<PathBuf>,
}

impl SourceTls {
    pub fn load(&self) -> Result<TlsAcceptor> {
        let verifier = match &self.certificate_authority_path {
            Some(path) => WebPkiClientVerifier::builder_with_provider(authorities(path)?, provider()).build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(own_certificate(&self.certificate_path, &self.private_key_path)?);
        Ok(Arc::new(config).into())
    }
}

/// TLS towards nodes.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SinkTls {
    certificate_authority_path: PathBuf,
    certificate_path: Option<PathBuf>,
    private_key_path: Option<PathBuf>,
    /// Whether a node's certificate must name its host. The chain of trust is checked either way.
    verify_hostname: bool,
}

impl SinkTls {
    pub fn load(&self) -> Result<Connector> {
        // Read first, so that a file replaced meanwhile looks changed at the next reload.
        let paths = [Some(&self.certificate_authority_path), self.certificate_path.as_ref()].into_iter().flatten();
        let certificates = paths.map(|path| certificates(path)).collect::<Result<_>>()?;
        let roots = authorities(&self.certificate_authority_path)?;
        let strict = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = if self.verify_hostname {
            builder.with_webpki_verifier(strict)
        } else {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { roots, strict }))
        };
        let without_certificate = Arc::new(builder.clone().with_no_client_auth()).into();
        let config = match (&self.certificate_path, &self.private_key_path) {
            (Some(certificate), Some(key)) => builder.with_client_cert_resolver(own_certificate(certificate, key)?),
            (None, None) => builder.with_no_client_auth(),
            _ => bail!("tls needs certificate_path and private_key_path together, or neither"),
        };
        Ok(Connector {
            tls: Arc::new(config).into(),
            without_certificate,
            password_checker: OnceLock::new(),
            made_from: (certificates, self.verify_hostname),
        })
    }
}

/// Opens TLS to nodes. Two connectors are equal if their certificates and `verify_hostname` are.
pub(crate) struct Connector {
    pub tls: TlsConnector,
    pub without_certificate: TlsConnector,
    /// The class of an authenticator that has been seen to check passwords even when shown the proxy's certificate.
    pub password_checker: OnceLock<String>,
    /// What equality compares: the authorities' certificates, then the proxy's own if any; and `verify_hostname`.
    made_from: (Vec<Vec<CertificateDer<'static>>>, bool),
}

impl Connector {
    pub fn has_certificate(&self) -> bool {
        self.made_from.0.len() > 1
    }
}

impl PartialEq for Connector {
    fn eq(&self, other: &Self) -> bool {
        self.made_from == other.made_from
    }
}

/// A failure of TLS, which is shown in an operator's words.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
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

fn describe(error: &Error) -> String {
    use {AlertDescription as Alert, CertificateError as Certificate};
    let cause = match error {
        Error::InvalidCertificate(Certificate::Expired | Certificate::ExpiredContext { .. }) => {
            "its certificate has expired"
        }
        Error::InvalidCertificate(Certificate::NotValidForName | Certificate::NotValidForNameContext { .. }) => {
            "its certificate has the wrong name"
        }
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "its certificate is from an unknown authority"
        }
        Error::NoCertificatesPresented => "it presented no certificate",
        Error::AlertReceived(Alert::CertificateRequired) => "it requires a certificate of us",
        Error::AlertReceived(Alert::CertificateExpired) => "it says that our certificate has expired",
        Error::AlertReceived(Alert::UnknownCA) => "it says that our certificate is from an unknown authority",
        Error::AlertReceived(Alert::BadCertificate | Alert::CertificateUnknown) => "it rejected our certificate",
        Error::InvalidMessage(_) => "it does not speak TLS",
        _ => return format!("TLS failed: {error}"),
    };
    format!("TLS failed: {cause} ({error})")
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

fn authorities(path: &Path) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).with_context(|| format!("{} holds an unusable authority", path.display()))?;
    }
    Ok(Arc::new(roots))
}

fn own_certificate(certificate_path: &Path, key_path: &Path) -> Result<Arc<SingleCertAndKey>> {
    let chain = certificates(certificate_path)?;
    let (certificate, key) = (certificate_path.display(), key_path.display());
    let secret = PrivateKeyDer::from_pem_file(key_path)
        .with_context(|| format!("cannot read an unencrypted PEM private key from {key}"))?;
    let certified = CertifiedKey::from_der(chain, secret, &provider()).map_err(|error| match error {
        Error::InconsistentKeys(_) => anyhow!("the key does not match: {key} is not the key of {certificate}"),
        error => anyhow!("cannot use {certificate} with {key}: {error}"),
    })?;
    Ok(Arc::new(certified.into()))
}

/// Checks everything about a node's certificate except whom it names.
#[derive(Debug)]
struct AnyName {
    roots: Arc<RootCertStore>,
    strict: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = ParsedCertificate::try_from(certificate)?;
        let algorithms = provider().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&certificate, &self.roots, intermediates, now, algorithms)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}

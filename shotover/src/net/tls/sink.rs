//! TLS towards nodes.

use super::files::{self, CertificateFile, OwnCertificate};
use super::names::NodeNames;
use super::trust::Authorities;
use super::{provider, signature};
use crate::net::Address;
use crate::seam::TcpStream;
use anyhow::{Context, Result};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use serde::Deserialize;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SinkTls {
    certificate_authority_path: Option<PathBuf>,
    truststore_path: Option<PathBuf>,
    truststore_password_file: Option<PathBuf>,
    certificate_path: Option<PathBuf>,
    private_key_path: Option<PathBuf>,
    keystore_path: Option<PathBuf>,
    keystore_password_file: Option<PathBuf>,
    /// Whether a node's certificate must name it. The chain of trust is checked either way.
    verify_hostname: bool,
    server_name: Option<String>,
}

impl SinkTls {
    pub fn load(&self, contact_points: &[Address]) -> Result<Connector> {
        let trusted = files::authorities(
            self.certificate_authority_path.as_deref(),
            self.truststore_path.as_deref(),
            self.truststore_password_file.as_deref(),
        )?
        .context("tls on a sink needs certificate_authority_path or truststore_path")?;
        let own = OwnCertificate::read(
            self.certificate_path.as_deref(),
            self.private_key_path.as_deref(),
            self.keystore_path.as_deref(),
            self.keystore_password_file.as_deref(),
        )?;
        Ok(Connector {
            authorities: Arc::new(Authorities::new(&trusted)?),
            trusted,
            own,
            names: NodeNames::new(self.server_name.as_deref(), contact_points)?,
            verify_hostname: self.verify_hostname,
            password_checker: OnceLock::new(),
        })
    }
}

/// Whether a node is shown the sink's own certificate, if it has one.
#[derive(Clone, Copy)]
pub(crate) enum Certificate {
    Presented,
    Withheld,
}

/// Opens TLS to nodes. Two connectors are equal if their certificates, names and `verify_hostname` are.
pub(crate) struct Connector {
    trusted: CertificateFile,
    authorities: Arc<Authorities>,
    own: Option<OwnCertificate>,
    names: NodeNames,
    verify_hostname: bool,
    /// The class of an authenticator that has been seen to check passwords even when shown the proxy's certificate.
    pub password_checker: OnceLock<String>,
}

impl Connector {
    pub fn has_certificate(&self) -> bool {
        self.own.is_some()
    }

    pub fn certificate_files(&self) -> impl Iterator<Item = &CertificateFile> {
        [&self.trusted].into_iter().chain(self.own.as_ref().map(|own| &own.file))
    }

    /// Does the handshake on `stream`, which was dialled to `host`.
    pub async fn secure(&self, stream: TcpStream, host: &str, own: Certificate) -> io::Result<TlsStream<TcpStream>> {
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        // rustls tells a verifier only the name that is sent, so each connection has a verifier that knows the rest.
        let names = self.verify_hostname.then(|| self.names.accepted(&host));
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(NodeVerifier { authorities: self.authorities.clone(), names }));
        let mut config = match (&self.own, own) {
            (Some(own), Certificate::Presented) => builder.with_client_cert_resolver(own.resolver.clone()),
            _ => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        TlsConnector::from(Arc::new(config)).connect(self.names.sent(host), stream).await
    }
}

impl PartialEq for Connector {
    fn eq(&self, other: &Self) -> bool {
        self.certificate_files().eq(other.certificate_files())
            && (&self.names, self.verify_hostname) == (&other.names, other.verify_hostname)
    }
}

#[derive(Debug)]
struct NodeVerifier {
    authorities: Arc<Authorities>,
    names: Option<Vec<ServerName<'static>>>,
}

impl ServerCertVerifier for NodeVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _sent: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.authorities.check_node(certificate, intermediates, self.names.as_deref(), now)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        signature::verify_tls12(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        signature::verify_tls13(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        signature::schemes()
    }
}

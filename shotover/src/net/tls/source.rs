//! TLS towards clients.

use super::files::{self, CertificateFile, OwnCertificate};
use super::trust::Authorities;
use super::{provider, signature};
use crate::seam::TcpStream;
use anyhow::{Context, Result};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use serde::Deserialize;
use std::path::PathBuf;
use std::sync::Arc;
use tokio_rustls::{Accept, TlsAcceptor};

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceTls {
    certificate_path: Option<PathBuf>,
    private_key_path: Option<PathBuf>,
    keystore_path: Option<PathBuf>,
    keystore_password_file: Option<PathBuf>,
    /// With this or a truststore, clients must present a certificate that one of its authorities signed.
    certificate_authority_path: Option<PathBuf>,
    truststore_path: Option<PathBuf>,
    truststore_password_file: Option<PathBuf>,
}

/// Does clients' handshakes, with the files as they were when it was loaded.
#[derive(Clone)]
pub(crate) struct Acceptor {
    inner: TlsAcceptor,
    pub certificate_files: Vec<CertificateFile>,
}

impl Acceptor {
    pub fn accept(&self, stream: TcpStream) -> Accept<TcpStream> {
        self.inner.accept(stream)
    }
}

impl SourceTls {
    pub fn load(&self) -> Result<Acceptor> {
        let (trusted, own) = (self.authorities()?, self.own_certificate()?);
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = match &trusted {
            Some(file) => builder.with_client_cert_verifier(Arc::new(ClientVerifier(Authorities::new(file)?))),
            None => builder.with_no_client_auth(),
        };
        let inner = Arc::new(builder.with_cert_resolver(own.resolver)).into();
        Ok(Acceptor { inner, certificate_files: trusted.into_iter().chain([own.file]).collect() })
    }

    fn authorities(&self) -> Result<Option<CertificateFile>> {
        files::authorities(
            self.certificate_authority_path.as_deref(),
            self.truststore_path.as_deref(),
            self.truststore_password_file.as_deref(),
        )
    }

    fn own_certificate(&self) -> Result<OwnCertificate> {
        OwnCertificate::read(
            self.certificate_path.as_deref(),
            self.private_key_path.as_deref(),
            self.keystore_path.as_deref(),
            self.keystore_password_file.as_deref(),
        )?
        .context("tls on a source needs certificate_path and private_key_path, or keystore_path")
    }
}

#[derive(Debug)]
struct ClientVerifier(Authorities);

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.0.check_client(certificate, intermediates, now).map(|()| ClientCertVerified::assertion())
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

//! Checks that the other side holds its certificate's key. rustls's own functions for this refuse X.509 v1.

use super::error::refusal;
use super::provider;
use openssl::x509::X509;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

const BAD_SIGNATURE: &str = "has a key that did not sign the handshake, or one that is too weak or not supported";

pub(super) fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    if let Ok(parsed) = ParsedCertificate::try_from(certificate) {
        return Ok(parsed.subject_public_key_info());
    }
    let key = X509::from_der(certificate).and_then(|certificate| certificate.public_key()?.public_key_to_der());
    Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
}

pub(super) fn schemes() -> Vec<SignatureScheme> {
    provider().signature_verification_algorithms.supported_schemes()
}

pub(super) fn verify_tls12(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = public_key(certificate)?;
    let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    // In TLS 1.2 a scheme does not name the curve, so it stands for several algorithms.
    let mapping = provider().signature_verification_algorithms.mapping;
    let mut algorithms = mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, all)| *all);
    let is_valid = algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
    is_valid.then(HandshakeSignatureValid::assertion).ok_or_else(|| refusal(BAD_SIGNATURE))
}

pub(super) fn verify_tls13(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let algorithms = provider().signature_verification_algorithms;
    verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &algorithms)
        .map_err(|_| refusal(BAD_SIGNATURE))
}

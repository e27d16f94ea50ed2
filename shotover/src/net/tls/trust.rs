//! Decides whether the other side's certificate is trusted. It is if rustls or OpenSSL says so.
//!
//! Neither accepts all that the other does. rustls refuses X.509 v1, a CA:TRUE certificate as a peer's own, and a name
//! that is only in the CN, all of which drivers accept. OpenSSL also checks an authority's own dates and extensions.

use super::error::refusal;
use super::files::CertificateFile;
use super::provider;
use anyhow::Context;
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags, X509VerifyParam};
use openssl::x509::{GeneralNameRef, X509, X509PurposeId, X509StoreContext, X509VerifyResult};
use openssl_sys as codes;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DistinguishedName, Error, RootCertStore};
use std::net::IpAddr;
use std::sync::Arc;

/// 112 bits, as cqlsh and rustls ask: no RSA key under 2048 bits, and no MD5 or SHA-1 signature.
const SECURITY_LEVEL: i32 = 2;

#[derive(Debug)]
pub(super) struct Authorities {
    roots: Arc<RootCertStore>,
    client_verifier: Arc<dyn ClientCertVerifier>,
    certificates: Vec<X509>,
}

impl Authorities {
    pub fn new(file: &CertificateFile) -> anyhow::Result<Self> {
        let (mut roots, mut certificates) = (RootCertStore::empty(), Vec::new());
        let unusable = || format!("{} holds an unusable authority", file.path.display());
        for certificate in &file.certificates {
            roots.add(certificate.clone()).with_context(unusable)?;
            certificates.push(X509::from_der(certificate).with_context(unusable)?);
        }
        let roots = Arc::new(roots);
        let client_verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        Ok(Self { roots, client_verifier, certificates })
    }

    pub fn subjects(&self) -> &[DistinguishedName] {
        self.client_verifier.root_hint_subjects()
    }

    pub fn check_client(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.client_verifier.verify_client_cert(certificate, intermediates, now).is_ok() {
            return Ok(());
        }
        self.check_chain(&Chain::parse(certificate, intermediates)?, X509PurposeId::SSL_CLIENT)
    }

    /// If `names` are given, the certificate must have one of them.
    pub fn check_node(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        names: Option<&[ServerName]>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let algorithms = provider().signature_verification_algorithms.all;
        if let Ok(parsed) = ParsedCertificate::try_from(certificate)
            && verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms).is_ok()
            && names.is_none_or(|names| names.iter().any(|name| verify_server_name(&parsed, name).is_ok()))
        {
            return Ok(());
        }
        let (chain, purpose) = (Chain::parse(certificate, intermediates)?, X509PurposeId::SSL_SERVER);
        self.check_chain(&chain, purpose)?;
        let has_name = |name| matches!(self.ask_openssl(&chain, purpose, Some(name)), Ok(Ok(())));
        match names {
            Some(names) if !names.iter().any(has_name) => Err(wrong_name(&chain.leaf, names)),
            _ => Ok(()),
        }
    }

    fn check_chain(&self, chain: &Chain, purpose: X509PurposeId) -> Result<(), Error> {
        let verdict = self.ask_openssl(chain, purpose, None).map_err(|_| refusal("is malformed or not supported"))?;
        verdict.map_err(|fault| match fault.as_raw() {
            codes::X509_V_ERR_CERT_HAS_EXPIRED => CertificateError::Expired.into(),
            codes::X509_V_ERR_CERT_NOT_YET_VALID => CertificateError::NotValidYet.into(),
            codes::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT
            | codes::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY
            | codes::X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE
            | codes::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT
            | codes::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN
            | codes::X509_V_ERR_CERT_SIGNATURE_FAILURE => CertificateError::UnknownIssuer.into(),
            codes::X509_V_ERR_INVALID_CA => refusal("was signed by a certificate that is not an authority"),
            codes::X509_V_ERR_INVALID_PURPOSE => refusal("is for another purpose; see its extended key usage"),
            _ => refusal(format_args!("is refused: {fault}")),
        })
    }

    fn ask_openssl(
        &self,
        chain: &Chain,
        purpose: X509PurposeId,
        name: Option<&ServerName>,
    ) -> Result<Result<(), X509VerifyResult>, ErrorStack> {
        let mut rules = X509VerifyParam::new()?;
        rules.set_purpose(purpose)?;
        rules.set_auth_level(SECURITY_LEVEL);
        // As with rustls and Java, an authority need not be a root.
        rules.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        if let Some(name) = name {
            require_name(&mut rules, name, &chain.leaf)?;
        }
        let mut store = X509StoreBuilder::new()?;
        store.set_param(&rules)?;
        self.certificates.iter().try_for_each(|authority| store.add_cert(authority.clone()))?;
        X509StoreContext::new()?.init(&store.build(), &chain.leaf, &chain.intermediates, |context| {
            Ok(if context.verify_cert()? { Ok(()) } else { Err(context.error()) })
        })
    }
}

struct Chain {
    leaf: X509,
    intermediates: Stack<X509>,
}

impl Chain {
    fn parse(leaf: &CertificateDer, intermediates: &[CertificateDer]) -> Result<Self, CertificateError> {
        let parse = || {
            let mut chain = Self { leaf: X509::from_der(leaf)?, intermediates: Stack::new()? };
            intermediates.iter().try_for_each(|der| chain.intermediates.push(X509::from_der(der)?)).map(|()| chain)
        };
        parse().map_err(|_| CertificateError::BadEncoding)
    }
}

/// The CN counts only in a certificate that has no alternative names, and may then be an IP address.
fn require_name(rules: &mut X509VerifyParam, name: &ServerName, leaf: &X509) -> Result<(), ErrorStack> {
    let has_alternatives = leaf.subject_alt_names().is_some();
    let mut flags = X509CheckFlags::NO_PARTIAL_WILDCARDS;
    flags.set(X509CheckFlags::NEVER_CHECK_SUBJECT, has_alternatives);
    // Newer releases of OpenSSL ignore the CN unless told.
    flags.set(X509CheckFlags::ALWAYS_CHECK_SUBJECT, !has_alternatives);
    flags.set(X509CheckFlags::NO_WILDCARDS, matches!(name, ServerName::IpAddress(_)));
    rules.set_hostflags(flags);
    match name {
        ServerName::IpAddress(ip) if has_alternatives => rules.set_ip((*ip).into()),
        name => rules.set_host(name.to_str().trim_end_matches('.')),
    }
}

fn wrong_name(leaf: &X509, expected: &[ServerName]) -> Error {
    let found: Vec<String> = match leaf.subject_alt_names() {
        Some(names) => names.iter().filter_map(host_of).collect(),
        None => {
            let names = leaf.subject_name().entries_by_nid(Nid::COMMONNAME);
            names.map(|name| String::from_utf8_lossy(name.data().as_slice()).into()).collect()
        }
    };
    let expected: Vec<_> = expected.iter().map(ServerName::to_str).collect();
    refusal(format_args!("has the wrong name: it is for {found:?}, and not for {}", expected.join(" or ")))
}

fn host_of(name: &GeneralNameRef) -> Option<String> {
    let Some(ip) = name.ipaddress() else { return name.dnsname().map(String::from) };
    let ip = <[u8; 4]>::try_from(ip).map(IpAddr::from).or(<[u8; 16]>::try_from(ip).map(IpAddr::from));
    ip.ok().map(|ip| ip.to_string())
}

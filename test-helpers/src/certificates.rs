//! A throw-away certificate authority. Everything is PEM, with PKCS#8 keys on P-256.

use crate::janitor::Janitor;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType, date_time_ymd,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Its files, and those of all that it issues, last as long as it does.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: AtomicUsize,
    janitor: Janitor,
}

/// A certificate and its key, good for a server and for a client.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate_path: PathBuf,
    pub private_key_path: PathBuf,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, issued: AtomicUsize::new(0), janitor: Janitor::new() };
        fs::write(authority.certificate_path(), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn certificate_path(&self) -> PathBuf {
        self.janitor.folder().join("authority.crt")
    }

    /// An identity that is valid for these addresses and no others.
    pub fn issue(&self, addresses: &[IpAddr]) -> Identity {
        self.sign(leaf(addresses))
    }

    /// An identity that Cassandra can map to a role. `uri` starts with `spiffe://`.
    pub fn issue_spiffe(&self, uri: &str) -> Identity {
        let mut params = leaf(&[]);
        params.subject_alt_names.push(SanType::URI(uri.try_into().unwrap()));
        self.sign(params)
    }

    pub fn issue_expired(&self, addresses: &[IpAddr]) -> Identity {
        let mut params = leaf(addresses);
        params.not_after = date_time_ymd(2021, 1, 1);
        self.sign(params)
    }

    /// Trusts this authority alone, and presents `identity` if asked for one.
    pub fn client_config(&self, identity: Option<&Identity>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_root_certificates(roots);
        Arc::new(match identity {
            Some(identity) => builder.with_client_auth_cert(identity.chain(), identity.key()).unwrap(),
            None => builder.with_no_client_auth(),
        })
    }

    /// Presents `identity`, and asks clients for none.
    pub fn server_config(&self, identity: &Identity) -> Arc<ServerConfig> {
        let builder =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_no_client_auth();
        Arc::new(builder.with_single_cert(identity.chain(), identity.key()).unwrap())
    }

    fn sign(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        let stem = self.janitor.folder().join(self.issued.fetch_add(1, Ordering::Relaxed).to_string());
        let identity =
            Identity { certificate_path: stem.with_extension("crt"), private_key_path: stem.with_extension("key") };
        fs::write(&identity.certificate_path, certificate.pem()).unwrap();
        fs::write(&identity.private_key_path, key.serialize_pem()).unwrap();
        identity
    }
}

impl Identity {
    /// The key followed by the certificate, which is Cassandra's PEM keystore.
    pub fn bundle(&self) -> String {
        [&self.private_key_path, &self.certificate_path].map(|path| fs::read_to_string(path).unwrap()).concat()
    }

    fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![CertificateDer::from_pem_file(&self.certificate_path).unwrap()]
    }

    fn key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_file(&self.private_key_path).unwrap()
    }
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = date_time_ymd(2020, 1, 1);
    params.not_after = date_time_ymd(2099, 1, 1);
    params
}

fn leaf(addresses: &[IpAddr]) -> CertificateParams {
    let mut params = named(&addresses.first().map_or("client".to_owned(), IpAddr::to_string));
    params.subject_alt_names = addresses.iter().copied().map(SanType::IpAddress).collect();
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params
}

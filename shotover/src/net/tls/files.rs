//! Reads the files that a `tls` key names, which are PEM or PKCS#12.

use super::{pkcs12, provider, signature};
use anyhow::{Context, Result, anyhow, bail, ensure};
use openssl::asn1::Asn1Time;
use openssl::x509::{X509, X509NameEntryRef};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Equal to another if their certificates are, wherever the files lie.
#[derive(Clone)]
pub(crate) struct CertificateFile {
    pub path: PathBuf,
    /// Never empty.
    pub certificates: Vec<CertificateDer<'static>>,
}

impl PartialEq for CertificateFile {
    fn eq(&self, other: &Self) -> bool {
        self.certificates == other.certificates
    }
}

impl CertificateFile {
    pub fn from_pem(path: &Path) -> Result<Self> {
        let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read certificates from {}", path.display()))?;
        ensure!(
            !certificates.is_empty(),
            "{} holds no PEM certificate; a PKCS#12 file goes under keystore_path or truststore_path",
            path.display()
        );
        Ok(Self { path: path.into(), certificates })
    }
}

/// When one certificate of a file expires.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Expiry {
    pub file: String,
    pub subject: String,
    /// In hexadecimal.
    pub serial: String,
    pub seconds_since_1970: i64,
}

impl CertificateFile {
    pub fn expiries(&self) -> impl Iterator<Item = Expiry> {
        self.certificates.iter().filter_map(|certificate| self.expiry(certificate).ok())
    }

    fn expiry(&self, certificate: &CertificateDer) -> Result<Expiry> {
        let certificate = X509::from_der(certificate)?;
        let part = |it: &X509NameEntryRef| {
            Some(format!("{}={}", it.object().nid().short_name().ok()?, it.data().to_string().ok()?))
        };
        let since_1970 = Asn1Time::from_unix(0)?.diff(certificate.not_after())?;
        Ok(Expiry {
            file: self.path.display().to_string(),
            subject: Vec::from_iter(certificate.subject_name().entries().filter_map(part)).join(", "),
            serial: certificate.serial_number().to_bn()?.to_hex_str()?.to_string(),
            seconds_since_1970: i64::from(since_1970.days) * 86_400 + i64::from(since_1970.secs),
        })
    }
}

/// Reads the authorities to trust, if the keys name any.
pub(super) fn authorities(
    certificate_authority_path: Option<&Path>,
    truststore_path: Option<&Path>,
    password_file: Option<&Path>,
) -> Result<Option<CertificateFile>> {
    Ok(Some(match (certificate_authority_path, truststore_path, password_file) {
        (None, None, None) => return Ok(None),
        (Some(path), None, None) => CertificateFile::from_pem(path)?,
        (None, Some(path), _) => {
            CertificateFile { path: path.into(), certificates: pkcs12::truststore(path, password_file)? }
        }
        (_, None, Some(_)) => bail!("truststore_password_file needs truststore_path"),
        (Some(_), Some(_), _) => bail!("tls takes certificate_authority_path or truststore_path, but not both"),
    }))
}

/// The proxy's own certificate, and its key.
pub(super) struct OwnCertificate {
    pub file: CertificateFile,
    pub resolver: Arc<SingleCertAndKey>,
}

impl OwnCertificate {
    /// Reads it, if the keys name one.
    pub fn read(
        certificate_path: Option<&Path>,
        private_key_path: Option<&Path>,
        keystore_path: Option<&Path>,
        password_file: Option<&Path>,
    ) -> Result<Option<Self>> {
        match (certificate_path, private_key_path, keystore_path, password_file) {
            (None, None, None, None) => Ok(None),
            (Some(path), Some(key_path), None, None) => {
                let file = CertificateFile::from_pem(path)?;
                let key = PrivateKeyDer::from_pem_file(key_path).with_context(|| {
                    format!("cannot read an unencrypted PEM private key from {}", key_path.display())
                })?;
                Self::new(file, key, key_path).map(Some)
            }
            (None, None, Some(path), _) => {
                let (certificates, key) = pkcs12::keystore(path, password_file)?;
                Self::new(CertificateFile { path: path.into(), certificates }, key, path).map(Some)
            }
            (_, _, Some(_), _) => {
                bail!("tls takes certificate_path and private_key_path, or keystore_path, but not both")
            }
            (_, _, None, Some(_)) => bail!("keystore_password_file needs keystore_path"),
            (_, _, None, None) => bail!("tls needs certificate_path and private_key_path together"),
        }
    }

    fn new(file: CertificateFile, key: PrivateKeyDer<'static>, key_path: &Path) -> Result<Self> {
        let (name, key_name) = (file.path.display(), key_path.display());
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            anyhow!("the private key in {key_name} must be RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")
        })?;
        let certified = signature::public_key(&file.certificates[0])
            .map_err(|_| anyhow!("{name} holds a malformed certificate"))?;
        ensure!(key.public_key() == Some(certified), "the key does not match: {key_name} is not the key of {name}");
        Ok(Self { resolver: Arc::new(CertifiedKey::new(file.certificates.clone(), key).into()), file })
    }
}

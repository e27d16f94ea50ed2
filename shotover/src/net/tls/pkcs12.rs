//! Reads PKCS#12 files, as `keytool` and `openssl pkcs12` write them.
//!
//! The password comes from a file of its own, because a mistake in the topology is reported with the text of its line.

use crate::yaml::read_text;
use anyhow::{Context, Result, anyhow, ensure};
use openssl::error::ErrorStack;
use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::provider::Provider;
use openssl::x509::{X509, X509VerifyResult};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::path::Path;
use std::sync::LazyLock;

/// The first bytes of Java's older formats, JKS and JCEKS.
const JAVA_MAGIC: [[u8; 4]; 2] = [[0xFE, 0xED, 0xFE, 0xED], [0xCE; 4]];

/// Java 8 and OpenSSL 1 encrypt with RC2, which is in this provider. If it is not installed, only their files fail.
static LEGACY_CIPHERS: LazyLock<Result<Provider, ErrorStack>> =
    LazyLock::new(|| Provider::try_load(None, "legacy", true));

/// The file's first key, and the chain of its certificate.
pub(super) fn keystore(
    path: &Path,
    password_file: Option<&Path>,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let store = open(path, password_file)?;
    let (key, leaf) =
        store.pkey.zip(store.cert).with_context(|| format!("{} holds no key with its certificate", path.display()))?;
    // The other certificates come in any order, and some may only be there to be trusted.
    let (mut chain, mut others) = (vec![leaf], Vec::from_iter(store.ca.into_iter().flatten()));
    while let Some(issuer) = others.iter().position(|it| it.issued(&chain[chain.len() - 1]) == X509VerifyResult::OK) {
        chain.push(others.remove(issuer));
    }
    chain.dedup();
    Ok((encode(chain)?, PrivateKeyDer::Pkcs8(key.private_key_to_pkcs8()?.into())))
}

/// All of the file's certificates.
pub(super) fn truststore(path: &Path, password_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let store = open(path, password_file)?;
    let certificates = encode(store.cert.into_iter().chain(store.ca.into_iter().flatten()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
    Ok(certificates)
}

fn open(path: &Path, password_file: Option<&Path>) -> Result<ParsedPkcs12_2> {
    let name = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        !JAVA_MAGIC.iter().any(|magic| bytes.starts_with(magic)),
        "{name} is a JKS or JCEKS file. Convert it with: keytool -importkeystore -srckeystore {name} -destkeystore \
         NEW.p12 -deststoretype PKCS12"
    );
    let store = Pkcs12::from_der(&bytes).map_err(|_| anyhow!("{name} is not a PKCS#12 file"))?;
    let password = password_file.map(read_password).transpose()?.unwrap_or_default();
    LazyLock::force(&LEGACY_CIPHERS);
    store.parse2(&password).map_err(|failure| {
        let reasons: Vec<_> = failure.errors().iter().filter_map(|error| error.reason()).collect();
        match (reasons.contains(&"mac verify failure"), password_file) {
            (true, Some(file)) => anyhow!("{} holds the wrong password for {name}", file.display()),
            (true, None) => anyhow!("{name} needs a password; give keystore_password_file or truststore_password_file"),
            (false, _) => anyhow!("cannot decrypt {name}: {}", reasons.join(", ")),
        }
    })
}

/// The file's first line, as `keytool` and `openssl` read one.
fn read_password(path: &Path) -> Result<String> {
    // The `openssl` crate panics on a NUL, which `read_text` refuses.
    Ok(read_text(path)?.lines().next().unwrap_or_default().into())
}

fn encode(certificates: impl IntoIterator<Item = X509>) -> Result<Vec<CertificateDer<'static>>> {
    certificates.into_iter().map(|certificate| Ok(certificate.to_der()?.into())).collect()
}

//! Certificates as operators make them, and a TLS port that presents any certificate.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::x509::{X509, X509Req};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_helpers::certificates::Identity;
use test_helpers::proxy::{Exit, ProxyBuilder};
use test_helpers::tools::run;
use test_helpers::wait;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{ServerConfig, SupportedProtocolVersion};

pub const PASSWORD: &str = "sesame-1234";
pub const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
pub const RSA: &str = "rsa:2048";

/// A folder in which `openssl` and `keytool` are run. It starts with the file `password`.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("password", format!("{PASSWORD}\n"));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.0);
        command
    }

    pub fn run(&self, line: &str) {
        run(&mut self.command(line));
    }

    /// `NAME.crt` and `NAME.key`.
    pub fn identity(&self, name: &str) -> Identity {
        let [certificate_path, private_key_path] = ["crt", "key"].map(|kind| self.path(&format!("{name}.{kind}")));
        Identity { certificate_path, private_key_path }
    }

    /// Self-signed, with CA:TRUE and no alternative names.
    pub fn self_signed(&self, name: &str, common_name: &str, key: &str) -> Identity {
        self.run(&format!(
            "openssl req -x509 -newkey {key} -nodes -subj /CN={common_name} -keyout {name}.key -out {name}.crt"
        ));
        self.identity(name)
    }

    /// X.509 v3, with one extension.
    pub fn v3(&self, name: &str, common_name: &str, issuer: &str, extension: &str) -> Identity {
        self.request(name, common_name, EC);
        self.write("extensions", extension);
        self.run(&format!(
            "openssl x509 -req -in {name}.csr -CA {issuer}.crt -CAkey {issuer}.key -extfile extensions -out {name}.crt"
        ));
        self.with_issuer(name, issuer)
    }

    pub fn v1(&self, name: &str, common_name: &str, issuer: &str) -> Identity {
        self.v1_with(name, common_name, issuer, (EC, MessageDigest::sha256(), 30))
    }

    /// What plain `openssl x509 -req` made before OpenSSL 3.2. It is valid for `days` from yesterday.
    pub fn v1_with(
        &self,
        name: &str,
        common_name: &str,
        issuer: &str,
        (key, digest, days): (&str, MessageDigest, i64),
    ) -> Identity {
        self.request(name, common_name, key);
        let read = |stem, kind| fs::read(self.path(&format!("{stem}.{kind}"))).unwrap();
        let request = X509Req::from_pem(&read(name, "csr")).unwrap();
        let yesterday = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - 86_400;
        let mut builder = X509::builder().unwrap();
        builder.set_subject_name(request.subject_name()).unwrap();
        builder.set_pubkey(&request.public_key().unwrap()).unwrap();
        builder.set_issuer_name(X509::from_pem(&read(issuer, "crt")).unwrap().subject_name()).unwrap();
        builder.set_not_before(&Asn1Time::from_unix(yesterday).unwrap()).unwrap();
        builder.set_not_after(&Asn1Time::from_unix(yesterday + days * 86_400).unwrap()).unwrap();
        builder.sign(&PKey::private_key_from_pem(&read(issuer, "key")).unwrap(), digest).unwrap();
        let certificate = builder.build();
        assert_eq!(certificate.version(), 0, "X.509 counts its versions from 0");
        self.write(&format!("{name}.crt"), certificate.to_pem().unwrap());
        self.with_issuer(name, issuer)
    }

    fn request(&self, name: &str, common_name: &str, key: &str) {
        self.run(&format!(
            "openssl req -new -newkey {key} -nodes -subj /CN={common_name} -keyout {name}.key -out {name}.csr"
        ));
    }

    /// Appends the issuer's chain to `NAME.crt`.
    fn with_issuer(&self, name: &str, issuer: &str) -> Identity {
        let chain = [name, issuer].map(|it| fs::read(self.identity(it).certificate_path).unwrap());
        self.write(&format!("{name}.crt"), chain.concat());
        self.identity(name)
    }
}

/// Presents `identity`, without judging it.
pub fn presenting(identity: &Identity) -> Arc<SingleCertAndKey> {
    let chain = CertificateDer::pem_file_iter(&identity.certificate_path).unwrap().map(Result::unwrap).collect();
    let key = PrivateKeyDer::from_pem_file(&identity.private_key_path).unwrap();
    Arc::new(CertifiedKey::new(chain, default_provider().key_provider.load_private_key(key).unwrap()).into())
}

/// Takes TLS at one address, and passes what is inside to a plain node.
pub struct TlsPort {
    server_names: Arc<Mutex<Vec<Option<String>>>>,
    listener: JoinHandle<()>,
}

impl TlsPort {
    pub async fn open(
        address: SocketAddr,
        node: SocketAddr,
        identity: &Identity,
        version: &'static SupportedProtocolVersion,
    ) -> Self {
        let builder = ServerConfig::builder_with_provider(default_provider().into()).with_protocol_versions(&[version]);
        let config = builder.unwrap().with_no_client_auth().with_cert_resolver(presenting(identity));
        let acceptor = TlsAcceptor::from(Arc::new(config));
        // A process that another test is starting can hold a closed port for a moment.
        let listener = wait::until_ok("the port to be free", async || TcpListener::bind(address).await).await;
        let server_names = Arc::<Mutex<Vec<_>>>::default();
        let seen = server_names.clone();
        let listener = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (handshake, seen) = (acceptor.accept(socket), seen.clone());
                tokio::spawn(async move {
                    let mut client = handshake.await?;
                    seen.lock().unwrap().push(client.get_ref().1.server_name().map(String::from));
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(node).await?).await
                });
            }
        });
        Self { server_names, listener }
    }

    /// The SNI of each handshake since the last call.
    pub fn take_server_names(&self) -> Vec<Option<String>> {
        std::mem::take(&mut self.server_names.lock().unwrap())
    }

    /// Refuses new connections. Those that are open stay so.
    pub async fn close(self) {
        self.listener.abort();
        self.listener.await.unwrap_err();
    }
}

/// A sink's `tls` key that checks names.
pub fn trusting(authority: &Path) -> Value {
    json!({"certificate_authority_path": authority, "verify_hostname": true})
}

pub async fn check(proxy: ProxyBuilder) -> Exit {
    proxy.args(["check", "--connect"]).run_to_exit().await
}

#[track_caller]
pub fn expect(exit: &Exit, code: i32, text: &str) {
    assert!(exit.code == Some(code) && exit.output.contains(text), "expected {code} and {text:?}: {exit:?}");
    assert!(!exit.output.contains(PASSWORD) && !exit.output.contains("Other("), "{exit:?}");
}

//! Which certificates and files are accepted on each side, and the cause that is given for the rest.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use openssl::hash::MessageDigest;
use serde_json::{Value, json};
use test_helpers::certificates::{Authority, Identity};
use test_helpers::proxy::{Exit, ProxyBuilder};
use test_helpers::scripted::ScriptedCluster;
use test_helpers::wire::Client;
use test_helpers::{loopback, wait};
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::backend::{builder, identity_keys};
use crate::tls_tools::{EC, Folder, PASSWORD, RSA, TlsPort, check, expect, presenting, trusting};

const ANSWERS: &str = "answers over TLS";

/// Tries a node at `address` that presents `identity`, over TLS 1.2 and 1.3.
async fn check_node(address: SocketAddr, identity: &Identity, tls: &Value) -> Vec<Exit> {
    let (cluster, mut exits) = (ScriptedCluster::racks(&["rack1"]).start(), Vec::new());
    for version in [&TLS12, &TLS13] {
        let port = TlsPort::open(address, cluster.node(0).address, identity, version).await;
        exits.push(check(builder().single_sink(address).sink_key("tls", tls.clone())).await);
        port.close().await;
    }
    exits
}

/// Presents `identity` to a source that trusts `authorities`. It must be refused for `cause`, if one is given.
async fn check_client(identity: &Identity, authorities: &Path, cause: Option<&str>) {
    let (cluster, own) = (ScriptedCluster::racks(&["rack1"]).start(), Authority::new("proxy"));
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(own.certificate_path()).unwrap()).unwrap();
    for version in [&TLS12, &TLS13] {
        let proxy = builder().single_sink(cluster.node(0).address);
        let mut tls = identity_keys(&own.issue(&[proxy.address().ip()]));
        tls["certificate_authority_path"] = json!(authorities);
        let proxy = proxy.source_key("tls", tls).start().await;
        let config = ClientConfig::builder_with_provider(default_provider().into()).with_protocol_versions(&[version]);
        let config = config.unwrap().with_root_certificates(roots.clone());
        let config = Arc::new(config.with_client_cert_resolver(presenting(identity)));
        let outcome = Client::to(proxy.address()).tls(config).connect().await;
        assert_eq!(outcome.is_ok(), cause.is_none(), "{identity:?}: {:?}", proxy.log());
        if let Some(cause) = cause {
            proxy.wait_for_log(cause).await;
        }
    }
}

#[tokio::test]
async fn version_1_and_self_signed_certificates_are_accepted_from_nodes_and_clients() {
    let (folder, address) = (Folder::new(), loopback::cql_address());
    let ip = &address.ip().to_string();
    let root = folder.self_signed("root", "root", EC).certificate_path;
    folder.v3("middle", "middle", "root", "basicConstraints=CA:TRUE");
    folder.run("openssl x509 -in middle.crt -out middle-alone.crt");
    let own = [folder.self_signed("twin", ip, EC), folder.self_signed("own", ip, EC)];
    let both = folder.write("both.crt", own.each_ref().map(|it| fs::read(&it.certificate_path).unwrap()).concat());
    folder.run(&format!("openssl req -new -newkey {EC} -nodes -subj /CN=old -keyout old.key -out old.csr"));
    folder.run("openssl x509 -req -in old.csr -signkey old.key -out old.crt");

    for (identity, authorities) in [
        (folder.v1_with("rsa", ip, "root", (RSA, MessageDigest::sha256(), 30)), &root),
        (folder.v1("deep", ip, "middle"), &root),
        (folder.identity("deep"), &folder.path("middle-alone.crt")),
        (folder.v1("under-old", ip, "old"), &folder.path("old.crt")),
        (own[0].clone(), &both),
        (own[1].clone(), &both),
        // Only rustls accepts this one: OpenSSL asks more of a key's usage.
        (folder.v3("odd", "odd", "root", &format!("keyUsage=nonRepudiation\nsubjectAltName=IP:{ip}")), &root),
    ] {
        check_node(address, &identity, &trusting(authorities)).await.iter().for_each(|it| expect(it, 0, ANSWERS));
        check_client(&identity, authorities, None).await;
    }
}

#[tokio::test]
async fn bad_certificates_are_refused_from_nodes_and_clients_even_if_names_are_not_checked() {
    let (folder, address) = (Folder::new(), loopback::cql_address());
    let root = folder.self_signed("root", "root", EC).certificate_path;
    folder.self_signed("namesake", "root", EC);
    let good = folder.v1("v1", "v1", "root");
    let other = folder.v3("v3", "v3", "root", "basicConstraints=CA:FALSE");

    for (identity, cause) in [
        (folder.self_signed("stranger", "stranger", EC), "unknown authority"),
        (folder.v1("forged", "any", "namesake"), "unknown authority"),
        (folder.v1_with("expired", "any", "root", (EC, MessageDigest::sha256(), 0)), "has expired"),
        (folder.v1_with("sha1", "any", "root", (EC, MessageDigest::sha1(), 30)), "too weak"),
        (folder.v1("under-v1", "any", "v1"), "not an authority"),
        (folder.v1("under-v3", "any", "v3"), "not an authority"),
        (folder.v3("mail", "any", "root", "extendedKeyUsage=emailProtection"), "another purpose"),
        (Identity { private_key_path: other.private_key_path, ..good }, "did not sign the handshake"),
    ] {
        let tls = json!({"certificate_authority_path": root, "verify_hostname": false});
        check_node(address, &identity, &tls).await.iter().for_each(|it| expect(it, 1, cause));
        check_client(&identity, &root, Some(cause)).await;
    }

    // Being listed among the authorities does not excuse it.
    let expired = folder.identity("expired");
    folder.run("openssl x509 -in expired.crt -out listed.crt");
    check_client(&expired, &folder.path("listed.crt"), Some("has expired")).await;

    let for_clients = folder.v3("client", "any", "root", "extendedKeyUsage=clientAuth");
    check_node(address, &for_clients, &trusting(&root)).await.iter().for_each(|it| expect(it, 1, "another purpose"));
    let for_servers = folder.v3("server", "any", "root", "extendedKeyUsage=serverAuth");
    check_client(&for_servers, &root, Some("another purpose")).await;
}

#[tokio::test]
async fn the_common_name_counts_only_without_alternative_names() {
    let (folder, address) = (Folder::new(), loopback::cql_address());
    let ip = &address.ip().to_string();
    let root = folder.self_signed("root", "root", EC).certificate_path;
    let wildcard = folder.v1("wildcard", "*.db.test", "root");

    for (identity, server_name, code, text) in [
        (folder.v1("named", "db.test", "root"), Some("db.test"), 0, ANSWERS),
        (wildcard.clone(), Some("a.db.test"), 0, ANSWERS),
        (wildcard, Some("a.b.db.test"), 1, "wrong name"),
        (folder.identity("named"), None, 1, r#"wrong name: it is for ["db.test"], and not for 127."#),
        (folder.v1("ip", ip, "root"), Some("db.test"), 1, "wrong name"),
        (folder.v1("any-ip", &ip.replacen("127", "*", 1), "root"), None, 1, "wrong name"),
        (folder.v3("other-ip", ip, "root", "subjectAltName=IP:127.0.0.2"), None, 1, r#"for ["127.0.0.2"]"#),
        (folder.v3("uri", "db.test", "root", "subjectAltName=URI:spiffe://a/b"), Some("db.test"), 1, "wrong name"),
    ] {
        let mut tls = trusting(&root);
        tls["server_name"] = json!(server_name);
        check_node(address, &identity, &tls).await.iter().for_each(|it| expect(it, code, text));
    }
}

fn stores(folder: &Folder, keystore: &str, truststore: &str) -> Value {
    json!({
        "keystore_path": folder.path(keystore),
        "keystore_password_file": folder.path("password"),
        "truststore_path": folder.path(truststore),
        "truststore_password_file": folder.path("password"),
    })
}

fn sink_to(address: SocketAddr, mut tls: Value) -> ProxyBuilder {
    tls["verify_hostname"] = json!(true);
    tls["server_name"] = json!("db.test");
    builder().single_sink(address).sink_key("tls", tls)
}

/// One proxy's sink dials another's source, and both have the same files.
#[tokio::test]
async fn both_sides_present_such_certificates_from_pem_and_pkcs12() {
    let (folder, cluster) = (Folder::new(), ScriptedCluster::racks(&["rack1"]).start());
    let pem = |identity: Identity, authority: &str| {
        let mut tls = identity_keys(&identity);
        tls["certificate_authority_path"] = json!(folder.path(authority));
        tls
    };
    folder.self_signed("root", "root", EC);
    folder.v3("middle", "middle", "root", "basicConstraints=CA:TRUE");
    let (v1, own) = (folder.v1("v1", "db.test", "middle"), folder.self_signed("own", "db.test", EC));
    let export = "openssl pkcs12 -export -passout file:password";
    folder.run(&format!("{export} -in v1.crt -inkey v1.key -out new.p12"));
    folder.run(&format!("{export} -in v1.crt -inkey v1.key -out old.p12 -legacy"));
    folder.run(&format!("{export} -in root.crt -nokeys -out root.p12"));
    let keytool = "keytool -J-XX:TieredStopAtLevel=1 -storepass:file password -alias a -storetype PKCS12";
    folder.run(&format!("{keytool} -genkeypair -keyalg EC -dname CN=db.test -keystore java.p12"));
    folder.run(&format!("{keytool} -importcert -noprompt -file root.crt -keystore java-root.p12"));

    // As Notepad saves it.
    folder.write("password", format!("\u{feff}{PASSWORD}\r\n"));

    for tls in [
        pem(v1, "root.crt"),
        pem(own, "own.crt"),
        stores(&folder, "new.p12", "java-root.p12"),
        stores(&folder, "old.p12", "root.p12"),
        stores(&folder, "java.p12", "java.p12"),
    ] {
        let source = builder().single_sink(cluster.node(0).address).source_key("tls", tls.clone());
        expect(&check(source.clone()).await, 0, "is in date");
        let source = source.start().await;
        let sink = sink_to(source.address(), tls).sink_key("clients_use_certificate_role", json!(true));
        let exit = check(sink).await;
        expect(&exit, 0, ANSWERS);
        expect(&exit, 0, "is in date");
    }
}

#[tokio::test]
async fn an_unusable_store_is_named_with_the_cause_and_without_its_password() {
    let folder = Folder::new();
    folder.self_signed("own", "db.test", EC);
    folder.self_signed("weak", "db.test", "rsa:1024");
    let export = "openssl pkcs12 -export -passout file:password";
    folder.run(&format!("{export} -in own.crt -inkey own.key -out own.p12"));
    folder.run(&format!("{export} -in weak.crt -inkey weak.key -out weak.p12"));
    folder.run(&format!("{export} -in own.crt -nokeys -out keyless.p12"));
    let path = |name| json!(folder.path(name));
    let file = |name, content: &[u8]| json!(folder.write(name, content));

    for (key, value, cause) in [
        ("keystore_password_file", file("wrong", format!("{PASSWORD}!").as_bytes()), "holds the wrong password for"),
        ("truststore_password_file", Value::Null, "own.p12 needs a password"),
        ("keystore_password_file", file("utf-16", b"a\0b\0"), "utf-16: line 1 is not UTF-8 text"),
        ("keystore_path", file("old.jks", b"\xFE\xED\xFE\xED\0\0\0\x02"), "old.jks is a JKS"),
        ("truststore_path", path("own.crt"), "own.crt is not a PKCS#12 file"),
        ("keystore_path", path("keyless.p12"), "keyless.p12 holds no key"),
        ("keystore_path", path("weak.p12"), "weak.p12 must be RSA of 2048"),
        ("keystore_path", Value::Null, "keystore_password_file needs keystore_path"),
        ("certificate_path", path("own.crt"), "but not both"),
        ("certificate_authority_path", path("own.crt"), "but not both"),
    ] {
        let (mut tls, node) = (stores(&folder, "own.p12", "own.p12"), loopback::cql_address());
        tls[key] = value;
        for proxy in [builder().single_sink(node).source_key("tls", tls.clone()), sink_to(node, tls)] {
            expect(&proxy.run_to_exit().await, 1, cause);
        }
    }
}

#[tokio::test]
async fn a_side_with_no_cipher_or_version_in_common_is_reported() {
    let (folder, cluster) = (Folder::new(), ScriptedCluster::racks(&["rack1"]).start());
    let own = folder.self_signed("own", "db.test", RSA);
    let spawn = |line: String| {
        let mut command = tokio::process::Command::from(folder.command(&line));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap()
    };
    for (options, cause) in [
        ("-tls1_2 -cipher AES128-SHA", "no cipher in common"),
        ("-tls1_1 -cipher DEFAULT:@SECLEVEL=0", "no TLS version in common"),
    ] {
        let node = loopback::cql_address();
        let _node = spawn(format!("openssl s_server -www -accept {node} -cert own.crt -key own.key {options}"));
        wait::until_ok("s_server to listen", async || TcpStream::connect(node).await).await;
        expect(&check(sink_to(node, trusting(&own.certificate_path))).await, 1, cause);

        let proxy = builder().single_sink(cluster.node(0).address).source_key("tls", identity_keys(&own)).start().await;
        let _client = spawn(format!("openssl s_client -connect {} {options}", proxy.address()));
        proxy.wait_for_log(cause).await;
    }
}

//! cqlsh prints through the proxy what it prints without it.

use test_helpers::cluster::SUPERUSER;
use test_helpers::drivers::{Login, Options, cqlsh};

use crate::backend::{Backend, builder, identity_keys, unique};

#[tokio::test]
async fn writes_reads_and_describes() {
    let backend = Backend::three_racks().await;
    let node = backend.cluster.node(0).address;
    let proxy = builder().contact_point(node).start().await;
    let owner = unique("owner");
    let write = format!("USE matrix; INSERT INTO items (owner, id, value) VALUES ('{owner}', 1, 'by cqlsh');");
    let read =
        format!("SELECT * FROM matrix.items WHERE owner = '{owner}'; DESCRIBE TABLE matrix.items; SHOW VERSION;");

    let printed = cqlsh(&Options::new(proxy.address()), &format!("{write} {read}")).await.unwrap();

    assert!(printed.contains("by cqlsh") && printed.contains("CREATE TABLE matrix.items"), "{printed}");
    assert_eq!(printed, cqlsh(&Options::new(node), &read).await.unwrap());
}

#[tokio::test]
async fn logs_in_over_tls() {
    let backend = Backend::with_logins().await;
    let authority = backend.cluster.authority();
    let builder = backend.proxy().sink_key("tls", backend.sink_tls());
    let identity = authority.issue(&[builder.address().ip()]);
    let proxy = builder.source_key("tls", identity_keys(&identity)).start().await;
    let options = Options {
        login: Some(Login::new(SUPERUSER, SUPERUSER)),
        authority: Some(authority.certificate_path()),
        ..Options::new(proxy.address())
    };

    let printed = cqlsh(&options, "SELECT rpc_address FROM system.local;").await.unwrap();

    assert!(printed.contains(&format!(" {}\n", proxy.address().ip())), "{printed}");
}

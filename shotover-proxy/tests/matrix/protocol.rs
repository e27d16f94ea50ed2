//! Protocol versions, v5 framing and compression.

use std::net::SocketAddr;

use futures_util::future::join_all;
use serde_json::json;
use test_helpers::cluster::{self, SUPERUSER};
use test_helpers::drivers::{Driver, Login, Options, Session};
use test_helpers::wire::segment::{self, MAX_PAYLOAD};
use test_helpers::wire::{BatchKind, Client, Compression, Header, Request, Version, code, opcode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::backend::{Backend, unique};

const INSERT: &str = "INSERT INTO matrix.items (owner, id, value) VALUES (?, ?, ?)";
const SELECT: &str = "SELECT value FROM matrix.items WHERE owner = ? AND id = ?";

const DIALECTS: [(Version, Compression); 8] = [
    (Version::V3, Compression::None),
    (Version::V3, Compression::Lz4),
    (Version::V3, Compression::Snappy),
    (Version::V4, Compression::None),
    (Version::V4, Compression::Lz4),
    (Version::V4, Compression::Snappy),
    (Version::V5, Compression::None),
    (Version::V5, Compression::Lz4),
];

#[tokio::test]
async fn drivers_settle_on_the_version_that_they_get_directly() {
    compare_default_versions(cluster::Version::V5_0).await;
}

#[tokio::test]
#[ignore = "a slower variation; run by `./dev test --full`"]
async fn drivers_settle_on_the_version_that_they_get_directly_from_4_1() {
    compare_default_versions(cluster::Version::V4_1).await;
}

async fn compare_default_versions(release: cluster::Version) {
    let backend = Backend::get(release, true).await;
    let proxy = backend.proxy().start().await;
    for &driver in Driver::ALL {
        let direct = default_version(driver, backend.cluster.node(0).address, backend).await;
        assert_eq!(default_version(driver, proxy.address(), backend).await, direct, "{driver}");
    }
}

/// As the node sees it, which works for drivers that do not tell: the proxy speaks its client's version.
async fn default_version(driver: Driver, address: SocketAddr, backend: &Backend) -> u8 {
    let options = Options { login: Some(Login::new(SUPERUSER, SUPERUSER)), ..Options::new(address) };
    let mut session = Session::connect(driver, &options).await.unwrap();
    let (tap, owner) = (backend.cluster.tap(), unique("owner"));
    session.execute(format!("SELECT id FROM matrix.items WHERE owner = '{owner}'")).await.unwrap();
    let query = tap.requests().into_iter().find(|request| request.contains(owner.as_bytes())).unwrap();
    let version = query.envelope.header.version_byte;
    assert!(session.protocol_version().await.unwrap().is_none_or(|told| told == version), "{driver}");
    version
}

#[tokio::test]
async fn other_versions_are_refused_in_the_words_that_drivers_look_for() {
    let backend = Backend::three_racks().await;
    let proxy = backend.proxy().start().await;
    let words = |number| format!("Invalid or unsupported protocol version ({number}); supported versions are (3/v3,");

    for number in [0x42, 0x41, 7] {
        for address in [backend.cluster.node(0).direct_address, proxy.address()] {
            let mut client = Client::to(address).open().await.unwrap();
            let header = Header { version_byte: number, ..Header::request(Version::V4, 9, opcode::OPTIONS) };
            client.send_bytes(&header.to_bytes(0)).await.unwrap();
            let reply = client.receive().await.unwrap();
            let error = reply.error().unwrap();
            assert_eq!((reply.envelope.header.version_byte, reply.stream()), (0x85, 9));
            assert!(error.code == code::PROTOCOL_ERROR && error.message.starts_with(&words(number)), "{error}");
        }
    }

    // v2 has a header of eight bytes, and can read no other.
    let mut socket = TcpStream::connect(proxy.address()).await.unwrap();
    socket.write_all(&[2, 0, 0, opcode::OPTIONS, 0, 0, 0, 0]).await.unwrap();
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply).await.unwrap();
    assert_eq!(reply[..4], [0x82, 0, 0, opcode::ERROR]);
    assert!(String::from_utf8_lossy(&reply).contains(&words(2)), "{reply:?}");
}

#[tokio::test]
async fn snappy_is_refused_on_v5_as_a_node_refuses_it() {
    let backend = Backend::three_racks().await;
    let proxy = backend.proxy().start().await;
    for address in [backend.cluster.node(0).direct_address, proxy.address()] {
        let mut client = Client::to(address).version(Version::V5).open().await.unwrap();
        let error = client.startup(Compression::Snappy).await.unwrap().error().unwrap();
        assert_eq!(error.code, code::PROTOCOL_ERROR);
        assert!(error.message.contains("Snappy compression is not supported in protocol V5"), "{error}");
    }
}

/// One write holds many small envelopes, some about as large as a segment and one of several.
#[tokio::test]
async fn clients_of_all_versions_and_compressions_share_a_proxy() {
    let proxy = Backend::three_racks().await.proxy().start().await;
    let lengths = (0..100).chain((MAX_PAYLOAD - 120..MAX_PAYLOAD).step_by(20)).chain([3 * MAX_PAYLOAD, 1]);
    let lengths: Vec<usize> = lengths.collect();

    join_all(DIALECTS.map(async |(version, compression)| {
        let mut client = Client::to(proxy.address()).version(version).compression(compression).connect().await.unwrap();
        let (insert, select) = (client.prepare(INSERT).await.unwrap(), client.prepare(SELECT).await.unwrap());
        let owner = unique("owner");
        let random = |&length| std::iter::repeat_with(fastrand::alphanumeric).take(length).collect();
        let rows: Vec<(i32, String)> = (0..).zip(lengths.iter().map(random)).collect();

        let writes = rows.iter().map(|(id, value)| insert.execute().value(&*owner).value(*id).value(&**value));
        for reply in client.pipeline(writes).await.unwrap() {
            reply.void().unwrap();
        }
        let reads = rows.iter().map(|(id, _)| select.execute().value(&*owner).value(*id));
        for (reply, (id, value)) in client.pipeline(reads).await.unwrap().iter().zip(&rows) {
            let stored: String = reply.rows().unwrap().get(0, "value").unwrap();
            assert!(stored == *value, "row {id} came back changed on {version:?} with {compression:?}");
        }
    }))
    .await;
}

#[tokio::test]
async fn a_segment_with_a_wrong_checksum_closes_only_its_client() {
    let backend = Backend::three_racks().await;
    let proxy = backend.proxy().allow("CRC").allow("checksum").start().await;
    let connector = Client::to(proxy.address()).version(Version::V5);
    let mut neighbour = connector.connect().await.unwrap();
    let (tap, owner) = (backend.cluster.tap(), unique("owner"));
    let write = Request::query(format!("INSERT INTO matrix.items (owner, id) VALUES ('{owner}', 1)"));
    let mut intact = Vec::new();
    segment::write(&mut intact, &write.encode(Version::V5, 1).to_bytes(), true, false);

    let (header_checksum, payload_checksum) = (3, intact.len() - 1);
    for position in [header_checksum, payload_checksum] {
        let mut damaged = intact.clone();
        damaged[position] ^= 1;
        let mut client = connector.connect().await.unwrap();
        client.send_bytes(&damaged).await.unwrap();
        let codes: Vec<_> = client.until_closed().await.unwrap().iter().map(|reply| reply.error_code()).collect();
        assert_eq!(codes, [Some(code::PROTOCOL_ERROR)]);
    }

    neighbour.send_bytes(&intact).await.unwrap();
    neighbour.receive().await.unwrap().void().unwrap();
    assert_eq!(tap.nodes_that_received(&owner).len(), 1);
}

#[tokio::test]
async fn the_size_limit_applies_to_what_a_request_decompresses_to() {
    const LIMIT: usize = 64 << 10;
    let backend = Backend::three_racks().await;
    let builder = backend.proxy().source_key("limits", json!({"max_request_bytes": LIMIT}));
    let proxy = builder.allow("max_request_bytes").start().await;
    let tap = backend.cluster.tap();

    for (version, compression) in DIALECTS.into_iter().filter(|dialect| dialect.1 != Compression::None) {
        let mut client = Client::to(proxy.address()).version(version).compression(compression).connect().await.unwrap();
        let owner = unique("owner");
        let write = |length| Request::query(INSERT).value(&*owner).value(1).value("x".repeat(length));

        client.call(write(LIMIT - 1000)).await.unwrap().void().unwrap();
        let error = client.call(write(4 * LIMIT)).await.unwrap().error().unwrap();

        assert!(error.message.contains("max_request_bytes"), "{version:?} with {compression:?}: {error}");
        assert_eq!(tap.nodes_that_received(&owner).len(), 1);
    }
}

/// Both keyspaces have a table `items`, with different columns.
#[tokio::test]
async fn a_v5_request_may_name_a_keyspace_for_itself_alone() {
    let backend = Backend::three_racks().await;
    let proxy = backend.proxy().start().await;
    for address in [backend.cluster.node(0).direct_address, proxy.address()] {
        let mut client = Client::to(address).version(Version::V5).keyspace("no_quorum").connect().await.unwrap();
        let owner = unique("owner");
        let mut call = async |request: Request| client.call(request).await.unwrap();

        let insert = format!("INSERT INTO items (owner, id, value) VALUES ('{owner}', 1, 'here')");
        call(Request::batch(BatchKind::Logged).statement(&*insert).keyspace("matrix")).await.void().unwrap();
        let select = "SELECT value FROM items WHERE owner = ?";
        let prepared = call(Request::prepare(select).keyspace("matrix")).await.prepared().unwrap();
        for read in [Request::query(select).keyspace("matrix"), prepared.execute()] {
            assert_eq!(call(read.value(&*owner)).await.rows().unwrap().rows, [["here".into()]]);
        }
        assert_eq!(call(Request::query(select).value(&*owner)).await.error_code(), Some(code::INVALID));

        let any_row = Request::prepare("SELECT * FROM items LIMIT 1");
        let in_matrix = call(any_row.clone().keyspace("matrix")).await.prepared().unwrap();
        let in_session = call(any_row).await.prepared().unwrap();
        assert_eq!(call(in_matrix.execute()).await.rows().unwrap().column_names(), ["owner", "id", "value"]);
        assert_eq!(call(in_session.execute()).await.rows().unwrap().column_names(), ["id"]);

        let peers = call(Request::query("SELECT peer FROM peers").keyspace("system")).await.rows().unwrap();
        assert_eq!(peers.len(), if address == proxy.address() { 0 } else { 2 });
    }
}

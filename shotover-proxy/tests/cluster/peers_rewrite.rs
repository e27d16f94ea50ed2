//! CassandraPeersRewrite in front of a node that has peers.

use crate::support::*;
use anyhow::Result;
use serde_json::json;
use test_helpers::wire::{Client, Request, Value, Version};

const PORT: i32 = 19042;
const PEERS: &str = "SELECT peer, peer_port, native_port AS p, tokens FROM system.peers_v2";
const NATIVE_PORT: usize = 2;

#[tokio::test]
async fn the_peers_rewrite_leaves_a_real_nodes_answers_readable() -> Result<()> {
    let cluster = shared().await;
    let mut expected = direct(&cluster, 0).await?.call(PEERS).await?.rows()?;
    assert_eq!(expected.column::<i32>("p")?, vec![9042; cluster.nodes().len() - 1]);
    expected.rows.iter_mut().for_each(|row| row[NATIVE_PORT] = Value::from(PORT));

    let rewrite = json!({"CassandraPeersRewrite": {"port": PORT}});
    let proxy = proxy().single_sink(cluster.node(0).address).transform(rewrite).start().await;
    for version in [Version::V3, Version::V4, Version::V5] {
        let mut client = Client::to(proxy.address()).version(version).connect().await?;
        let prepared = client.prepare(PEERS).await?;
        for request in [Request::query(PEERS), prepared.execute(), prepared.execute().skip_metadata()] {
            let found = client.call(request.clone()).await?.rows()?;
            assert_eq!(found.column_names(), expected.column_names(), "{version:?} {request:?}");
            assert_eq!(found.rows, expected.rows, "{version:?} {request:?}");
        }
    }
    Ok(())
}

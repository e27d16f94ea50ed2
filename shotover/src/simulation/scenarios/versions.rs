//! Nodes that speak other protocol versions than their peers or the client.

use crate::simulation::{Rig, simulate};
use serde_json::json;
use test_helpers::rig::{is_error, is_row_of, one_node, read, served, three_racks, write};
use test_helpers::scripted::{Fault, KEYSPACE, Quirks, READ, ScriptedNode, WRITE};
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Compression, Request, ServerError, Version, code};

fn lack(nodes: &[ScriptedNode], lacks_versions: &'static [Version]) {
    nodes.iter().for_each(|node| node.set_quirks(Quirks { lacks_versions, ..Quirks::default() }));
}

#[test]
fn a_v5_client_is_served_by_the_replica_that_stops_at_v4() {
    simulate(async || {
        let cluster = three_racks().keyspace(KEYSPACE, 1).start();
        lack(&cluster.nodes()[1..], &[Version::V5]);
        let rig = Rig::before(cluster, |proxy| proxy).await;
        let mut client = rig.client_of(Version::V5).await?;
        let (reading, writing) = (client.prepare(READ).await?, client.prepare(WRITE).await?);
        rig.cluster.nodes().iter().for_each(ScriptedNode::forget_statements);

        for key in (0..20).map(|number| format!("same {number}")) {
            let key = key.as_str();
            is_row_of(&client.call(reading.execute().value(key).page_size(10)).await?, key)?;
            let unqualified = Request::query("SELECT key, value FROM items WHERE key = ?").keyspace(KEYSPACE);
            is_row_of(&client.call(unqualified.value(key)).await?, key)?;
            let batch = Request::batch(BatchKind::Logged).statement(&writing).value(key).value("value");
            client.call(batch.timestamp(7)).await?.void()?;

            let ran = rig.cluster.received(|it| it.ran && it.has_key(key));
            assert!(ran.len() == 3 && ran.iter().all(|it| it.node == ran[0].node), "{ran:?}");
            assert_eq!((ran[0].request.parameters.page_size, ran[2].request.parameters.timestamp), (Some(10), Some(7)));
        }
        assert!(rig.cluster.count(|it| it.touches_items() && it.version == Version::V4) > 10);
        Ok(())
    });
}

#[test]
fn a_v5_client_keeps_its_version_and_gets_v5_replies_when_only_v4_nodes_are_left() {
    simulate(async || {
        let cluster = three_racks().start();
        lack(&cluster.nodes()[1..], &[Version::V5]);
        let rig = Rig::before(cluster, |proxy| proxy).await.expecting_trouble();
        rig.client_of(Version::V5).await?;
        rig.cluster.stop(0).await;
        wait::until("another control node", async || {
            rig.cluster.count(|it| it.node > 0 && it.is_query_containing("peers")) > 0
        })
        .await;

        let mut client = rig.client_of(Version::V5).await?;
        let statement = client.prepare(READ).await?;
        assert_eq!(statement.result_metadata_id.len(), 16);
        is_row_of(&client.call(statement.execute().value("key").skip_metadata()).await?, "key")?;
        is_error(&client.call(read("key").now_in_seconds(1)).await?, code::UNAVAILABLE, "now_in_seconds")?;

        let unqualified = Request::query("SELECT key, value FROM items WHERE key = ?").value("key");
        is_error(&client.call(unqualified.keyspace("missing")).await?, code::INVALID, "keyspace")?;
        is_row_of(&client.call(read("key").keyspace("missing")).await?, "key")?;

        let details = b"\0\x08\0\0\0\0\0\0\0\x01\0\x03CAS".to_vec();
        let timeout = ServerError { details: details.clone(), ..ServerError::new(code::WRITE_TIMEOUT, "timed out") };
        rig.cluster.inject(Fault::Fail(timeout));
        assert_eq!(client.call(write("key")).await?.error()?.details, [details, vec![0, 0]].concat());
        Ok(())
    });
}

#[test]
fn a_mirror_that_stops_at_v4_gets_a_v5_clients_writes() {
    simulate(async || {
        let mirror = one_node().start();
        lack(mirror.nodes(), &[Version::V5]);
        let tee = json!({"Tee": {"chain": [{"CassandraSinkSingle": {"remote_address": mirror.node(0).address}}]}});
        let rig = Rig::start_with(one_node(), |proxy| proxy.transform(tee)).await;
        let mut client = rig.client_of(Version::V5).await?;
        let statement = client.prepare(WRITE).await?;
        for request in [write("key"), statement.execute().value("key").value("value")] {
            client.call(request).await?.void()?;
        }
        wait::until("both writes to reach the mirror", async || mirror.nodes_that_ran("key").len() == 2).await;
        Ok(())
    });
}

#[test]
fn a_cluster_that_speaks_only_one_version_is_found_and_served() {
    for (only, lacks) in [(Version::V3, &[Version::V4, Version::V5]), (Version::V5, &[Version::V3, Version::V4])] {
        simulate(async || {
            let cluster = three_racks().role("ann", "secret").start();
            lack(cluster.nodes(), lacks);
            let rig = Rig::before(cluster, |proxy| proxy).await.expecting_trouble();
            let connector = rig.connector().login("ann", "secret");
            let mut client = connector.clone().version(only).connect().await?;
            served(&mut client).await?;
            client.call("SELECT schema_version FROM system.local WHERE key='local'").await?.rows()?;

            let refusal = async { served(&mut connector.connect().await?).await }.await.expect_err("v4 was served");
            assert!(format!("{refusal:#}").contains("protocol v"), "{refusal:#}");
            Ok(())
        });
    }
}

#[test]
fn max_protocol_version_caps_what_new_clients_are_offered() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let mut established = rig.client_of(Version::V5).await?;
        rig.proxy.reload(|proxy| proxy.source_key("max_protocol_version", json!(4))).await?;
        established.call(Request::options()).await?.supported()?;

        let supported = rig.client().await?.call(Request::options()).await?.supported()?;
        assert_eq!(supported["PROTOCOL_VERSIONS"], ["3/v3", "4/v4"]);
        let mut refused = rig.connector().version(Version::V5).open().await?;
        refused.send(Request::startup(&[("COMPRESSION", Compression::Lz4.name().unwrap())])).await?;
        is_error(&refused.receive().await?, code::PROTOCOL_ERROR, "Invalid or unsupported protocol version (5)")?;

        let mistake = rig.proxy.reload(|proxy| proxy.source_key("max_protocol_version", json!(6))).await.unwrap_err();
        assert!(format!("{mistake:#}").contains("must be 3, 4 or 5"), "{mistake:#}");
        Ok(())
    });
}

#[test]
fn a_control_node_that_stops_at_v4_does_not_keep_v5_from_clients() {
    simulate(async || {
        let cluster = three_racks().start();
        lack(&cluster.nodes()[..1], &[Version::V5]);
        let rig = Rig::before(cluster, |proxy| proxy).await;
        let mut client = wait::until_ok("v5 to be offered", async || rig.client_of(Version::V5).await).await;
        assert_eq!(rig.route(&mut client).await?, [0]);
        Ok(())
    });
}

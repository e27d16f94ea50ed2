//! Learning the cluster while it is down, changing or untidy.

use crate::simulation::{Rig, simulate};
use anyhow::Result;
use serde_json::json;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;
use test_helpers::rig::{RunningProxy, read, served, table_created, three_racks};
use test_helpers::scripted::{Fault, KEYSPACE, Row, Rule, ScriptedNode, ScriptedSpec};
use test_helpers::wire::{Event, Message, Request, Value, code};
use test_helpers::{loopback, wait};

/// With one replica of each key, and only node 0 as a contact point.
async fn finds_every_node(nodes: ScriptedSpec, rule: Option<Rule>) -> Result<Rig> {
    let cluster = nodes.keyspace(KEYSPACE, 1).start();
    rule.into_iter().for_each(|rule| cluster.inject(rule));
    let first = json!([cluster.node(0).address]);
    let rig = Rig::before(cluster, |proxy| proxy.sink_key("first_contact_points", first)).await;
    let mut client = rig.client().await?;
    for node in 0..3 {
        rig.wait_until_routed_to(node, &mut client).await;
    }
    Ok(rig)
}

#[test]
fn the_proxy_starts_while_the_cluster_is_down() {
    simulate(async || {
        let cluster = three_racks().start();
        for node in 0..3 {
            cluster.stop(node).await;
        }
        let rig = Rig::before(cluster, |proxy| proxy).await.expecting_trouble();
        rig.wait_for_log_about(0, "refused").await;
        assert!(rig.client().await.is_err());

        rig.cluster.start(2);
        let mut client = wait::until_ok("a client to be served", async || rig.client().await).await;
        rig.cluster.start(0);
        rig.wait_until_routed_to(0, &mut client).await;
        Ok(())
    });
}

#[test]
fn a_client_outlasts_the_loss_of_the_whole_cluster() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut client = rig.client().await?;
        for node in 0..3 {
            rig.cluster.stop(node).await;
        }
        assert!(served(&mut client).await.is_err());

        (0..3).for_each(|node| rig.cluster.start(node));
        rig.wait_until_routed_to(0, &mut client).await;
        Ok(())
    });
}

#[test]
fn another_node_takes_over_from_the_only_contact_point() {
    simulate(async || {
        let rig = finds_every_node(three_racks(), None).await?.expecting_trouble();
        let mut client = rig.client().await?;
        client.call(Request::register(&["SCHEMA_CHANGE"])).await?.ok()?;

        rig.cluster.stop(0).await;
        wait::until("a new control connection", async || {
            rig.cluster.count(|it| it.node != 0 && matches!(it.request.message, Message::Register(_))) > 0
        })
        .await;
        let event = table_created("items");
        rig.cluster.announce(&event);
        assert_eq!(client.event().await?, event);
        rig.client().await.map(drop)
    });
}

#[test]
fn gossip_gets_an_unused_node_tried_but_never_takes_one_out() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        rig.client().await?;
        let accepted = rig.cluster.node(1).accepted_connections();
        rig.cluster.stop(2).await;
        for node in [1, 2] {
            rig.cluster.announce(&Event::Status { change: "DOWN".into(), node: rig.cluster.node(node).address });
        }
        rig.wait_for_log_about(2, "is down").await;
        wait::until("the live node to be tried", async || rig.cluster.node(1).accepted_connections() > accepted).await;
        assert!(rig.log_about(1, "is down").is_empty());
        Ok(())
    });
}

fn dirty(node: &ScriptedNode, rows: &mut Vec<Row>) {
    let nobody = IpAddr::from(loopback::reserve());
    rows.push(Row::from([("peer", nobody.into()), ("peer_port", 7000.into())]));
    for column in ["host_id", "data_center", "rack", "tokens"] {
        let mut incomplete = rows[0].clone();
        incomplete.insert(column, Value::Null);
        rows.insert(1, incomplete);
    }
    rows.extend([rows[0].clone(), node.row()]);
    rows.reverse();
    for row in rows.iter_mut().filter(|row| row.get("rack") == Some(&"rack3".into())) {
        row.extend(["native_address", "rpc_address"].map(|name| (name, IpAddr::from(Ipv4Addr::UNSPECIFIED).into())));
    }
}

#[test]
fn nulls_duplicates_itself_and_a_wildcard_among_the_peers_do_not_change_the_ring() {
    simulate(async || {
        let clean = finds_every_node(three_racks(), None).await?;
        let dirty = finds_every_node(three_racks().edit_peers(dirty), None).await?;
        dirty.proxy.allow("peers");

        for rig in [&clean, &dirty] {
            let reads = (0..200).map(|key| read(&format!("same {key}")));
            rig.client().await?.pipeline(reads).await?;
        }
        for key in (0..200).map(|key| format!("same {key}")) {
            assert_eq!(dirty.cluster.nodes_that_ran(&key), clean.cluster.nodes_that_ran(&key), "{key}");
        }
        Ok(())
    });
}

#[test]
fn invalid_in_any_words_makes_discovery_fall_back_from_peers_v2() {
    simulate(async || {
        let rule = Fault::refuse(code::INVALID, "nicht vorhanden").when(|it| it.is_query_containing("peers_v2"));
        finds_every_node(three_racks(), Some(rule)).await.map(drop)
    });
}

#[test]
fn a_cluster_that_will_not_list_its_triggers_or_functions_is_routed_to() {
    // Only an error that may pass is worth another try.
    for (table, code, is_asked_again) in [
        ("system_schema.triggers", code::INVALID, false),
        ("system_schema.functions", code::UNAUTHORIZED, false),
        ("system_schema.triggers", code::SERVER_ERROR, true),
    ] {
        simulate(async || {
            let rule = Fault::refuse(code, "no").when(move |it| it.is_query_containing(table));
            let rig = finds_every_node(three_racks(), Some(rule)).await?;
            rig.proxy.allow("Fewer writes can be resent");
            tokio::time::sleep(Duration::from_secs(40)).await;
            assert_eq!(rig.cluster.count(|it| it.is_query_containing(table)) > 1, is_asked_again, "{table} {code}");
            Ok(())
        });
    }
}

#[test]
fn the_usual_words_under_another_code_do_not() {
    simulate(async || {
        let cluster = three_racks().start();
        let fault = Fault::refuse(code::SERVER_ERROR, "table peers_v2 does not exist");
        cluster.inject(fault.when(|it| it.is_query_containing("peers_v2")).times(1));
        let rig = Rig::before(cluster, |proxy| proxy).await.expecting_trouble();

        wait::until_ok("a client to be served", async || rig.client().await).await;
        assert!(rig.cluster.count(|it| it.is_query_containing("peers_v2") && it.ran) > 0, "it gave up on peers_v2");
        Ok(())
    });
}

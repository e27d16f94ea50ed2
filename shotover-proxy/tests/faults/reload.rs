//! SIGHUP and `--watch`.

use crate::http::{self, with_http};
use crate::rig::{Rig, is_error, is_row_of, one_node, read, served, table_created, with_tls};
use crate::writers;
use anyhow::{Result, ensure};
use serde_json::json;
use std::fs;
use std::os::unix::fs::symlink;
use test_helpers::certificates::Authority;
use test_helpers::janitor::Janitor;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::scripted::{Gate, READ, Received, WRITE};
use test_helpers::wire::{Client, Request, code};
use test_helpers::{loopback, wait};

/// A change that an open connection can see.
fn with_small_requests(proxy: ProxyBuilder) -> ProxyBuilder {
    proxy.source_key("limits", json!({"max_request_bytes": 1000}))
}

async fn refuses_large_requests(client: &mut Client) -> Result<()> {
    let reply = client.call(Request::query(WRITE).value("key").value(vec![0; 2000])).await?;
    is_error(&reply, code::INVALID, "max_request_bytes")
}

#[tokio::test]
async fn twenty_reloads_under_steady_writes_fail_none_and_repeat_none() -> Result<()> {
    let mut rig = writers::rig(|proxy| proxy).await;
    // Every other one changes the sink, which replaces its pools and its control connection.
    writers::keep_writing_through(&mut rig, 20, async |proxy, number| {
        proxy.reload(|files| files.sink_key("connect_timeout_ms", json!(9000 + number / 2))).await;
    })
    .await
}

#[tokio::test]
async fn the_next_request_takes_the_new_chain_while_one_in_flight_ends_on_the_old() -> Result<()> {
    let (mut rig, new) = (Rig::start(one_node()).await, one_node().start());
    let (mut client, gate) = (rig.client().await?, Gate::default());
    let statement = client.prepare(READ).await?;
    rig.cluster.inject(gate.hold().on_key("before"));
    client.send(read("before")).await?;
    rig.wait_until_received("before", 1).await;

    rig.proxy.reload(|files| files.sink_key("first_contact_points", json!(new.addresses()))).await;
    is_row_of(&client.call(statement.execute().value("after")).await?, "after")?;
    gate.open();
    is_row_of(&client.receive().await?, "before")?;

    assert_eq!((new.nodes_that_received("before").len(), new.nodes_that_ran("after").len()), (0, 1));
    wait::until("the old cluster to be let go", async || rig.cluster.node(0).open_connections() == 0).await;
    Ok(())
}

#[tokio::test]
async fn an_unchanged_sink_keeps_its_pools_and_statements() -> Result<()> {
    let mut rig = Rig::start(one_node()).await;
    let mut client = rig.client().await?;
    let statement = client.prepare(READ).await?;
    client.call(statement.execute().value("key")).await?.rows()?;

    rig.proxy.reload(with_small_requests).await;
    refuses_large_requests(&mut client).await?;
    client.call(statement.execute().value("key")).await?.rows()?;

    let reads = rig.cluster.received(|it| it.has_key("key"));
    assert_eq!(reads[0].connection, reads[1].connection);
    assert_eq!(rig.cluster.count(Received::is_prepare), 1);
    Ok(())
}

#[tokio::test]
async fn a_registered_client_hears_the_events_of_its_new_sink() -> Result<()> {
    let (mut rig, new) = (Rig::start(one_node()).await, one_node().start());
    let mut client = rig.client().await?;
    client.call(Request::register(&["SCHEMA_CHANGE"])).await?.ok()?;

    rig.proxy.reload(|files| files.sink_key("first_contact_points", json!(new.addresses()))).await;
    served(&mut client).await?;
    new.announce(&table_created("new"));
    assert_eq!(client.event().await?, table_created("new"));
    Ok(())
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_is_reported() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), with_http).await;
    let mut client = rig.client().await?;
    let mut good = json!(null);
    rig.proxy.rewrite(|files| {
        good = with_small_requests(files.clone()).topology();
        files
    });
    let with_second_source = |key: &str, value| {
        let (mut topology, mut second) = (good.clone(), good["sources"][0].clone());
        second["Cassandra"]["name"] = json!("second");
        second["Cassandra"]["listen_addr"] = json!(loopback::cql_address());
        second["Cassandra"][key] = value;
        topology["sources"].as_array_mut().unwrap().push(second);
        topology.to_string()
    };
    let taken = rig.cluster.node(0).address;
    let missing_files = json!({"certificate_path": "missing.crt", "private_key_path": "missing.key"});

    for (text, cause) in [
        ("sources: [".to_owned(), "topology.yaml"),
        (with_second_source("colour", json!("blue")), "colour"),
        (with_second_source("tls", missing_files), "missing."),
        (with_second_source("listen_addr", json!(taken)), &taken.to_string()),
    ] {
        fs::write(rig.proxy.topology_path(), text)?;
        let complaint = rig.proxy.try_reload().await.expect_err(cause);
        assert!(complaint.contains(cause), "{complaint:?} does not name {cause}");
        assert!(refuses_large_requests(&mut client).await.is_err(), "the good half of the file was applied");
        rig.client().await?;
    }
    let (_, metrics) = http::get(rig.proxy.address(), "/metrics").await?;
    assert!(metrics.contains("shotover_reloads_total{outcome=\"failure\"} 4\n"), "{metrics}");
    assert!(metrics.contains("shotover_last_reload_successful 0\n"), "{metrics}");

    rig.proxy.reload(|same| same).await;
    assert!(http::get(rig.proxy.address(), "/metrics").await?.1.contains("shotover_last_reload_successful 1\n"));
    Ok(())
}

#[tokio::test]
async fn a_lower_limit_on_prepared_statements_applies_at_once() -> Result<()> {
    let mut rig = Rig::start(one_node()).await;
    let mut client = rig.client().await?;
    let (older, newer) = (client.prepare(WRITE).await?, client.prepare(READ).await?);
    rig.proxy.reload(|files| files.config_key("limits", json!({"max_prepared_statements": 1}))).await;
    rig.proxy.wait_for_complaint("max_prepared_statements (1)").await;
    is_error(&client.call(older.execute().value("key").value("value")).await?, code::UNPREPARED, "")?;
    is_row_of(&client.call(newer.execute().value("key")).await?, "key")
}

#[tokio::test]
async fn a_source_can_move_to_another_address() -> Result<()> {
    let mut rig = Rig::start(one_node()).await;
    let (old_address, mut client, gate) = (rig.connector(), rig.client().await?, Gate::default());
    rig.cluster.inject(gate.hold().on_key("held"));
    client.send(read("held")).await?;
    rig.wait_until_received("held", 1).await;

    rig.proxy.reload(|files| files.listen(loopback::cql_address())).await;
    rig.client().await?;
    assert!(old_address.open().await.is_err());
    gate.open();
    is_row_of(&client.until_closed().await?[0], "held")
}

#[tokio::test]
async fn certificates_are_read_again_and_open_connections_stay() -> Result<()> {
    let (old, new, address) = (Authority::new("old"), Authority::new("new"), loopback::cql_address());
    let (in_use, renewed) = (old.issue(&[address.ip()]), new.issue(&[address.ip()]));
    let mut rig = Rig::start_with(one_node(), |proxy| with_tls(proxy.listen(address), &in_use)).await;
    let mut established = rig.connector().tls(old.client_config(None)).connect().await?;

    fs::copy(&renewed.certificate_path, &in_use.certificate_path)?;
    fs::copy(&renewed.private_key_path, &in_use.private_key_path)?;
    rig.proxy.reload(|same| same).await;
    served(&mut rig.connector().tls(new.client_config(None)).connect().await?).await?;
    served(&mut established).await.map(drop)
}

#[tokio::test]
async fn watch_reloads_a_file_that_changes() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), |proxy| proxy.args(["--watch"])).await;
    let mut client = rig.client().await?;
    rig.proxy.rewrite(with_small_requests);
    wait::until_ok("the new limit", async || refuses_large_requests(&mut client).await).await;
    Ok(())
}

/// The kubelet points the file at `..data/`, and swaps that link to a new folder.
#[tokio::test]
async fn watch_follows_the_symlink_swap_of_a_config_map() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), |proxy| proxy.args(["--watch"])).await;
    let mut client = rig.client().await?;
    let mut versions = Vec::new();
    rig.proxy.rewrite(|files| {
        versions = vec![with_small_requests(files.clone()).topology(), files.topology()];
        files
    });
    let file = rig.proxy.topology_path();
    let relink = |target: &str, name: &str| {
        symlink(target, file.with_file_name("link"))?;
        fs::rename(file.with_file_name("link"), file.with_file_name(name))
    };

    for (index, topology) in versions.iter().enumerate() {
        let folder = format!("..{index}");
        fs::create_dir(file.with_file_name(&folder))?;
        fs::write(file.with_file_name(&folder).join("topology.yaml"), topology.to_string())?;
        relink(&folder, "..data")?;
        if index == 0 {
            relink("..data/topology.yaml", "topology.yaml")?;
        }
        wait::until_ok("the swap to take effect", async || {
            ensure!(refuses_large_requests(&mut client).await.is_ok() == (index == 0), "the limit is as before");
            Ok(())
        })
        .await;
    }
    Ok(())
}

#[tokio::test]
async fn a_reload_or_an_upgrade_with_a_mistyped_contact_point_authority_or_password_is_refused() -> Result<()> {
    let (right, wrong, janitor) = (Authority::new("right"), Authority::new("wrong"), Janitor::new());
    let credentials = |password: &str| {
        let path = janitor.folder().join(password);
        fs::write(&path, format!("username: ann\npassword: {password}\n")).map(|()| json!(path))
    };
    let trusting = |authority: &Authority| {
        let path = authority.certificate_path();
        json!({"certificate_authority_path": path, "verify_hostname": true})
    };
    let (secret, nowhere) = (credentials("secret")?, loopback::cql_address());
    let mut rig = Rig::start_with(one_node().role("ann", "secret").tls(&right), |proxy| {
        proxy.upgradable().sink_key("tls", trusting(&right)).sink_key("credentials_file", secret)
    })
    .await;
    let (connector, mut good) = (rig.connector().login("ann", "secret"), None);
    let mut client = connector.connect().await?;
    rig.proxy.rewrite(|files| good.insert(files).clone());
    rig.proxy.allow("The upgrade failed");

    for (key, value, cause) in [
        ("first_contact_points", json!([nowhere]), "refused"),
        ("tls", trusting(&wrong), "certificate"),
        ("credentials_file", credentials("sceret")?, "rejected the login"),
    ] {
        rig.proxy.rewrite(|_| good.clone().unwrap().sink_key(key, value));
        let refusal = rig.proxy.try_reload().await.expect_err(key);
        assert!(refusal.contains(cause) && !refusal.contains("sceret"), "{refusal}");
        let mut successor = rig.proxy.spawn_successor(|same| same);
        assert!(successor.wait_for_complaint("Failed to start").await.message.contains(cause));
        assert_eq!(successor.wait_for_exit().await.code(), Some(1));
        served(&mut client).await?;
        served(&mut connector.connect().await?).await?;
    }

    rig.proxy.allow("");
    rig.cluster.stop(0).await;
    rig.proxy.try_reload().await.expect("the old cluster is out of reach too");
    rig.proxy.upgrade().await;
    Ok(())
}

#[tokio::test]
async fn after_a_rename_open_connections_count_under_the_new_name() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), with_http).await;
    let mut client = rig.client().await?;
    rig.proxy.reload(|files| files.source_key("name", json!("renamed"))).await;
    served(&mut client).await?;
    let (_, metrics) = http::get(rig.proxy.address(), "/metrics").await?;
    for series in [
        "shotover_client_connections{source=\"renamed\"} 1",
        "shotover_client_connections{source=\"cassandra\"} 0",
        "shotover_chain_total_count{chain=\"renamed\"} 1",
        "shotover_pools{chain=\"renamed\"} 1",
        "shotover_pools{chain=\"cassandra\"} 0",
    ] {
        assert!(metrics.lines().any(|line| line == series), "no {series}");
    }
    Ok(())
}

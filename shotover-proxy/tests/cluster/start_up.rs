//! Flags, exit codes, and what the proxy finds out for itself.

use crate::support::*;
use anyhow::{Result, ensure};
use std::net::{IpAddr, SocketAddr, TcpListener};
use test_helpers::proxy::{Proxy, Signal};
use test_helpers::wire::{Client, Rows};
use test_helpers::{loopback, wait};
use uuid::Uuid;

async fn local_row(proxy: &Proxy) -> Result<Rows> {
    Client::connect(proxy.address()).await?.call("SELECT * FROM system.local").await?.rows()
}

fn place(local: &Rows) -> Result<[String; 2]> {
    Ok([local.get(0, "data_center")?, local.get(0, "rack")?])
}

#[tokio::test]
async fn a_contact_point_is_enough_and_gives_a_stable_identity() -> Result<()> {
    let cluster = shared().await;
    let without_port = cluster.node(RACK2[1]).address.ip().to_string();
    let mut first = proxy().args(["--contact-point", &without_port]).start().await;
    let second = proxy().contact_point(cluster.node(DC2[0]).address).start().await;
    assert_eq!(place(&local_row(&first).await?)?, ["dc1", "rack2"]);
    assert_eq!(place(&local_row(&second).await?)?, ["dc2", "remote"]);

    let host_id: Uuid = local_row(&first).await?.get(0, "host_id")?;
    assert_ne!(host_id, local_row(&second).await?.get::<Uuid>(0, "host_id")?);
    first.restart().await;
    assert_eq!(host_id, local_row(&first).await?.get::<Uuid>(0, "host_id")?);

    let mut client = Client::connect(first.address()).await?;
    // On a busy machine, a request that waits 150 ms for its connection is sent to another rack.
    wait::until_ok("twenty reads in a row to stay in the rack", async || {
        let nodes = route(&cluster, &mut client, ["SELECT k FROM rf5.kv LIMIT 1"; 20]).await?;
        ensure!(nodes.iter().all(|node| RACK2.contains(node)), "they went to {nodes:?}");
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn flags_override_the_rack_and_the_advertised_address() -> Result<()> {
    let cluster = shared().await;
    let advertised = SocketAddr::from((loopback::reserve(), 19042));
    let flags = ["--data-center", "dc1", "--rack", "rack3", "--advertise", &advertised.to_string()];
    let proxy = proxy().contact_point(cluster.node(DC2[0]).address).args(flags).start().await;

    let local = local_row(&proxy).await?;
    assert_eq!(place(&local)?, ["dc1", "rack3"]);
    assert_eq!((local.get::<IpAddr>(0, "rpc_address")?, local.get::<i32>(0, "rpc_port")?), (advertised.ip(), 19042));
    let mut client = Client::connect(proxy.address()).await?;
    assert_eq!(route(&cluster, &mut client, ["SELECT k FROM rf5.kv LIMIT 1"; 4]).await?, [RACK3[0]; 4]);
    Ok(())
}

#[tokio::test]
async fn a_dead_contact_point_is_passed_over_in_a_cluster_of_one_data_center() -> Result<()> {
    let cluster = expendable().await;
    let dead = loopback::cql_address();
    let proxy = proxy().contact_point(dead).contact_point(cluster.node(2).address);
    let proxy = proxy.allow(&dead.to_string()).start().await;
    assert_eq!(place(&local_row(&proxy).await?)?, ["dc1", "rack3"]);
    Ok(())
}

#[tokio::test]
async fn an_unknown_data_center_or_rack_is_reported_with_the_names_that_exist() -> Result<()> {
    let cluster = shared().await;
    let node = cluster.node(0).address;
    let cases = [
        (proxy().contact_point(node).args(["--data-center", "nowhere"]), &["dc1", "dc2"][..]),
        (proxy().cluster_sink(&[node], "nowhere", "rack1"), &["dc1", "dc2"]),
        (proxy().contact_point(node).args(["--rack", "nowhere"]), &["rack1", "rack2", "rack3"]),
        (proxy().cluster_sink(&[node], "dc1", "nowhere"), &["rack1", "rack2", "rack3"]),
    ];
    for (builder, names) in cases {
        let proxy = builder.start().await;
        let report = proxy.wait_for_complaint("nowhere").await;
        assert!(names.iter().all(|name| report.message.contains(name)), "{report}");
    }
    Ok(())
}

#[tokio::test]
async fn signals_end_the_proxy_cleanly() -> Result<()> {
    let cluster = shared().await;
    for (signal, line) in [(Signal::INT, "received SIGINT"), (Signal::TERM, "received SIGTERM")] {
        let mut proxy = proxy_in(&cluster, "rack1").start().await;
        let mut client = Client::connect(proxy.address()).await?;
        client.call("SELECT v FROM rf1.kv WHERE k = 1").await?.rows()?;
        proxy.signal(signal);
        assert_eq!(proxy.wait_for_exit().await.code(), Some(0));
        proxy.wait_for_log(line).await;
        proxy.wait_for_log("Shotover was shutdown cleanly.").await;
        assert!(client.until_closed().await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_flag_exits_with_2() {
    let node = loopback::cql_address();
    for (flags, named) in
        [(["--no-such-flag", "1"], "--no-such-flag"), (["--advertise", "not an address"], "--advertise")]
    {
        let exit = proxy().contact_point(node).args(flags).run_to_exit().await;
        assert!(exit.code == Some(2) && exit.output.contains(named), "{exit:?}");
    }
}

#[tokio::test]
async fn a_failure_to_start_exits_with_1_and_names_its_cause() -> Result<()> {
    let (node, taken) = (loopback::cql_address(), loopback::cql_address());
    let _holder = TcpListener::bind(taken)?;
    let stranger = Uuid::new_v4().to_string();
    let from_files = || proxy().cluster_sink(&[node], "dc1", "rack1");
    let cases = [
        (proxy().listen(taken).contact_point(node), taken.to_string()),
        (proxy().args(["-t", "absent.yaml", "-c", "absent.yaml"]), "absent.yaml".to_owned()),
        (from_files().sink_key("misspelt", 1.into()), "misspelt".to_owned()),
        (from_files().sink_key("local_shotover_host_id", stranger.clone().into()), stranger),
    ];
    for (builder, cause) in cases {
        let exit = builder.run_to_exit().await;
        assert_eq!(exit.code, Some(1), "{exit:?}");
        assert!(exit.output.contains("Failed to start shotover") && exit.output.contains(&cause), "{exit:?}");
    }
    Ok(())
}

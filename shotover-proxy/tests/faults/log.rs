//! The log must hold nobody up, and nobody may flood it.

use crate::http::{self, with_http};
use crate::rig::{Rig, one_node, proxy_for, served};
use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use std::net::SocketAddr;
use std::process::Stdio;
use test_helpers::janitor::Janitor;
use test_helpers::scripted::Fault;
use test_helpers::wait;
use test_helpers::wire::Client;

async fn has_dropped_lines(proxy: SocketAddr) -> Result<bool> {
    Ok(!http::get(proxy, "/metrics").await?.1.contains("\nshotover_log_lines_dropped_total 0\n"))
}

#[tokio::test]
#[expect(clippy::zombie_processes, reason = "after a failure, the janitor ends it")]
async fn with_nobody_reading_the_log_clients_are_served_and_sigterm_is_obeyed() -> Result<()> {
    let (cluster, janitor) = (one_node().start(), Janitor::new());
    let proxy = with_http(proxy_for(&cluster)).transform(json!("DebugPrinter"));
    let mut child = janitor.spawn(proxy.command(&janitor).stdout(Stdio::piped()));
    let mut client = wait::until_ok("the proxy to listen", async || Client::connect(proxy.address()).await).await;
    while !has_dropped_lines(proxy.address()).await? {
        client.pipeline((0..2000).map(|_| crate::rig::read("key"))).await?;
    }
    served(&mut client).await?;

    kill_process(Pid::from_child(&child), Signal::TERM)?;
    wait::until("the proxy to exit", async || child.try_wait().is_ok_and(|status| status.is_some())).await;
    assert!(child.wait()?.success());
    Ok(())
}

#[tokio::test]
async fn a_warning_that_every_request_causes_is_limited_in_rate() -> Result<()> {
    let mirror = one_node().start();
    mirror.inject(Fault::LargeRow(1));
    let sink = json!({"CassandraSinkSingle": {"remote_address": mirror.node(0).address}});
    let tee = json!({"Tee": {"behavior": "LogWarningOnMismatch", "chain": [sink]}});
    let rig = Rig::start_with(one_node(), |proxy| with_http(proxy).transform(tee).allow("Tee mismatch")).await;
    rig.client().await?.pipeline((0..500).map(|_| crate::rig::read("key"))).await?;
    assert!(has_dropped_lines(rig.proxy.address()).await?);
    assert!(rig.proxy.log().iter().filter(|line| line.is_complaint()).count() <= 40);
    Ok(())
}

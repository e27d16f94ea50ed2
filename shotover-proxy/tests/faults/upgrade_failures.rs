//! Upgrades that meet another upgrade, a limit or a supervisor.

use crate::rig::{Rig, is_row_of, one_node, read, served, with_tls};
use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rustix::process::{Pid, kill_process, test_kill_process};
use test_helpers::certificates::Authority;
use test_helpers::janitor::Janitor;
use test_helpers::proxy::{ProxyBuilder, Signal};
use test_helpers::scripted::{Fault, Gate, READ};
use test_helpers::wait::{self, TIMEOUT};
use test_helpers::wire::Client;
use tokio::net::UnixDatagram;

async fn connect_many(rig: &Rig, count: usize) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(rig.client().await?);
    }
    Ok(clients)
}

#[tokio::test]
async fn two_upgrades_at_once_run_one_after_the_other_and_close_no_client() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    let mut clients = connect_many(&rig, 100).await?;
    let mut successors = [(); 2].map(|()| rig.proxy.spawn_successor(|same| same));
    assert!(rig.proxy.wait_for_exit().await.success());
    wait::until("one successor to replace the other", async || successors.iter().any(|it| it.has_exited())).await;
    successors.sort_by_key(|successor| successor.has_exited());
    assert!(successors[1].wait_for_exit().await.success());
    successors[0].wait_for_log("Took over 100 clients").await;
    try_join_all(clients.iter_mut().map(served)).await.map(drop)
}

#[tokio::test]
async fn nine_hundred_clients_move_under_a_limit_of_1024_descriptors() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), |proxy| proxy.upgradable().descriptor_limit(1024)).await;
    let mut clients = connect_many(&rig, 900).await?;
    rig.proxy.upgrade().await;
    try_join_all(clients.iter_mut().map(served)).await.map(drop)
}

#[tokio::test]
async fn a_successor_with_too_few_descriptors_changes_nothing() -> Result<()> {
    let rig = Rig::start_with(one_node(), |proxy| proxy.upgradable().workers(4).allow("The upgrade failed")).await;
    let mut clients = connect_many(&rig, 200).await?;
    // The first limit is seen to be too low in advance. The second runs out halfway.
    for (limit, cause) in [(100, "limit of 100 open files"), (225, "out of file descriptors")] {
        let mut successor = rig.proxy.spawn_successor(|it| it.descriptor_limit(limit).allow(""));
        assert_eq!(successor.wait_for_exit().await.code(), Some(1));
        successor.wait_for_complaint(cause).await;
        try_join_all(clients.iter_mut().map(served)).await?;
        rig.client().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_successor_that_is_stopped_gives_its_clients_back_with_their_statements() -> Result<()> {
    let rig = Rig::start_with(one_node(), |proxy| proxy.upgradable().allow("The upgrade failed")).await;
    let (mut slow, gate) = (rig.client().await?, Gate::default());
    rig.cluster.inject(gate.hold().on_key("held"));
    rig.send_reads(&mut slow, "held", 1).await?;

    let mut successor = rig.proxy.spawn_successor(|same| same);
    rig.proxy.wait_for_log("Handing over").await;
    let mut newcomer = rig.client().await?;
    let statement = newcomer.prepare(READ).await?;
    successor.stop().await;

    rig.proxy.wait_for_log("Took over 1 clients").await;
    is_row_of(&newcomer.call(statement.execute().value("key")).await?, "key")?;
    gate.open();
    is_row_of(&slow.receive().await?, "held")?;
    rig.client().await.map(drop)
}

#[tokio::test]
async fn the_old_process_serves_on_if_the_new_one_is_stopped_while_tls_clients_are_being_closed() -> Result<()> {
    let authority = Authority::new("clients");
    let rig = Rig::start_with(one_node(), |proxy| {
        let identity = authority.issue(&[proxy.address().ip()]);
        with_tls(proxy, &identity).upgradable().allow("The upgrade failed")
    })
    .await;
    let connector = rig.connector().tls(authority.client_config(None));
    let mut clients = try_join_all((0..2).map(|_| connector.connect())).await?;
    let mut successor = rig.proxy.spawn_successor(|same| same);
    rig.proxy.wait_for_log("Moved 0 clients").await;
    successor.stop().await;
    is_row_of(&clients[1].call(read("key")).await?, "key")?;
    served(&mut connector.connect().await?).await.map(drop)
}

/// Ends a process that is no child of the test's.
struct Grandchild(Pid);

impl Drop for Grandchild {
    fn drop(&mut self) {
        let _already_gone = kill_process(self.0, Signal::KILL);
    }
}

#[tokio::test]
async fn sigusr2_starts_a_successor_and_systemd_is_told_of_each_main_process() -> Result<()> {
    let janitor = Janitor::new();
    let path = janitor.folder().join("notify");
    let systemd = UnixDatagram::bind(&path)?;
    let next_main_process = async || {
        let mut message = [0; 100];
        let length = tokio::time::timeout(TIMEOUT, systemd.recv(&mut message)).await??;
        let text = str::from_utf8(&message[..length])?;
        let pid = text.strip_prefix("MAINPID=").and_then(|rest| rest.strip_suffix("\nREADY=1\n"));
        anyhow::Ok(pid.with_context(|| format!("{text:?}"))?.parse::<u32>()?)
    };
    let mut rig = Rig::start_with(one_node(), |proxy| proxy.upgradable().env("NOTIFY_SOCKET", &path)).await;
    assert_eq!(next_main_process().await?, rig.proxy.pid());
    let mut client = rig.client().await?;

    rig.proxy.signal(Signal::USR2);
    let main = next_main_process().await?;
    assert_ne!(main, rig.proxy.pid());
    let successor = Grandchild(Pid::from_raw(main as i32).context("no pid")?);
    assert!(rig.proxy.wait_for_exit().await.success());
    assert_eq!(next_main_process().await?, main);
    test_kill_process(successor.0)?;
    served(&mut client).await.map(drop)
}

#[tokio::test]
async fn a_client_that_leaves_with_a_request_in_flight_does_not_hold_the_upgrade_up() -> Result<()> {
    let hour = ["--hotreload-gradual-shutdown-seconds", "3600"];
    let mut rig =
        Rig::start_with(one_node(), |it| it.upgradable().args(hour).sink_key("read_timeout", 3600.into())).await;
    let mut leaver = rig.connector().resetting().connect().await?;
    rig.cluster.inject(Fault::NeverAnswer.on_key("held"));
    rig.send_reads(&mut leaver, "held", 1).await?;
    let mut staying = rig.client().await?;

    let _successor = rig.proxy.spawn_successor(|same| same);
    rig.proxy.wait_for_log("Handing over").await;
    served(&mut leaver).await?;
    drop(leaver);
    assert!(rig.proxy.wait_for_exit().await.success());
    served(&mut staying).await.map(drop)
}

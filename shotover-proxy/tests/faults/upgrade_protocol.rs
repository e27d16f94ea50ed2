//! The test plays the other process on the hot reload socket: one that dies, or is of another build.

use crate::rig::{MIB, Rig, one_node, proxy_for, served};
use anyhow::Result;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::net::{SocketAddrUnix, SocketFlags, SocketType};
use serde_json::{Value, json};
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use test_helpers::janitor::Janitor;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::scripted::Fault;
use test_helpers::wait::TIMEOUT;
use test_helpers::wire::Client;
use tokio::task::spawn_blocking;

/// A packet of this size is continued by the next.
const FULL_PACKET: usize = 64 << 10;

/// It carries JSON values. It blocks, so it is used off the runtime that the nodes need.
struct Line(OwnedFd);

impl Line {
    fn new() -> Result<Line> {
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(TIMEOUT))?;
        Ok(Line(socket))
    }

    fn to(path: &Path) -> Result<Line> {
        let line = Line::new()?;
        rustix::net::connect(&line.0, &SocketAddrUnix::new(path)?)?;
        Ok(line)
    }

    fn send(&self, message: Value, sockets: &[BorrowedFd]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(sockets.is_empty() || control.push(SendAncillaryMessage::ScmRights(sockets)));
        let text = message.to_string();
        rustix::net::sendmsg(&self.0, &[IoSlice::new(text.as_bytes())], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Any sockets that come with it are closed.
    fn receive(&self) -> Result<Value> {
        let (mut text, mut packet) = (Vec::new(), vec![0; FULL_PACKET]);
        loop {
            let (length, _) = rustix::net::recv(&self.0, &mut packet[..], RecvFlags::empty())?;
            text.extend_from_slice(&packet[..length]);
            if length < FULL_PACKET {
                return Ok(serde_json::from_slice(&text)?);
            }
        }
    }

    fn ask(&self, message: Value) -> Result<Value> {
        self.send(message, &[]).and_then(|()| self.receive())
    }
}

/// What a successor says to be sent its first clients.
fn opening_steps() -> [Value; 3] {
    [json!({"TakeOver": {"format": 6}}), json!({"duration": {"secs": 60, "nanos": 0}}), json!([])]
}

#[tokio::test]
async fn the_old_process_keeps_every_client_that_was_not_acknowledged() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    rig.proxy.allow("The upgrade failed");
    let mut client = rig.client().await?;

    // After the last step it holds the client's socket, and dies without a receipt.
    for (dies_after, last_heard) in [(1, "Offer"), (2, "\"clients\":[]"), (3, "\"clients\":[[")] {
        let (path, steps) = (rig.proxy.upgrade_socket(), opening_steps()[..dies_after].to_vec());
        let successor = spawn_blocking(move || {
            let line = Line::to(&path)?;
            steps.into_iter().try_fold(Value::Null, |_, step| line.ask(step))
        });
        let heard = successor.await??.to_string();
        assert!(heard.contains(last_heard), "{heard}");
        let failures = || rig.proxy.log().iter().filter(|line| line.message.contains("The upgrade failed")).count();
        test_helpers::wait::until("the failure to be logged", async || failures() == dies_after).await;
        served(&mut client).await?;
        drop(rig.client().await?);
    }
    rig.proxy.upgrade().await;
    served(&mut client).await.map(drop)
}

#[tokio::test]
async fn clients_with_many_unread_replies_travel_one_at_a_time() -> Result<()> {
    // Each leaves more unread than the kernel's buffers take.
    const REPLIES: usize = 12;
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    rig.cluster.inject(Fault::LargeRow(MIB).on_key("large"));
    let mut clients = Vec::new();
    for _ in 0..3 {
        let mut client = rig.client().await?;
        rig.send_reads(&mut client, "large", REPLIES).await?;
        clients.push(client);
    }

    let path = rig.proxy.upgrade_socket();
    let successor = spawn_blocking(move || {
        let (line, mut sizes) = (Line::to(&path)?, Vec::new());
        let mut shipment = opening_steps().into_iter().try_fold(Value::Null, |_, step| line.ask(step))?;
        while let Some(clients) = shipment["Batch"]["clients"].as_array() {
            sizes.push(clients.len());
            shipment = line.ask(json!(vec![true; clients.len()]))?;
        }
        line.send(json!([]), &[])?;
        anyhow::Ok(sizes)
    });
    assert_eq!(successor.await??, [1, 1, 1]);
    assert!(rig.proxy.wait_for_exit().await.success());
    Ok(())
}

#[tokio::test]
async fn a_successor_of_another_format_gets_the_ports_and_a_drain() -> Result<()> {
    let mut rig = Rig::start_with(one_node(), ProxyBuilder::upgradable).await;
    let (mut client, path) = (rig.client().await?, rig.proxy.upgrade_socket());
    let ask = async |request: Value| {
        let path = path.clone();
        spawn_blocking(move || Line::to(&path)?.ask(request)).await?
    };

    assert_eq!(ask(json!("SendListeningSockets")).await?, "SendListeningSockets");
    assert!(ask(json!({"TakeOver": {"format": 999}})).await?["Error"].is_string());
    served(&mut client).await?;

    assert_eq!(ask(json!({"GradualShutdown": {"duration": {"secs": 1, "nanos": 0}}})).await?, "GradualShutdown");
    assert_eq!(client.until_closed().await?, []);
    assert!(rig.proxy.wait_for_exit().await.success());
    Ok(())
}

#[tokio::test]
async fn a_predecessor_of_another_format_is_asked_for_its_ports_and_a_drain() -> Result<()> {
    let (cluster, janitor) = (one_node().start(), Janitor::new());
    let path = janitor.folder().join("socket");
    let successor = proxy_for(&cluster).args(["--hotreload-gradual-shutdown-seconds", "7", "--hotreload-socket"]);
    let (port, door) = (TcpListener::bind(successor.address())?, Line::new()?);
    rustix::net::bind(&door.0, &SocketAddrUnix::new(&path)?)?;
    rustix::net::listen(&door.0, 1)?;
    // It waits in the queue of the very socket that is handed over.
    let mut early = Client::to(successor.address()).open().await?;

    let predecessor = spawn_blocking(move || {
        let answer = |answer, sockets: &[BorrowedFd]| {
            let line = Line(rustix::net::accept_with(&door.0, SocketFlags::CLOEXEC)?);
            let request = line.receive()?;
            line.send(answer, sockets).map(|()| request)
        };
        answer(json!("SendListeningSockets"), &[port.as_fd()])?;
        answer(json!({"Error": "unknown request"}), &[])?;
        answer(json!("GradualShutdown"), &[])
    });
    let proxy = successor.args([&path]).start().await;
    assert_eq!(predecessor.await??, json!({"GradualShutdown": {"duration": {"secs": 7, "nanos": 0}}}));
    proxy.wait_for_complaint("but not the clients").await;

    early.startup(Default::default()).await?.ok()?;
    served(&mut early).await.map(drop)
}

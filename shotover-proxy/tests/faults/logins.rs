//! Logins that go stale, or that nodes cannot check.

use crate::rig::{Rig, read, served, three_racks};
use anyhow::{Context, Result};
use test_helpers::scripted::{Fault, Received};
use test_helpers::wire::{Message, ServerError, Version, code};

fn is_login(received: &Received) -> bool {
    matches!(received.request.message, Message::AuthResponse(_))
}

#[tokio::test]
async fn a_stale_password_closes_its_own_clients_and_takes_no_node_out() -> Result<()> {
    let rig = Rig::start(three_racks().role("ann", "old").role("bob", "secret")).await;
    let mut bob = rig.connector().login("bob", "secret").connect().await?;
    served(&mut bob).await?;
    let mut ann = rig.connector().version(Version::V5).login("ann", "old").connect().await?;

    // The proxy finds out when it opens the first connection of her pool.
    rig.cluster.set_password("ann", "new");
    ann.send(read("stale")).await?;
    assert!(ann.until_closed().await?.iter().all(|reply| reply.error().is_ok()));
    rig.proxy.wait_for_log("whose login is stale").await;

    assert!(rig.cluster.nodes_that_received("stale").is_empty());
    assert_eq!(rig.route(&mut bob).await?, [0]);
    assert!(rig.connector().login("ann", "old").connect().await.is_err());
    served(&mut rig.connector().login("ann", "new").connect().await?).await.map(drop)
}

#[tokio::test]
async fn a_warm_pool_lets_nobody_in_while_no_node_can_check_a_login() -> Result<()> {
    let rig = Rig::start(three_racks().role("ann", "secret")).await.expecting_trouble();
    let connector = rig.connector().login("ann", "secret");
    let mut established = connector.connect().await?;
    served(&mut established).await?;

    rig.cluster.inject(Fault::HangUp.when(is_login));
    let refusal = connector.connect().await.err().context("an unchecked login was accepted")?;
    assert_eq!(refusal.downcast::<ServerError>()?.code, code::OVERLOADED);
    served(&mut established).await.map(drop)
}

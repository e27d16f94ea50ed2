//! Clients that keep the proxy waiting.

use crate::simulation::{Rig, simulate};
use serde_json::json;
use test_helpers::rig::{RunningProxy, is_row_of, one_node, read, served};
use test_helpers::scripted::Gate;
use test_helpers::wire::Compression;

#[test]
fn a_handshake_that_is_never_finished_is_closed() {
    simulate(async || {
        let limits = json!({"handshake_timeout": 3});
        let rig = Rig::start_with(one_node().role("ann", "secret"), |proxy| proxy.source_key("limits", limits)).await;
        rig.proxy.allow("handshake_timeout");
        let connector = rig.connector().login("ann", "secret");
        let mut neighbour = connector.connect().await?;

        let mut stalled = [connector.open().await?, connector.open().await?, connector.open().await?];
        stalled[1].send_bytes(&[4, 0, 0]).await?;
        stalled[2].startup(Compression::None).await?.authenticator()?;
        served(&mut neighbour).await?;
        for client in &mut stalled {
            client.until_closed().await?;
        }
        served(&mut neighbour).await.map(drop)
    });
}

#[test]
fn timeout_closes_an_idle_client_but_not_one_that_awaits_a_reply() {
    simulate(async || {
        let rig = Rig::start_with(one_node(), |proxy| proxy.source_key("timeout", json!(2))).await;
        let gate = Gate::default();
        rig.cluster.inject(gate.hold().on_key("held"));
        let mut waiting = rig.client().await?;
        waiting.send(read("held")).await?;

        assert_eq!(rig.client().await?.until_closed().await?, []);
        gate.open();
        is_row_of(&waiting.receive().await?, "held")
    });
}

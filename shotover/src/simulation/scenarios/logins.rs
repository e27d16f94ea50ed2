//! Nodes that disagree about a login, or about whether one is needed.

use super::uneven::steady_load;
use crate::simulation::{Rig, simulate};
use anyhow::Result;
use futures_util::future::try_join_all;
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::rig::{RunningProxy, is_error, read, served, three_racks};
use test_helpers::scripted::{Fault, Quirks, Received, ScriptedCluster};
use test_helpers::wait;
use test_helpers::wire::{Compression, Connector, Event, Put, Request, ServerError, code, opcode};
use tokio::time::Instant;

const POLL: &str = "SELECT schema_version FROM system.local WHERE key='local'";

fn with_ann() -> ScriptedCluster {
    three_racks().role("ann", "secret").start()
}

fn without_logins() -> ScriptedCluster {
    let cluster = with_ann();
    cluster.nodes().iter().for_each(|node| node.set_quirks(Quirks { asks_for_no_login: true, ..Quirks::default() }));
    cluster
}

async fn turn_logins_on(rig: &Rig, node: usize) {
    rig.cluster.stop(node).await;
    rig.cluster.node(node).set_quirks(Quirks::default());
    rig.cluster.start(node);
    rig.cluster.announce(&Event::Status { change: "UP".into(), node: rig.cluster.node(node).address });
}

fn ann(rig: &Rig) -> Connector {
    rig.connector().login("ann", "secret")
}

async fn refusal(connector: Connector) -> Result<i32> {
    Ok(connector.connect().await.err().expect("the login succeeded").downcast::<ServerError>()?.code)
}

#[test]
fn one_node_that_takes_a_login_is_enough_even_if_the_first_contact_point_does_not() {
    let wrong = Fault::refuse(code::BAD_CREDENTIALS, "Provided username ann and/or password are incorrect");
    let undecided = Fault::refuse(code::BAD_CREDENTIALS, "Unable to perform authentication");
    for fault in [wrong, undecided, Fault::NeverAnswer] {
        for nodes in [1, 2] {
            simulate(async || {
                let cluster = with_ann();
                cluster.inject(fault.clone().when(move |it| it.is_login() && it.node < nodes));
                let rig = Rig::before(cluster, |proxy| proxy).await.expecting_trouble();
                let began = Instant::now();
                let mut client = ann(&rig).connect().await?;
                served(&mut client).await?;
                assert!(began.elapsed() < Duration::from_secs(7), "{:?}", began.elapsed());

                let before = rig.cluster.node(0).accepted_connections();
                steady_load(&mut client).await?;
                assert!(rig.cluster.node(0).accepted_connections() - before < 20);
                for _ in 0..10 {
                    ann(&rig).connect().await?;
                }
                assert_eq!(refusal(rig.connector().login("ann", "guess")).await?, code::BAD_CREDENTIALS);
                assert!(rig.log_about(0, "is down").is_empty());

                rig.cluster.heal();
                rig.wait_until_routed_to(0, &mut client).await;
                Ok(())
            });
        }
    }
}

#[test]
fn a_node_that_rejects_the_proxys_login_does_not_hold_up_schema_agreement() {
    simulate(async || {
        let rig = Rig::before(with_ann(), |proxy| proxy).await;
        let mut client = ann(&rig).connect().await?;
        rig.cluster.inject(Fault::refuse(code::BAD_CREDENTIALS, "incorrect").when(Received::is_login).on_node(1));
        client.call(POLL).await?.rows().map(drop)
    });
}

#[test]
fn logins_are_turned_on_node_by_node() {
    for order in [[0, 1, 2], [2, 1, 0]] {
        simulate(async || {
            let rig = Rig::before(without_logins(), |proxy| proxy).await.expecting_trouble();
            let mut early = ann(&rig).connect().await?;
            served(&mut early).await?;

            turn_logins_on(&rig, order[0]).await;
            steady_load(&mut early).await?;
            for connector in [ann(&rig), rig.connector()] {
                steady_load(&mut connector.connect().await?).await?;
            }

            turn_logins_on(&rig, order[1]).await;
            assert_eq!(early.until_closed().await?, []);
            let mut late = ann(&rig).connect().await?;
            steady_load(&mut late).await?;

            turn_logins_on(&rig, order[2]).await;
            steady_load(&mut late).await?;
            assert_eq!(refusal(rig.connector().login("ann", "guess")).await?, code::BAD_CREDENTIALS);
            Ok(())
        });
    }
}

#[test]
fn a_host_has_time_to_replace_each_connection_that_must_log_in_and_loses_its_busiest_last() {
    for workers in [1, 2, 3] {
        simulate(async || {
            let rig = Rig::before(without_logins(), |proxy| proxy.workers(workers)).await.expecting_trouble();
            Network::current().unwrap().connect_from_one_host();
            let mut pool = [rig.client().await?, rig.client().await?, rig.client().await?];
            served(&mut pool[0]).await?;
            turn_logins_on(&rig, 1).await;
            turn_logins_on(&rig, 2).await;

            let closings = pool.iter_mut().map(async |client| client.until_closed().await.map(|_| Instant::now()));
            let mut closed_at = try_join_all(closings).await?;
            closed_at[1..].sort();
            let gaps = [closed_at[2] - closed_at[1], closed_at[0] - closed_at[2]];
            assert!(gaps.iter().all(|gap| *gap > Duration::from_secs(5)), "{gaps:?}");
            Ok(())
        });
    }
}

#[test]
fn one_node_without_logins_lets_nobody_in() {
    simulate(async || {
        let rig = Rig::before(with_ann(), |proxy| proxy).await.expecting_trouble();
        let mut client = ann(&rig).connect().await?;
        served(&mut client).await?;
        rig.cluster.node(0).set_quirks(Quirks { asks_for_no_login: true, ..Quirks::default() });
        rig.cluster.node(0).hang_up();
        steady_load(&mut client).await?;
        for _ in 0..10 {
            assert_eq!(refusal(rig.connector().login("ann", "guess")).await?, code::BAD_CREDENTIALS);
        }
        Ok(())
    });
}

#[test]
fn clients_are_no_longer_asked_once_most_nodes_have_turned_logins_off() {
    simulate(async || {
        let rig = Rig::before(with_ann(), |proxy| proxy).await.expecting_trouble();
        served(&mut ann(&rig).connect().await?).await?;
        for node in &rig.cluster.nodes()[..2] {
            node.set_quirks(Quirks { asks_for_no_login: true, ..Quirks::default() });
            node.hang_up();
        }
        wait::until_ok("a client with no login", async || rig.client().await).await;
        Ok(())
    });
}

#[test]
fn a_changed_password_closes_no_client_that_still_has_a_connection_to_a_node() {
    simulate(async || {
        let rig = Rig::before(with_ann(), |proxy| proxy).await.expecting_trouble();
        rig.proxy.allow("stale");
        let mut client = ann(&rig).connect().await?;
        client.prepare(test_helpers::scripted::READ).await?;
        wait::until("a connection to each node", async || rig.cluster.count(Received::is_prepare) == 3).await;

        rig.cluster.set_password("ann", "new");
        rig.cluster.node(0).hang_up();
        steady_load(&mut client).await?;

        rig.cluster.nodes().iter().for_each(|node| node.hang_up());
        wait::until("the client to be closed", async || client.call(read("stale")).await.is_err()).await;
        Ok(())
    });
}

#[test]
fn a_login_of_two_steps_is_relayed_and_replayed() {
    simulate(async || {
        let cluster = with_ann();
        cluster.nodes().iter().for_each(|node| node.set_quirks(Quirks { logs_in_like_dse: true, ..Quirks::default() }));
        let rig = Rig::before(cluster, |proxy| proxy).await;
        let mut client = rig.connector().open().await?;
        assert!(client.startup(Compression::None).await?.authenticator()?.ends_with("DseAuthenticator"));

        let mut mechanism = Vec::new();
        mechanism.long_string("PLAIN");
        for password in ["guess", "secret"] {
            let challenge = client.call(Request::raw(opcode::AUTH_RESPONSE, mechanism.clone())).await?;
            assert_eq!(challenge.body_of(opcode::AUTH_CHALLENGE)?.long_string()?, "PLAIN-START");
            assert_eq!(client.call(read("early")).await?.error_code(), Some(code::PROTOCOL_ERROR));
            let verdict = client.call(Request::login("ann", password)).await?;
            match password {
                "guess" => is_error(&verdict, code::BAD_CREDENTIALS, "incorrect")?,
                _ => assert_eq!(verdict.opcode(), opcode::AUTH_SUCCESS),
            }
        }
        let key = served(&mut client).await?;
        assert_eq!(rig.cluster.received(|it| it.has_key(&key))[0].role.as_deref(), Some("ann"));
        Ok(())
    });
}

#[test]
fn a_whole_rack_that_asks_for_a_login_first_fails_no_client_that_has_none() {
    simulate(async || {
        let cluster =
            ScriptedCluster::racks(&[["rack2"; 9], ["rack3"; 9], ["rack1"; 9]].concat()).role("ann", "secret").start();
        let open = Quirks { asks_for_no_login: true, ..Quirks::default() };
        cluster.nodes()[..18].iter().for_each(|node| node.set_quirks(open));
        let rig = Rig::before(cluster, |proxy| proxy).await.expecting_trouble();
        let mut client = rig.client().await?;
        for _ in 0..5 {
            client.call("SELECT * FROM shop.items").await?.rows()?;
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
        Ok(())
    });
}

//! One node says or does what the others do not.

use crate::simulation::{Rig, simulate};
use anyhow::{Context, Result};
use serde_json::json;
use std::time::Duration;
use test_helpers::rig::{RunningProxy, fresh_key, is_error, is_row_of, one_node, read, served, three_racks, write};
use test_helpers::scripted::{Fault, KEYSPACE, Quirks, READ, Received, WRITE};
use test_helpers::wait;
use test_helpers::wire::{Client, Request, Version, code};
use tokio::time::{Instant, sleep};

/// Reads and writes for ten seconds, all of which must succeed.
pub(super) async fn steady_load(client: &mut Client) -> Result<()> {
    for _ in 0..200 {
        served(client).await?;
        client.call(write(&fresh_key())).await?.void()?;
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

#[test]
fn a_node_that_runs_nothing_is_gone_round_and_seldom_asked() {
    let overloaded = |text| Fault::refuse(code::OVERLOADED, text);
    for fault in [
        Fault::unavailable(),
        overloaded("Server is shutting down"),
        overloaded("Request has spent over 12s time of the maximum timeout"),
        overloaded("Server is in overloaded state. Cannot accept more requests at this point"),
        overloaded("request shed due to coordinator overload"),
        overloaded("too many in-flight requests (configured via max_concurrent_requests_per_shard): 9"),
        Fault::refuse(code::UNAUTHORIZED, "Unable to perform authorization of permissions: Cannot achieve QUORUM"),
    ] {
        simulate(async || {
            let rig = Rig::start(three_racks()).await;
            let mut client = rig.client().await?;
            rig.cluster.inject(fault.clone().when(Received::touches_items).on_node(0));
            steady_load(&mut client).await.with_context(|| format!("{fault:?}"))?;
            let refused = rig.cluster.count(|it| it.touches_items() && !it.ran);
            assert!((5..30).contains(&refused), "{refused} of 400 went to the node");

            rig.cluster.heal();
            rig.wait_until_routed_to(0, &mut client).await;
            Ok(())
        });
    }
}

#[test]
fn unavailable_from_every_node_reaches_the_client_as_it_is() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        rig.cluster.inject(Fault::unavailable());
        for _ in 0..10 {
            let key = fresh_key();
            is_error(&client.call(read(&key)).await?, code::UNAVAILABLE, "Cannot achieve")?;
            assert_eq!(rig.cluster.nodes_that_received(&key).len(), 3);
        }
        Ok(())
    });
}

/// A node can say UNAVAILABLE after Paxos has accepted the write.
#[test]
fn a_conditional_write_is_not_sent_again_but_later_ones_avoid_the_node() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        let conditional = || Request::query(format!("{WRITE} IF NOT EXISTS")).value("key").value("value").timestamp(1);
        client.call(conditional()).await?.void()?;
        let first = rig.cluster.take_received().pop().context("no request")?.node;

        rig.cluster.inject(Fault::unavailable().on_key("key").on_node(first));
        is_error(&client.call(conditional()).await?, code::UNAVAILABLE, "Cannot achieve")?;
        assert_eq!(rig.cluster.nodes_that_received("key"), [first]);
        wait::until_ok("a write to go elsewhere", async || client.call(conditional()).await?.void()).await;
        Ok(())
    });
}

#[test]
fn a_node_that_times_out_on_every_read_fails_none() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        rig.cluster.inject(Fault::refuse(code::READ_TIMEOUT, "timed out").on_key("key").on_node(0));
        for reply in client.pipeline((0..200).map(|_| read("key"))).await? {
            is_row_of(&reply, "key")?;
        }
        Ok(())
    });
}

#[test]
fn timeouts_of_every_node_are_seldom_tried_again() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        rig.cluster.inject(Fault::refuse(code::READ_TIMEOUT, "timed out"));
        for _ in 0..2000 {
            is_error(&client.call(read("key")).await?, code::READ_TIMEOUT, "timed out")?;
        }
        let extra = rig.cluster.nodes_that_received("key").len() - 2000;
        assert!(extra < 200, "{extra}");
        Ok(())
    });
}

#[test]
fn a_node_at_its_connection_limit_keeps_serving_its_open_connections() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut established = rig.client().await?;
        rig.cluster.node(0).set_quirks(Quirks { is_at_connection_limit: true, ..Quirks::default() });

        let before = rig.cluster.node(0).accepted_connections();
        steady_load(&mut rig.client_of(Version::V5).await?).await?;
        assert!(rig.cluster.node(0).accepted_connections() - before < 20);
        assert_eq!(rig.route(&mut established).await?, [0]);
        established.call(Request::query(WRITE).value("heavy").value(vec![0; 200_000])).await?.void()?;
        assert_eq!(rig.cluster.nodes_that_ran("heavy"), [0]);
        assert!(rig.log_about(0, "is down").is_empty());
        Ok(())
    });
}

#[test]
fn a_node_that_lacks_the_keyspace_is_gone_round_with_a_backoff() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let lacks_it = Fault::refuse(code::INVALID, "Keyspace 'shop' does not exist");
        rig.cluster.inject(lacks_it.when(|it| it.is_query_containing("USE")).on_node(0));
        let mut client = rig.connector().keyspace(KEYSPACE).connect().await?;

        let before = rig.cluster.node(0).accepted_connections();
        steady_load(&mut client).await?;
        assert!(rig.cluster.node(0).accepted_connections() - before < 20);
        assert_eq!(rig.cluster.count(|it| it.node == 0 && it.touches_items()), 0);
        is_error(&client.call("USE missing").await?, code::INVALID, "missing")?;

        rig.cluster.heal();
        rig.wait_until_routed_to(0, &mut client).await;
        Ok(())
    });
}

#[test]
fn a_client_whose_keyspace_is_gone_can_use_others_and_has_it_back_at_once() {
    for nodes in [one_node, three_racks] {
        simulate(async || {
            const UNQUALIFIED: &str = "SELECT key, value FROM items WHERE key = ?";
            let rig = Rig::start(nodes().keyspace("other", 1)).await;
            let mut client = rig.connector().keyspace("other").connect().await?;
            rig.cluster.inject(Fault::refuse(code::INVALID, "it is gone").when(|it| it.is_query_containing("USE")));

            let began = Instant::now();
            steady_load(&mut client).await?;
            assert!(began.elapsed() < Duration::from_secs(15), "requests waited for the keyspace");
            is_error(&client.call(Request::query(UNQUALIFIED).value("key")).await?, code::INVALID, "keyspace")?;

            rig.cluster.heal();
            is_row_of(&client.call(Request::query(UNQUALIFIED).value("key")).await?, "key")
        });
    }
}

#[test]
fn nodes_that_give_a_statement_different_ids_each_prepare_it_once_more() {
    simulate(async || {
        let rig = Rig::start(three_racks().keyspace(KEYSPACE, 1)).await;
        rig.cluster.nodes().iter().for_each(|node| node.set_quirks(Quirks { has_own_ids: true, ..Quirks::default() }));
        let mut client = rig.client().await?;
        let statement = client.prepare(READ).await?;
        for _ in 0..10 {
            let keys = Vec::from_iter((0..50).map(|_| fresh_key()));
            let replies = client.pipeline(keys.iter().map(|key| statement.execute().value(key.as_str()))).await?;
            replies.iter().zip(&keys).try_for_each(|(reply, key)| is_row_of(reply, key))?;
        }
        assert!(rig.cluster.count(Received::is_prepare) <= 6);
        Ok(())
    });
}

#[test]
fn a_statement_with_its_own_keyspace_is_prepared_again_where_use_is_forbidden() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        rig.cluster
            .inject(Fault::refuse(code::INVALID, "USE statements prohibited").when(|it| it.is_query_containing("USE")));
        let mut client = rig.client_of(Version::V5).await?;
        let unqualified = Request::prepare("SELECT key, value FROM items WHERE key = ?").keyspace(KEYSPACE);
        let statement = client.call(unqualified).await?.prepared()?;
        rig.cluster.node(0).forget_statements();
        is_row_of(&client.call(statement.execute().value("key")).await?, "key")
    });
}

#[test]
fn a_contact_point_that_cannot_give_the_schema_is_enough_to_start() {
    for fault in [Fault::refuse(code::READ_TIMEOUT, "timed out"), Fault::NeverAnswer] {
        for is_alone in [true, false] {
            simulate(async || {
                let cluster = three_racks().keyspace(KEYSPACE, 1).start();
                let rule = fault.clone().when(|it| it.is_query_containing("system_schema.columns"));
                cluster.inject(if is_alone { rule.on_node(0) } else { rule });
                let (first, began) = (json!([cluster.node(0).address]), Instant::now());
                let rig = Rig::before(cluster, |proxy| proxy.sink_key("first_contact_points", first)).await;
                rig.proxy.allow("Cannot read the schema");
                let mut client = rig.client().await?;
                assert!(began.elapsed() < Duration::from_secs(4));

                steady_load(&mut client).await?;
                assert!(rig.cluster.count(|it| it.is_query_containing("system_schema.columns")) < 10);
                if !is_alone {
                    rig.cluster.heal();
                }
                // Only routing by token leads out of the rack.
                rig.wait_until_routed_to(1, &mut client).await;
                Ok(())
            });
        }
    }
}

#[test]
fn a_silent_contact_point_holds_up_the_start_by_a_second() {
    simulate(async || {
        let cluster = three_racks().start();
        cluster.node(0).freeze();
        let began = Instant::now();
        Rig::before(cluster, |proxy| proxy).await.client().await?;
        assert!(began.elapsed() < Duration::from_millis(1500), "{:?}", began.elapsed());
        Ok(())
    });
}

#[test]
fn a_statement_that_names_its_keyspace_outlasts_the_one_that_it_was_prepared_in() {
    for version in Version::ALL {
        simulate(async || {
            let rig = Rig::start(three_racks().keyspace("other", 1)).await.expecting_trouble();
            rig.connector().version(version).keyspace("other").connect().await?.prepare(READ).await?;
            let mut client = rig.client_of(version).await?;
            let statement = client.prepare(READ).await?;

            let needs_it = |it: &Received| it.is_query_containing("USE") || it.request.parameters.keyspace.is_some();
            rig.cluster.inject(Fault::refuse(code::INVALID, "it is gone").when(needs_it));
            sleep(Duration::from_secs(130)).await;
            rig.cluster.nodes().iter().for_each(|node| node.forget_statements());
            is_row_of(&client.call(statement.execute().value("key")).await?, "key")
        });
    }
}

#[test]
fn a_node_that_lacks_the_keyspace_does_not_hide_the_others_error() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.connector().keyspace(KEYSPACE).connect().await?;
        rig.cluster.inject(Fault::refuse(code::INVALID, "").when(|it| it.is_query_containing("USE")).on_node(0));
        rig.cluster.inject(Fault::refuse(code::OVERLOADED, "Request breached"));
        let unqualified = Request::query("SELECT key, value FROM items WHERE key = ?").value("key");
        is_error(&client.call(unqualified).await?, code::OVERLOADED, "Request breached")
    });
}

#[test]
fn a_request_that_fails_everywhere_does_not_stop_hedging() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        rig.cluster.inject(Fault::unavailable().on_key("impossible"));
        rig.cluster.inject(Fault::NeverAnswer.on_key("slow").on_node(0));
        for _ in 0..10 {
            client.call(read("impossible")).await?.error()?;
            served(&mut client).await?;
        }
        is_row_of(&client.call(read("slow")).await?, "slow")
    });
}

//! What a reload refuses, and what it keeps.

use crate::simulation::{Rig, simulate};
use futures_util::future::try_join_all;
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use test_helpers::loopback;
use test_helpers::rig::{RunningProxy, is_error, one_node, read, served};
use test_helpers::scripted::{Fault, READ, Received, Rule};
use test_helpers::wire::code;
use tokio::time::{Instant, sleep};

#[test]
fn a_mistyped_contact_point_is_refused_unless_the_old_cluster_is_lost_too() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let (mut client, nowhere, silent) = (rig.client().await?, loopback::cql_address(), one_node().start());
        silent.node(0).freeze();
        for (address, cause) in [(nowhere, "connection refused"), (silent.node(0).address, "answered nothing")] {
            let refusal = rig.proxy.reload(|it| it.sink_key("first_contact_points", json!([address]))).await;
            let refusal = format!("{:#}", refusal.expect_err(cause));
            assert!(refusal.contains(cause) && refusal.contains(&address.to_string()), "{refusal}");
            served(&mut client).await?;
        }

        rig.proxy.allow("");
        rig.cluster.node(0).freeze();
        rig.proxy.reload(|it| it.sink_key("first_contact_points", json!([nowhere]))).await?;
        is_error(&client.call(read("key")).await?, code::UNAVAILABLE, &nowhere.to_string())
    });
}

#[test]
fn a_mistyped_data_center_or_mirror_is_refused() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        ["misplaced", "is down"].iter().for_each(|text| rig.proxy.allow(text));
        let mut client = rig.client().await?;
        let refusal = rig.proxy.reload(|it| it.cluster_sink(&rig.cluster.addresses(), "dc9", "rack1")).await;
        assert!(refusal.is_err_and(|why| why.to_string().contains("no data center \"dc9\"")));
        let tee = json!({"Tee": {"chain": [{"CassandraSinkSingle": {"remote_address": loopback::cql_address()}}]}});
        assert!(rig.proxy.reload(|it| it.transform(tee)).await.is_err_and(|why| why.to_string().contains("tee_chain")));
        served(&mut client).await.map(drop)
    });
}

#[test]
fn a_rename_or_a_new_policy_takes_effect_and_keeps_every_connection() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let mut client = rig.client().await?;
        let (statement, accepted) = (client.prepare(READ).await?, rig.cluster.node(0).accepted_connections());
        rig.proxy.reload(|it| it.source_key("name", json!("renamed")).sink_key("read_timeout", json!(2))).await?;
        client.call(statement.execute().value("key")).await?.rows()?;
        assert_eq!(
            (rig.cluster.node(0).accepted_connections(), rig.cluster.count(Received::is_prepare)),
            (accepted, 1)
        );
        rig.cluster.inject(Fault::NeverAnswer.on_key("slow"));
        is_error(&client.call(read("slow")).await?, code::READ_TIMEOUT, "read_timeout (2 s)")
    });
}

#[test]
fn the_logins_of_a_changed_sink_are_paced() {
    const HASHING: Duration = Duration::from_millis(50);
    simulate(async || {
        let roles = Vec::from_iter((0..300).map(|number| format!("role{number}")));
        let rig = Rig::start(roles.iter().fold(one_node(), |nodes, role| nodes.role(role, "secret"))).await;
        let mut clients =
            try_join_all(roles.iter().map(async |it| rig.connector().login(it, "secret").connect().await)).await?;
        try_join_all(clients.iter_mut().map(served)).await?;
        rig.proxy.reload(|it| it.sink_key("connect_timeout_ms", json!(900))).await?;

        let logins = Arc::new(parking_lot::Mutex::new(Vec::new()));
        let noted = logins.clone();
        rig.cluster.inject(Rule::choose(move |it| {
            it.is_login().then(|| (noted.lock().push(Instant::now()), Fault::Delay(HASHING)).1)
        }));
        try_join_all(clients.iter_mut().map(served)).await?;
        let logins = logins.lock();
        assert!(logins.len() == 300 && logins.windows(5).all(|five| five[4] - five[0] >= HASHING));
        Ok(())
    });
}

#[test]
fn reloads_leave_nothing_of_earlier_sinks_behind() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let mut client = rig.client().await?;
        let (statement, open) = (client.prepare(READ).await?, rig.cluster.node(0).open_connections());
        for number in 0..50 {
            rig.proxy.reload(|it| it.sink_key("connect_timeout_ms", json!(900 + number))).await?;
            client.call(statement.execute().value("key")).await?.rows()?;
        }
        sleep(Duration::from_secs(1)).await;
        assert_eq!(rig.cluster.node(0).open_connections(), open);
        assert_eq!(rig.proxy.server.lock().await.statements().most_recently_used()[0].form_count(), 1);
        Ok(())
    });
}

#[test]
fn a_shorter_deadline_applies_to_a_request_in_flight() {
    simulate(async || {
        let rig = Rig::start(one_node()).await;
        let (mut client, began) = (rig.client().await?, Instant::now());
        rig.cluster.inject(Fault::NeverAnswer.on_key("slow"));
        rig.send_reads(&mut client, "slow", 1).await?;
        sleep(Duration::from_secs(1)).await;
        rig.proxy.reload(|it| it.sink_key("read_timeout", json!(2))).await?;
        is_error(&client.receive().await?, code::READ_TIMEOUT, "read_timeout (2 s)")?;
        assert!(began.elapsed() < Duration::from_secs(3));
        Ok(())
    });
}

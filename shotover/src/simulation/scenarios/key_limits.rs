//! Rules that go by partition, client or role, and those that cap requests in flight.

use crate::simulation::{Rig, simulate};
use crate::testing::{Client, Kit};
use crate::transforms::QueryRules;
use anyhow::ensure;
use serde_json::{Value, json};
use shotover_ring::routing::Token;
use std::time::Duration;
use test_helpers::rig::{is_error, is_row_of, one_node, read, write};
use test_helpers::scripted::{Gate, READ, WRITE};
use test_helpers::wire::{BatchKind, Reply, Request, code};

async fn ruled_by(conditions: Value, action: Value) -> Rig {
    let rules = json!({"QueryRules": {"rules": [{"name": "rule", "match": conditions, "action": action}]}});
    let nodes = one_node().keyspace("other", 1).role("ann", "secret").role("bob", "secret");
    Rig::start_with(nodes, |proxy| proxy.workers(2).transform(rules)).await
}

fn passed(replies: &[Reply]) -> usize {
    replies.iter().filter(|reply| reply.error_code().is_none()).count()
}

#[test]
fn a_hot_key_is_held_to_its_rate_while_three_hundred_others_pass() {
    simulate(async || {
        let limit = json!({"Limit": {"requests_per_second": 20, "per": "partition"}});
        let rig = ruled_by(json!({"table": "items"}), limit).await;
        let mut client = rig.connector().login("ann", "secret").connect().await?;
        let prepared = client.prepare(READ).await?;
        let forms =
            [prepared.execute().value("hot"), write("hot"), "SELECT key FROM shop.items WHERE key = 0x686f74".into()];
        for _ in 0..3 {
            let hot = client.pipeline(forms.iter().cycle().take(90).cloned()).await?;
            ensure!(passed(&hot) == 20, "{} passed", passed(&hot));
            let token = Token::murmur3(b"hot").0;
            is_error(&hot[89], code::OVERLOADED, &format!("to 20 a second for token {token} of shop.items"))?;
            let batch = Request::batch(BatchKind::Logged).statement(WRITE).values(["cold", ""]);
            is_error(&client.call(batch.statement(WRITE).values(["hot", ""])).await?, code::OVERLOADED, "rule")?;

            let others = (0..300).map(|key| prepared.execute().value(key));
            let elsewhere = Request::query(READ.replace("shop", "other")).value("hot");
            let scans = vec![Request::query("SELECT key FROM shop.items"); 30];
            ensure!(passed(&client.pipeline(others.chain([elsewhere]).chain(scans)).await?) == 331);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    });
}

#[test]
fn a_rate_for_each_role_covers_all_its_connections() {
    simulate(async || {
        let rig =
            ruled_by(json!({"table": "items"}), json!({"Limit": {"requests_per_second": 5, "per": "role"}})).await;
        for (role, expected) in [("ann", 5), ("ann", 0), ("bob", 5)] {
            let mut client = rig.connector().login(role, "secret").connect().await?;
            ensure!(passed(&client.pipeline(vec![read("key"); 9]).await?) == expected, "{role}");
        }
        Ok(())
    });
}

#[tokio::test(start_paused = true)]
async fn a_rate_for_each_client_covers_all_the_connections_from_its_address() {
    let rules = "rules: [{name: a, match: {kind: Select}, action: {Limit: {requests_per_second: 1, per: client}}}]";
    let kit = Kit::new::<QueryRules>(rules).unwrap();
    for (address, passes) in [("10.0.0.1:1", true), ("[::ffff:10.0.0.1]:2", false), ("10.0.0.2:1", true)] {
        let client = Client::default().with_address(address.parse().unwrap());
        assert_eq!(kit.send(client.query(READ)).await.error().is_none(), passes, "{address}");
    }
}

#[test]
fn a_token_matches_one_partition_of_the_named_table() {
    simulate(async || {
        let token = Token::murmur3(b"hot").0.to_string();
        let rig = ruled_by(json!({"keyspace": "shop", "token": token}), json!({"Deny": {}})).await;
        let mut client = rig.connector().login("ann", "secret").connect().await?;
        let batch = |first: &str, second: &str| {
            let batch = Request::batch(BatchKind::Logged).statement(WRITE).values([first, ""]);
            batch.statement(&*WRITE.replace("shop", "other")).values([second, ""])
        };
        ensure!(passed(&client.pipeline([read("hot"), write("hot"), batch("hot", "cold")]).await?) == 0);
        let scan = Request::query("SELECT key FROM shop.items");
        ensure!(passed(&client.pipeline([read("cold"), batch("cold", "hot"), scan]).await?) == 3);
        Ok(())
    });
}

#[test]
fn in_flight_is_capped_for_each_key_also_across_a_reload() {
    simulate(async || {
        let rig = ruled_by(json!({"table": "items"}), json!({"Limit": {"in_flight": 3, "per": "partition"}})).await;
        let (connector, gate) = (rig.connector().login("ann", "secret"), Gate::default());
        let (mut held, mut client) = (connector.connect().await?, connector.connect().await?);
        rig.cluster.inject(gate.hold().on_key("hot"));
        rig.send_reads(&mut held, "hot", 3).await?;
        rig.proxy.reload(|same| same).await?;
        is_error(&client.call(read("hot")).await?, code::OVERLOADED, "to 3 in flight for token")?;
        is_row_of(&client.call(read("cold")).await?, "cold")?;

        gate.open();
        for _ in 0..3 {
            is_row_of(&held.receive().await?, "hot")?;
        }
        ensure!(passed(&client.pipeline(vec![read("hot"); 3]).await?) == 3);
        Ok(())
    });
}
